"""The commands."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import cohort_engine
from cohort_engine.cli import stats
from cohort_engine.cli.doctor import doctor
from cohort_engine.cli.output import (
    Format,
    print_joined,
    print_lines,
    print_status,
    print_table,
    print_verification,
    print_withdrawal,
    size,
)
from cohort_engine.cli.report import report
from cohort_engine.cli.review import corrections_app, review
from cohort_engine.cli.stats import StorePath

if TYPE_CHECKING:
    from cohort_engine.pipeline.status import Status

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120, "help_option_names": ["-h", "--help"]},
)
app.add_typer(stats.app, name="stats")
app.add_typer(corrections_app, name="corrections")

NewFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]
Cluster = Annotated[str, typer.Option(help="`local`, `cuda`, a Dask scheduler's address, or a YAML file.")]
At = Annotated[str | None, typer.Option(metavar="NAME", help="Read the store as it was at this lock.")]
WorkerCount = Annotated[int | None, typer.Option(help="Local worker processes. By default, one for each core.")]

_DEMO_QUERY = "select scan_id, qc, onh_volume_mm3, prnfl_um, ptrt_um, bmo_area_mm2 from features where pattern = 'cube'"


def _print_version(wanted: bool) -> None:
    if wanted:
        print(cohort_engine.__version__)
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False) -> None:
    """From a whole trial of optic-nerve-head OCT scans to cohort tables and an fshape atlas.

    Exit status: 0 done; 1 the store or cluster failed; 2 the call is wrong; 3 some scans failed.
    """


@app.command()
def demo(folder: NewFolder, workers: WorkerCount = None) -> None:
    """Simulate a small trial and run all of it."""
    cohort = cohort_engine.Cohort.demo(folder, workers=workers)
    print_table(cohort.query_arrow(_DEMO_QUERY), Format.table)
    print(f"\nThe true values are in {folder / 'truth.csv'}. To query the results:")
    print(f'  cohort-engine query {shlex.quote(str(folder / "trial.store"))} "select * from features"\n')
    _finish(replace(cohort.status(), report=cohort.report()))


@app.command()
def simulate(
    folder: NewFolder,
    subjects: Annotated[int, typer.Option(help="Each has two eyes, and takes 94 MB a visit.")] = 6,
    visits: Annotated[int, typer.Option(help="They are three months apart.")] = 2,
    seed: Annotated[int, typer.Option(help="Another seed gives other eyes.")] = 0,
    workers: WorkerCount = None,
) -> None:
    """Write simulated scans, their manifest and their ground truth."""
    print(cohort_engine.Cohort.simulate(folder, subjects=subjects, visits=visits, seed=seed, workers=workers))


@app.command()
def discover(
    folder: Annotated[Path, typer.Argument(help="A folder of exports.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new CSV, TSV or XLSX file.")],
) -> None:
    """Draft a manifest from a folder of exports.

    It lists what is duplicate, unsupported or incomplete.
    """
    print_lines(cohort_engine.Cohort.discover(folder, output).summary().splitlines())


@app.command()
def run(
    store: StorePath,
    manifest: Annotated[Path | None, typer.Option(help="A CSV, TSV or XLSX list of scans to add or update.")] = None,
    until: Annotated[
        str, typer.Option(help="The last stage: ingest, segment, bmo, measure, shapes, atlas or report.")
    ] = "report",
    settings: Annotated[Path | None, typer.Option(help="A TOML file. The store keeps it for later runs.")] = None,
    models: Annotated[Path | None, typer.Option(help="Pin the models that another store exported.")] = None,
    cluster: Cluster = "local",
    workers: WorkerCount = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what is left to do, and its time and space.")
    ] = False,
) -> None:
    """Add a manifest's scans, and compute whatever the store lacks.

    It makes the store if need be. Stop it whenever you like, and run it again to resume.
    """
    cohort = cohort_engine.Cohort(store)
    done = cohort.run(
        manifest=manifest,
        until=until,
        settings=settings,
        models=models,
        client=cluster,
        workers=workers,
        dry_run=dry_run,
    )
    print("Dry run: nothing was changed." if dry_run else f"Computed {done.n_computed} results.")
    _finish(done)


@app.command()
def fit(
    store: StorePath,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Which scans may train, such as \"site = 'A'\".")
    ] = None,
    cluster: Cluster = "local",
    workers: WorkerCount = None,
) -> None:
    """Fit and pin new shape models and a new atlas.

    They are then applied to every scan.
    """
    _finish(cohort_engine.Cohort.open(store).fit(where, client=cluster, workers=workers))


@app.command()
def status(store: StorePath) -> None:
    """Show progress, failures, and why anything is due."""
    print_status(cohort_engine.Cohort.open(store).status())


@app.command()
def query(
    store: StorePath,
    sql: Annotated[str, typer.Argument(help="In DuckDB's dialect. `describe visits` lists a table's columns.")],
    format: Format = Format.table,
    at: At = None,
) -> None:
    """Run one SQL SELECT over the store's tables. `show tables` lists them."""
    print_table(cohort_engine.Cohort.open(store, at).query_arrow(sql), format)


