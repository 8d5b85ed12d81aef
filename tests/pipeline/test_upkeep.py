import io
import shutil
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from cohort_engine import Cohort, StoreError, UsageError
from cohort_engine.store import Store, files
from tests.helpers import SMALL_ATLAS, assert_same_tables, cli, small_cube


def flip(path, at=0.5):
    content = bytearray(path.read_bytes())
    content[int(at * len(content))] ^= 1
    path.write_bytes(content)


def folder_of(cohort, stage, scan_id):
    key = cohort.query("select key from results where stage = ? and scan_id is not distinct from ?", [stage, scan_id])
    return cohort.path / Store(cohort.path).results.find(stage, key.key[0]).folder


def test_verify_finds_damage_and_run_mends_it_for_locks_too(trial, finished, client):
    cohort, _, run = trial
    cohort.lock("final")
    assert cohort.verify(client=client, progress=False).damaged == []
    spoilt = [
        folder_of(cohort, "ingest", "c0") / "image/c.0.0.0",
        folder_of(cohort, "segment", "c0") / "arrays.zarr.zip",
        next(cohort.path.glob("records/bmo/*/*.json")),
    ]
    for path in spoilt:
        flip(path)
    spoilt.append(folder_of(cohort, "ingest", "c1") / "image/c.0.0.0")
    spoilt[-1].unlink()
    found = cohort.verify(client=client, progress=False).damaged
    assert {cohort.path / damage.name for damage in found} == set(spoilt)
    assert cohort.status().n_damaged == 4
    assert run().n_damaged == 0
    assert cohort.verify(client=client, progress=False).damaged == []
    np.testing.assert_array_equal(Cohort.open(cohort.path, at="final").scan("c1").image, small_cube(1).image)
    assert_same_tables(cohort, finished[0])


def test_damaged_tables_are_rebuilt_from_the_records(trial, finished, client):
    cohort, _, run = trial
    flip(cohort.path / Store(cohort.path).tables.latest().folder / "results.parquet")
    with pytest.raises(StoreError, match="`verify`"):
        cohort.scan("c0")
    assert len(cohort.verify(client=client, progress=False).damaged) == 1
    status = run()
    assert (status.n_damaged, status.n_computed) == (0, 0)
    assert_same_tables(cohort, finished[0])


def test_an_image_whose_source_is_gone_stays_damaged_and_keeps_its_measures(trial, client, tmp_path):
    cohort, rows, run = trial
    run([rows[0] | {"path": shutil.copy(rows[0]["path"], tmp_path)}])
    (tmp_path / "eye0.npy").unlink()
    (folder_of(cohort, "ingest", "c0") / "image/c.0.0.0").unlink()
    cohort.verify(client=client, progress=False)
    assert run().n_damaged == 1
    assert cohort.table("features").prnfl_um.notna().all()
    with pytest.raises(StoreError):
        cohort.scan("c0")


def test_gc_keeps_locks_corrections_and_only_copies(trial, client, tmp_path):
    cohort, rows, run = trial
    cohort.lock("before")
    locked = Cohort.open(cohort.path, at="before").table("features")
    np.save(tmp_path / "retired.npy", small_cube(0).image[::-1])
    run([rows[0] | {"scan_id": "retired", "subject": "R", "path": "retired.npy"}], until="ingest")
    (tmp_path / "retired.npy").unlink()
    retired = rows[0] | {"scan_id": "retired", "subject": "R", "path": "retired.npy"}
    for spacing in (90, 91):
        run([retired | {"use": "no"}, rows[1] | {"spacing_x_um": spacing}], until="measure")
    cohort.corrections.reject("c2", "blurred", by="reader")
    abandoned, _ = files.write_attempt(Store(cohort.path).root, f"results/segment/00/{'0' * 32}", {"a": b"1"})
    before = cohort.table("features")

    planned = cohort.gc(dry_run=True)
    assert (cohort.path / abandoned).exists()
    assert cohort.gc() == planned
    assert (planned.n_results, cohort.gc().n_bytes) == (4, 0)
    assert not (cohort.path / abandoned).exists()
    assert cohort.verify(client=client, progress=False).damaged == []
    pd.testing.assert_frame_equal(cohort.table("features"), before)
    pd.testing.assert_frame_equal(Cohort.open(cohort.path, at="before").table("features"), locked)
    assert Cohort.open(cohort.path, at="before").scan("c1").ilm.notnull().any()
    assert run([retired | {"use": "yes"}], until="measure").scans == {"done": 4}


