"""Checks every example in the manual, without running any."""

import ast
import inspect
import re
import shlex
import tomllib

import pyarrow as pa
import pytest
import typer

from cohort_engine import Cohort
from cohort_engine.cli import app
from cohort_engine.engine.cluster.description import describe
from cohort_engine.fshape import Atlas
from cohort_engine.measure import ShapeModel
from cohort_engine.pipeline.analyses import Analyses
from cohort_engine.pipeline.analyses.storage import Analysis
from cohort_engine.pipeline.corrections.actions import Corrections
from cohort_engine.pipeline.report.plots import Plots
from cohort_engine.schema.columns import DESCRIBED_TABLES, TABLES_WITH_COVARIATES
from cohort_engine.schema.settings import load_settings
from cohort_engine.store.parquet import ARROW_TYPES, select
from tests.docs import manual

PROGRAM = typer.main.get_command(app)
COVARIATES = {"age": "number", "frisen": "number", **dict.fromkeys(("arm", "group", "site", "diagnosis"), "text")}
# What the examples' variables and attributes hold.
CLASSES = {
    "cohort": Cohort,
    "cohort.stats": Analyses,
    "cohort.plot": Plots,
    "cohort.corrections": Corrections,
    "corrections": Corrections,
    "many": Corrections,
    "result": Analysis,
    "model": ShapeModel,
    "atlas": Atlas,
}

every_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


def find_command(arguments):
    command = PROGRAM
    while arguments and arguments[0] in getattr(command, "commands", ()):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments


def parse(arguments):
    command, rest = find_command(arguments)
    assert not hasattr(command, "commands"), f"There is no command {arguments}."
    return command.make_context("cohort-engine", list(rest)).params


def empty_table(name):
    kinds = {column: about.kind for column, about in DESCRIBED_TABLES[name].columns.items()}
    kinds |= COVARIATES if name in TABLES_WITH_COVARIATES else {}
    return lambda: pa.schema({column: ARROW_TYPES[kind] for column, kind in kinds.items()}).empty_table()


def bind(sql):
    tables = {name: empty_table(name) for name in DESCRIBED_TABLES} | {"mine": empty_table("scans")}
    select(tables, sql, [0] * sql.count("?"))


def check_command(arguments):
    given = parse(arguments)
    if sql := given.get("sql"):
        bind(sql)
    for condition in filter(None, map(given.get, ("where", "train_where", "reference"))):
        bind(f"select * from visits where {condition}")
    for columns in (*(given.get("columns") or ()), *(given.get("against") or ())):
        bind(f"select {columns} from visits")


def check_python(source, names):
    """`names` gains what the source imports, for the page's later examples."""
    tree = ast.parse(source)
    compile(tree, "example", "exec")
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), "example", "exec"), names)
    known = CLASSES | names

    def look_up(node):
        if isinstance(node, ast.Name):
            return known.get(node.id)
        if not isinstance(node, ast.Attribute) or (owner := known.get(ast.unparse(node.value))) is None:
            return None
        fields = {name for kind in getattr(owner, "__mro__", ()) for name in inspect.get_annotations(kind)}
        assert node.attr in fields or hasattr(owner, node.attr), f"There is no {ast.unparse(node)}."
        return getattr(owner, node.attr, None)

    for node in ast.walk(tree):
        look_up(node)
        if isinstance(node, ast.Call) and inspect.isroutine(function := look_up(node.func)):
            signature = inspect.signature(function)
            own = [None] * ("self" in signature.parameters)
            signature.bind_partial(*own, *node.args, **{keyword.arg: None for keyword in node.keywords})
            if function is Cohort.query and isinstance(node.args[0], ast.Constant):
                bind(node.args[0].value)


@every_page
def test_commands_parse_and_their_sql_binds(page):
    for arguments in manual.commands(page):
        check_command(arguments)
    for block in manual.blocks(page, "sql"):
        bind(block.text)


@every_page
def test_options_named_in_the_text_exist(page):
    for span in manual.spans(page):
        span = span.removeprefix("cohort-engine ")
        if span.partition(" ")[0] in PROGRAM.commands:
            command, rest = find_command(shlex.split(span))
            options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", " ".join(rest))) <= options, span


@every_page
def test_python_names_what_exists(page):
    names = {"Cohort": Cohort}
    for block in manual.blocks(page, "python"):
        check_python(block.text, names)
    for span in manual.spans(page):
        if re.match(r"[Cc]ohort\.\w", span):
            check_python(span, names)


@every_page
def test_settings_and_cluster_files_are_valid(page, tmp_path):
    for block in manual.blocks(page, "toml"):
        load_settings(tomllib.loads(block.text))
    for block in manual.blocks(page, "yaml"):
        for name in re.findall(r"\S+\.(?:pem|key)", block.text):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / "cluster.yaml").write_text(block.text)
        assert f"kind: {describe(tmp_path / 'cluster.yaml', None).kind}" in block.text


def test_the_manual_shows_every_command():
    shown = {find_command(arguments)[0] for page in manual.PAGES for arguments in manual.commands(page)}
    named = {span.partition(" ")[0] for page in manual.PAGES for span in manual.spans(page)}
    for group in (PROGRAM, PROGRAM.commands["stats"], PROGRAM.commands["corrections"]):
        assert not [name for name, command in group.commands.items() if command not in shown and name not in named]


def test_the_architecture_names_every_package():
    packages = {path.stem for path in (manual.ROOT / "cohort_engine").glob("[a-z]*") if path.suffix in ("", ".py")}
    assert packages <= set(manual.spans(manual.ROOT / "docs/architecture.md"))


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("cohort-engine rnu store", "no command"),
        ("cohort-engine run store --manifets m.csv", "manifets"),
        ("true && .venv/bin/cohort-engine query store 'select prnfl from visits'", "prnfl"),
    ],
)
def test_a_wrong_command_would_be_caught(line, complaint):
    (arguments,) = manual.commands_in(line)
    with pytest.raises(Exception, match=complaint):
        check_command(arguments)


@pytest.mark.parametrize("source", ["cohort.stats.trends('a')", "cohort.table('a', lazily=True)"])
def test_wrong_python_would_be_caught(source):
    with pytest.raises((AssertionError, TypeError), match=r"trends|lazily"):
        check_python(source, {})
