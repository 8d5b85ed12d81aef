"""The `stats` commands. An option that is left out takes the default of `Cohort.stats`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cohort_engine
from cohort_engine.cli.output import Format, print_table, printable

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Statistics on the cohort's tables and atlas.")


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _several(help: str, *names: str) -> Any:
    return _option(help, *names, metavar="A,B")


StorePath = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder, or s3://BUCKET/FOLDER.")]
Stored = Annotated[str, typer.Argument(metavar="NAME", help="A stored analysis.")]
Name = Annotated[str | None, _option("Store it under this name, replacing any analysis that has it.")]
Where = Annotated[str | None, _option("Keep the rows that meet this condition.", metavar="SQL")]
At = Annotated[str | None, _option("Use this lock's tables.", metavar="LOCK")]
Unreviewed = Annotated[bool, _option("Count rows whose qc is `review`.", "--include-unreviewed")]
AllowMixed = Annotated[list[str] | None, _several("Accept a mixture of these, such as `device`, unadjusted.")]
Seed = Annotated[int, typer.Option(help="For folds, permutations and resamples.")]
Cluster = Annotated[str | None, _option("A Dask scheduler's address, or a YAML file. By default, this machine.")]
Covariates = Annotated[list[str] | None, _several("Adjust for these: numbers as lines, text as categories.")]
Factors = Annotated[list[str] | None, _several("Adjust for these as categories, even if they are numbers.")]
Columns = Annotated[list[str], _several("The columns to analyse.", "--columns", "--column")]
OrColumns = Annotated[list[str] | None, _several("Use these columns instead.", "--columns", "--column")]
Group = Annotated[str, _option("The column that names each row's group.", metavar="COLUMN")]
Groups = Annotated[list[str] | None, _several("The groups to use, the reference first.")]
On = Annotated[str | None, _option("`residuals` (the default) or `sectors`.")]
Unit = Annotated[str | None, _option("`subject` (the default), or `eye` to treat every row as independent.")]
Folds = Annotated[int | None, _option("Folds of subjects. By default 10, or one for each subject of a small study.")]


def _stats(store: str, at: str | None) -> Any:
    return cohort_engine.Cohort.open(store, at=at).stats


def _print(analysis: object) -> None:
    print("\n".join(map(printable, str(analysis).splitlines())))


def _run(kind: str, arguments: dict[str, Any]) -> None:
    stats = _stats(arguments.pop("store"), arguments.pop("at"))
    options = {
        "client" if name == "cluster" else name: [part.strip() for item in value for part in item.split(",")]
        if isinstance(value, list)
        else value
        for name, value in arguments.items()
        if value is not None
    }
    _print(getattr(stats, kind)(**options))


@app.command()
def compare(
    store: StorePath,
    group: Group,
    groups: Groups = None,
    on: On = None,
    columns: OrColumns = None,
    covariates: Covariates = None,
    factors: Factors = None,
    permutations: Annotated[int | None, _option("For the family-wise p. By default 10,000.")] = None,
    equal_variance: Annotated[bool, _option("Student's test rather than Welch's.", "--equal-variance")] = False,
    unit: Unit = None,
    cluster: Cluster = None,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """Group means and t-tests, by vertex, sector or column."""
    _run("compare", locals())


@app.command()
def correlate(
    store: StorePath,
    columns: Columns,
    against: Annotated[list[str] | None, _several("Correlate with these. By default, with each other.")] = None,
    unit: Unit = None,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """Pearson and Spearman tables, and means by grade."""
    _run("correlate", locals())


@app.command()
def normative(
    store: StorePath,
    reference: Annotated[str, _option("The condition that reference rows meet.", metavar="SQL")],
    on: On = None,
    columns: OrColumns = None,
    covariates: Covariates = None,
    factors: Factors = None,
    components: Annotated[int | None, _option("Principal components of each space. By default 4.")] = None,
    unit: Unit = None,
    cluster: Cluster = None,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """z-scores against a reference, and principal components."""
    _run("normative", locals())


@app.command()
def classify(
    store: StorePath,
    group: Group,
    groups: Groups = None,
    on: Annotated[str | None, _option("`both` (the default), `residuals`, `momenta` or `sectors`.")] = None,
    columns: OrColumns = None,
    match: Annotated[str | None, _option("Match the classes' subjects on this, such as age.", metavar="COLUMN")] = None,
    caliper: Annotated[float | None, _option("The most that a match may differ. By default 5.")] = None,
    covariates: Covariates = None,
    factors: Factors = None,
    epsilons: Annotated[list[str] | None, _several("Regularisations to try, as shares of the total variance.")] = None,
    folds: Folds = None,
    unit: Unit = None,
    cluster: Cluster = None,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """Regularised LDA, under nested cross-validation."""
    _run("classify", locals())


@app.command()
def severity(
    store: StorePath,
    grade: Annotated[str, _option("The reference grade.", metavar="COLUMN")],
    second_grade: Annotated[str | None, _option("Another grader's, to compare with it.", metavar="COLUMN")] = None,
    method: Annotated[str | None, _option("`forest` (the default) or `knn`.")] = None,
    columns: Annotated[list[str] | None, _several("The features. By default, those of Wang 2016.")] = None,
    train_where: Annotated[str | None, _option("Learn from these rows only, and score all.", metavar="SQL")] = None,
    test_share: Annotated[float | None, _option("Hold out this share of the subjects.")] = None,
    trees: Annotated[int | None, _option("By default 1,000.")] = None,
    neighbours: Annotated[int | None, _option("By default 15.")] = None,
    folds: Folds = None,
    unit: Unit = None,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """Learn a severity score from a grade."""
    _run("severity", locals())


@app.command()
def trend(
    store: StorePath,
    columns: Columns,
    arm: Annotated[str, typer.Option(help="The column that names each row's arm.", metavar="COLUMN")] = "arm",
    groups: Groups = None,
    covariates: Covariates = None,
    factors: Factors = None,
    covariance: Annotated[str | None, _option("`unstructured`, `visit_variances`, `nested` or `intercepts`.")] = None,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """The treatment effect at each visit.

    It is the difference between arms, from a mixed model that adjusts for baseline.
    """
    _run("trend", locals())


@app.command()
def repeatability(
    store: StorePath,
    columns: Columns,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """The ICC and coefficient of variation among repeat scans."""
    _run("repeatability", locals())


@app.command()
def apply(
    store: StorePath,
    model: Annotated[str, typer.Argument(help="An analysis in this store, or a file from `save-model`.")],
    cluster: Cluster = None,
    name: Name = None,
    where: Where = None,
    at: At = None,
    include_unreviewed: Unreviewed = False,
    allow_mixed: AllowMixed = None,
    seed: Seed = 0,
) -> None:
    """Score this cohort with a frozen model."""
    _run("apply", locals())


@app.command("list")
def list_analyses(store: StorePath, at: At = None, format: Format = Format.table) -> None:
    """List the stored analyses, and say which are stale."""
    print_table(_stats(store, at).list().drop_columns(["columns_read", "settings", "summary"]), format)


@app.command()
def show(store: StorePath, name: Stored, at: At = None) -> None:
    """Print a stored analysis again."""
    _print(_stats(store, at).get(name))


@app.command()
def save_model(store: StorePath, name: Stored, file: Path, at: At = None) -> None:
    """Write an analysis's frozen model to a new file."""
    _stats(store, at).get(name).save_model(file)