@app.command()
def clinical(
    store: StorePath,
    file: Annotated[Path, typer.Argument(help="A CSV, TSV or XLSX table.")],
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook.")] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="THEIRS=OURS", help="Rename a column. Repeat it.")] = None,
) -> None:
    """Join a clinical table to the scans.

    It joins on whichever of subject, eye and visit it has, and its other columns become covariates.
    """
    if not all("=" in rename for rename in column or ()):
        raise typer.BadParameter("Write it as THEIRS=OURS.", param_hint="--column")
    renames = {theirs: ours for theirs, _, ours in (rename.rpartition("=") for rename in column or ())}
    print_joined(cohort_engine.Cohort.open(store).add_clinical(file, sheet=sheet, columns=renames))


@app.command()
def export(
    store: StorePath,
    what: Annotated[
        str, typer.Argument(help="tables, surfaces, maps, pictures, atlas, meshes, templates, models or corrections.")
    ],
    destination: Annotated[Path, typer.Argument(help="A folder; for models or corrections, a file.")],
    format: Annotated[
        str | None,
        typer.Option(
            help="The first is the default. Tables: csv, parquet, xlsx. Surfaces and maps: netcdf, nifti. "
            "Pictures: png, pdf. The atlas: netcdf, vtk. Templates: vtk, netcdf."
        ),
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Just this table or scan. Repeat it.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="The groups to fit templates to.")] = None,
    at: At = None,
    cluster: Cluster = "local",
    workers: WorkerCount = None,
) -> None:
    """Write results out of the store. No file is overwritten."""
    cohort = cohort_engine.Cohort.open(store, at)
    written = cohort.export(what, destination, format=format, only=only or (), by=by, client=cluster, workers=workers)
    print_lines(map(str, written))


@app.command()
def lock(store: StorePath, name: str) -> None:
    """Pin today's tables, surfaces and models under a name.

    A lock is for good. `--at NAME` reads it.
    """
    cohort_engine.Cohort.open(store).lock(name)
    print(f"Locked as {name}.")


@app.command()
def verify(store: StorePath, cluster: Cluster = "local", workers: WorkerCount = None) -> None:
    """Check every stored byte. `run` then rebuilds what it can."""
    found = cohort_engine.Cohort.open(store).verify(client=cluster, workers=workers)
    print_verification(found)
    raise typer.Exit(1 if found.damaged else 0)


@app.command()
def gc(store: StorePath, dry_run: Annotated[bool, typer.Option("--dry-run", help="Delete nothing.")] = False) -> None:
    """Delete abandoned and superseded results. Locks and corrections are kept."""
    freed = cohort_engine.Cohort.open(store).gc(dry_run=dry_run)
    print(f"{'Would free' if dry_run else 'Freed'} {size(freed.n_bytes)}: {freed.n_results} superseded results.")


@app.command()
def withdraw(store: StorePath, subject: str) -> None:
    """Remove a subject from everything, locks included. It cannot be undone."""
    print_withdrawal(cohort_engine.Cohort.open(store).withdraw(subject))


for command in (report, review, doctor):
    app.command()(command)


def _finish(status: "Status") -> None:
    print_status(status)
    raise typer.Exit(1 if status.n_damaged else 3 if status.failures else 0)
