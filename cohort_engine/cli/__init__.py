"""The command line: parse, call `Cohort`, print."""

import sys

from cohort_engine.cli.commands import app
from cohort_engine.cli.output import printable
from cohort_engine.schema.errors import CohortError, UsageError


def main() -> None:
    try:
        app(prog_name="cohort-engine")
    except CohortError as error:
        print("\n".join(map(printable, f"Error: {error}".splitlines())), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
