"""The command line reaches every option, and prints what Python returns."""

import inspect
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from cohort_engine.cli import stats as commands
from cohort_engine.pipeline.analyses.options import KINDS
from validation.stats_store import open_stats, write_store


@pytest.mark.parametrize("kind", KINDS)
def test_each_command_has_its_analysiss_options(kind):
    parameters = set(inspect.signature(getattr(commands, kind)).parameters)
    assert parameters - {"cluster"} == {*KINDS[kind].model_fields, "store", "at"}


@pytest.mark.filterwarnings("ignore:Glyph")
def test_an_analysis_is_run_listed_and_shown_again(tmp_path):
    number = np.arange(12)
    rows = {"subject": [f"S{n}" for n in number], "eye": "OD", "a": number**2, "b": number % 5}
    write_store(tmp_path, rows | {"site": np.array(["$x^{$", "\x1b[2J"])[number % 2]})

    def run(command, *arguments):
        return CliRunner().invoke(commands.app, [command, str(tmp_path), *arguments], catch_exceptions=False).stdout

    printed = run("compare", "--group", "site", "--columns", "a, b", "--name", "sites", "--seed", "3")
    assert "12 rows of 12 subjects; seed 3" in printed and "\x1b" not in printed
    assert run("show", "sites") == printed
    assert [(row["analysis"], row["stale"]) for row in json.loads(run("list", "--format", "json"))] == [
        ("sites", False)
    ]
    assert open_stats(tmp_path).get("sites").settings["columns"] == ["a", "b"]
