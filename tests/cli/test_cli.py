import json
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from cohort_engine import Cohort, UsageError
from tests.helpers import assert_same_tables, cli, command, small_rows, write_manifest


@pytest.fixture(scope="module")
def broken_trial(tmp_path_factory):
    """Three good scans and three bad ones, run once. Gives the arguments after STORE, the store and the result."""
    folder = tmp_path_factory.mktemp("cli")
    rows = small_rows(folder, range(3))
    rows[0]["subject"] = "=1+1\x1b[31m"
    (folder / "truncated.npy").write_bytes((folder / "eye0.npy").read_bytes()[:-1000])
    (folder / "corrupt.npy").write_bytes(np.random.default_rng(0).bytes(5000))
    rows += [rows[1] | {"scan_id": name, "path": f"{name}.npy"} for name in ("truncated", "corrupt", "missing")]
    (folder / "s.toml").write_text("[atlas]\nspokes = 24\nrings = 8\ncontrol_points = 80\n")
    arguments = ("--manifest", write_manifest(folder, rows), "--settings", folder / "s.toml", "--workers", 2)
    return arguments, folder / "store", cli("run", folder / "store", *arguments)


def test_bad_scans_get_a_reason_and_the_rest_finish(broken_trial):
    arguments, store, first = broken_trial
    assert first.returncode == 3, first.stderr
    assert "scans/s" in first.stderr
    scans = json.loads(cli("query", store, "select * from scans", "--format", "json").stdout)
    assert [row["status"] for row in scans] == ["done"] * 3 + ["failed"] * 3
    assert all(row["scan_id"] in row["reason"] for row in scans[3:])
    again = cli("run", store, *arguments)
    assert (again.returncode, again.stderr) == (3, "")
    assert "Computed 0 results" in again.stdout
    assert "3 done, 3 failed" in cli("status", store).stdout


def test_users_text_stays_text(broken_trial):
    sql = "select subject, -1 as n from scans where scan_id = 'c0'"
    assert cli("query", broken_trial[1], sql, "--format", "csv").stdout == "subject,n\n'=1+1\x1b[31m,-1\n"
    assert "=1+1\\x1b[31m" in cli("query", broken_trial[1], sql).stdout


def test_a_wrong_call_changes_nothing(broken_trial, tmp_path):
    manifest = broken_trial[0][1]
    for arguments in (["--manifest", "no.csv"], ["--manifest", manifest, "--until", "segmnt"], []):
        result = cli("run", tmp_path / "store", *arguments)
        assert result.returncode == 2
        assert result.stderr.startswith("Error: ")
        assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        ("templates", {}, "--by"),
        ("tables", {"by": "eye"}, "--by"),
        ("templates", {"by": "eye", "format": "csv"}, "vtk or netcdf"),
        ("template", {}, "templates"),
    ],
)
def test_a_wrong_export_is_refused_before_any_fit(broken_trial, tmp_path, what, options, message):
    with pytest.raises(UsageError, match=message):
        Cohort.open(broken_trial[1]).export(what, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_kill_9_at_every_stage_then_the_same_tables(broken_trial, tmp_path):
    arguments, unbroken, _ = broken_trial
    store = tmp_path / "store"
    for sign in (
        "store.json",
        "results/ingest",
        "records/segment",
        "records/fshape",
        "records/template",
        "results/atlas",
    ):
        process = psutil.Popen(command("run", store, *arguments), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None and not (store / sign).exists():
            time.sleep(0.002)
        assert process.poll() is None
        children = process.children(recursive=True)
        process.kill()
        process.wait()
        deadline = time.monotonic() + 60
        while any(map(is_alive, children)):
            assert time.monotonic() < deadline, "A worker outlived its driver."
            time.sleep(0.05)
    assert cli("run", store, *arguments).returncode == 3
    assert_same_tables(Cohort.open(store), Cohort.open(unbroken))


def test_a_script_needs_no_main_guard(tmp_path):
    write_manifest(tmp_path, small_rows(tmp_path, [0]))
    (tmp_path / "script.py").write_text(
        "from cohort_engine import Cohort\n"
        "cohort = Cohort.create('store')\n"
        "cohort.add('manifest.csv')\n"
        "print(cohort.run(workers=1).scans)\n"
    )
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.stdout == "{'done': 1}\n", result.stderr


def test_simulate_never_overwrites(tmp_path):
    (tmp_path / "manifest.csv").write_text("mine")
    assert cli("simulate", tmp_path).returncode == 2
    assert (tmp_path / "manifest.csv").read_text() == "mine"