def readable(path):
    content = path.read_bytes()
    if path.suffix == ".parquet":
        return str(pq.read_table(io.BytesIO(content)).to_pydict()).encode()
    return (
        b"".join(map(zipfile.ZipFile(path).read, zipfile.ZipFile(path).namelist()))
        if path.suffix == ".zip"
        else content
    )


def test_a_withdrawal_leaves_no_trace_but_a_tombstone(trial, client, tmp_path):
    cohort, rows, run = trial
    np.save(tmp_path / "LEAVER.npy", small_cube(3).image)
    leaver = rows[0] | {"scan_id": "LEAVER-scan", "subject": "LEAVER", "path": "LEAVER.npy", "site": "LEAVER-site"}
    run([leaver], settings=SMALL_ATLAS, until="measure")
    (tmp_path / "clinic.csv").write_text("subject,note\nLEAVER,LEAVER-note\nS0,stays\n")
    cohort.add_clinical(tmp_path / "clinic.csv")
    cohort.fit(client=client, progress=False)
    cohort.corrections.accept("LEAVER-scan", "LEAVER-reason", by="reader")
    cohort.stats.correlate(["prnfl_um", "ptrt_um"], name="kept-them", include_unreviewed=True)
    cohort.lock("interim")
    run([leaver | {"spacing_x_um": 90}], until="segment")
    others = cohort.query("select * from features where subject != 'LEAVER'")

    with pytest.raises(UsageError, match="no subject"):
        cohort.withdraw("LEAVR")
    done = cohort.withdraw("leaver")
    atlas_id = cohort.atlas().atlas_id
    assert (done.n_scans, done.locks, done.analyses) == (1, ["interim"], ["kept-them"])
    assert done.models == [f"atlas {atlas_id}"] == cohort.withdraw("LEAVER").models
    assert [path for path in cohort.path.rglob("*") if path.is_file() and b"LEAVER" in readable(path)] == []
    assert len(list(cohort.path.glob("results/ingest/*/*"))) == 3
    for view in (cohort, Cohort.open(cohort.path, at="interim")):
        pd.testing.assert_frame_equal(view.table("features"), others)
        assert list(view.atlas().scan) == ["c0", "c1", "c2"]
    assert cohort.table("history").change.tolist().count("withdrawn") == 1
    assert cohort.verify(client=client, progress=False).damaged == []

    status = run([leaver, *rows])
    assert (status.scans, status.n_withdrawn, status.n_computed) == ({"done": 3}, 1, 0)
    assert "stale" in status.atlas


def test_nothing_is_deleted_while_another_command_writes(trial):
    cohort = trial[0]
    with Store(cohort.path).writing():
        refused = cli("withdraw", cohort.path, "S0")
    assert (refused.returncode, "in use" in refused.stderr, len(cohort.table("scans"))) == (2, True, 3)


def test_status_says_why_a_scan_is_due_and_a_dry_run_what_it_costs(trial):
    cohort, rows, run = trial
    changed = [rows[0] | {"spacing_x_um": 90}, rows[1] | {"scan_id": "new", "subject": "N"}]
    preview = run(changed, settings=SMALL_ATLAS | {"segment": {"stiffness": 2}}, dry_run=True)
    assert preview.causes == {
        "c0": "ingest: `spacing_x_um` has changed",
        "c1": "segment: `stiffness` has changed",
        "c2": "segment: `stiffness` has changed",
        "new": "ingest: not computed yet",
    }
    assert 0.5 < preview.estimate.n_bytes / sum(f.stat().st_size for f in cohort.path.glob("results/**/*")) < 2
    assert preview.estimate.core_seconds > 0
    run(settings=SMALL_ATLAS | {"segment": {"stiffness": 2}}, until="ingest")
    assert set(cohort.status().causes.values()) == {"segment: `stiffness` has changed"}
