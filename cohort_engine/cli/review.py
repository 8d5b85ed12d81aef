"""The review page, and corrections as a file."""

from pathlib import Path
from typing import Annotated

import typer

import cohort_engine
from cohort_engine.cli.output import print_lines
from cohort_engine.cli.stats import StorePath

corrections_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Carry or undo reviewers' corrections.")

Reviewer = Annotated[str | None, typer.Option(metavar="NAME", help="Who is reviewing. By default, your login name.")]


def review(
    store: StorePath,
    reviewer: Reviewer = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any free port.")] = 0,
) -> None:
    """Accept, reject and correct scans in a browser, worst first."""
    from cohort_engine.review import serve

    serve(cohort_engine.Cohort.open(store), reviewer=reviewer, port=port)


@corrections_app.command()
def export(store: StorePath, file: Annotated[Path, typer.Argument(help="A new JSON file.")]) -> None:
    """Write every correction into a file."""
    print_lines([str(cohort_engine.Cohort.open(store).corrections.export(file))])


@corrections_app.command("import")
def import_file(
    store: StorePath,
    file: Annotated[Path, typer.Argument(help="A file from `corrections export`.")],
    recompute: Annotated[bool, typer.Option(help="Solve corrected scans here, or leave them to `run`.")] = True,
) -> None:
    """Add the corrections that the store lacks."""
    done = cohort_engine.Cohort.open(store).corrections.import_file(file, recompute=recompute)
    print_lines(
        [
            f"Added {done.n_added} corrections; {done.n_known} were there already.",
            *(f"{theirs} was found by its pixels, as {ours}." for theirs, ours in done.renamed.items()),
            *(f"Left out: {scan_id} is not in this store." for scan_id in done.left_out),
        ]
    )


@corrections_app.command()
def undo(
    store: StorePath,
    scan_id: str,
    correction_id: Annotated[str | None, typer.Argument(help="By default, the scan's latest.")] = None,
    reason: str | None = None,
    reviewer: Reviewer = None,
) -> None:
    """Take back a correction. The `corrections` table keeps both."""
    print(cohort_engine.Cohort.open(store).corrections.undo(scan_id, correction_id, reason, by=reviewer))
