"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

import cohort_engine
from cohort_engine.cli.output import print_lines
from cohort_engine.cli.stats import At, StorePath


def report(
    store: StorePath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="A new folder for a copy that can be sent on.")
    ] = None,
    unmask: Annotated[bool, typer.Option("--unmask", help="Show the masked covariates. It needs --output.")] = False,
    at: At = None,
    cluster: Annotated[str, typer.Option(help="Where to draw any missing figures, as for `run`.")] = "local",
    workers: Annotated[int | None, typer.Option(help="Worker processes. By default, one for each core.")] = None,
) -> None:
    """Write the HTML report, and print where its first page is."""
    print_lines([cohort_engine.Cohort.open(store, at).report(output, unmask=unmask, client=cluster, workers=workers)])
