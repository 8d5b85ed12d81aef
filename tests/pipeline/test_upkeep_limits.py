"""Upkeep of stores that are old, damaged, full or shared."""

import re
import shutil

import pytest

from cohort_engine import Cohort, StoreError, UsageError
from cohort_engine.pipeline import requests
from cohort_engine.pipeline.registry import update_registry
from cohort_engine.pipeline.upkeep import withdraw
from cohort_engine.store import Store, files
from cohort_engine.store.disk import DiskFolder
from cohort_engine.store.results import record_name
from tests.helpers import write_manifest
from tests.pipeline.test_formats import FIXTURES
from tests.pipeline.test_upkeep import flip, folder_of, readable


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(FIXTURES / "store-format-1.zip", tmp_path / "old")
    return Cohort.open(tmp_path / "old")


def contents(cohort):
    return {path: path.read_bytes() for path in cohort.path.rglob("*") if path.is_file()}


def fill_disk(monkeypatch):
    def refuse(self, name, content=b"full", **options):
        if content:
            raise StoreError("No space left on device")
        replace(self, name, content)

    replace = DiskFolder.replace
    for method in ("write", "create", "replace"):
        monkeypatch.setattr(DiskFolder, method, refuse)


def test_upkeep_keeps_the_numbers_of_an_earlier_release(old):
    shutil.rmtree(old.path / "locks")
    before, visits = contents(old), old.table("visits")
    old.gc(dry_run=True)
    with pytest.raises(UsageError, match="pending"):
        old.lock("late")
    assert contents(old) == before
    old.gc()
    assert old.table("visits").equals(visits)
    assert old.scan("OS").ilm.notnull().any()


def test_a_withdrawal_keeps_the_others_numbers_of_an_earlier_release(old):
    update_registry(Store(old.path), lambda registry: registry.scans["OD"].fields.update(subject="leaver"))
    kept = old.query("select * from features where scan_id = 'OS'")
    assert old.withdraw("leaver").locks == ["first"]
    for view in (old, Cohort.open(old.path, at="first")):
        assert view.table("features").equals(kept)
        assert view.scan("OS").ilm.notnull().any()
    assert len(list(old.path.glob("results/ingest/*/*"))) == 1


def test_gc_and_verify_need_no_room(trial, client, monkeypatch):
    cohort, store = trial[0], Store(trial[0].path)
    files.write_attempt(store.root, f"results/segment/00/{'0' * 32}", {"a": b"1"})
    cohort.corrections.deferred().accept("c0", by="reader")
    flip(folder_of(cohort, "bmo", "c0") / "arrays.zarr.zip")
    fill_disk(monkeypatch)
    assert cohort.gc().n_bytes
    assert len(cohort.verify(client=client, progress=False).damaged) == 1


def test_gc_keeps_the_very_files_of_a_lock(trial):
    cohort = trial[0]
    cohort.lock("final")
    store, locked = Store(cohort.path), folder_of(cohort, "bmo", "c1")
    record = store.results.find("bmo", locked.stem)
    store.root.delete(record_name("bmo", record.key))
    store.results.commit(record, store.results.load(record))  # As a run does, if the record has been lost.
    cohort.gc()
    assert locked.exists()


def test_a_withdrawal_spares_others_with_like_numbers_and_names_copies(trial, tmp_path):
    cohort, rows, run = trial
    copy = rows[0] | {"scan_id": "c", "subject": "41"}
    twin = rows[1] | {"scan_id": "twin"}
    run([copy, twin, rows[1] | {"age": 42}], until="atlas")
    cohort.lock("final")
    locked, sql = Cohort.open(cohort.path, at="final"), "select * from {} where scan_id in ('c1', 'twin')"
    before = {table: locked.query(sql.format(table)) for table in ("history", "scans")}
    assert "41" in set(before["history"].old)
    with pytest.raises(UsageError, match="Name the subject"):
        cohort.withdraw(" ")
    (reviewer := cohort.corrections).case("c")
    done = cohort.withdraw(41)
    with pytest.raises(UsageError, match="no scan"):
        reviewer.case("c")
    assert all(locked.query(sql.format(table)).equals(rows) for table, rows in before.items())
    assert done.copies == ["c0"]
    run([rows[0] | {"subject": "41"}], until="ingest")
    assert cohort.withdraw("41").n_scans == 1
    assert len(list(cohort.path.glob("results/ingest/*/*"))) == 2


@pytest.mark.parametrize("stop", ["_scrub_registry", "update_registry", "collect"])
def test_an_interrupted_withdrawal_ends_when_repeated(trial, monkeypatch, stop):
    cohort = trial[0]
    cohort.lock("final")
    with monkeypatch.context() as patch, pytest.raises(NameError):
        patch.delattr(withdraw, stop)
        cohort.withdraw("S0")
    cohort.withdraw("S0")
    texts = (readable(path) for path in cohort.path.rglob("*") if path.suffix in (".json", ".parquet"))
    assert not any(re.search(rb"""["'](S0|c0)["'\\]""", text) for text in texts)
    assert len(list(cohort.path.glob("results/ingest/*/*"))) == 2


def test_a_registry_from_a_backup_is_not_taken_for_the_one_that_was_lost(trial, client):
    cohort, rows, run = trial
    cohort.corrections.reject("c0", "blurred", by="reader")
    registry = Store(cohort.path).registry
    registry.root.delete(lost := registry.name_of(registry.numbers()[-1]))
    assert [damage.name for damage in cohort.verify(client=client, progress=False).damaged] == [lost]
    (cohort.path / "damage.json").unlink()
    assert run([rows[1] | {"age": 99}]).n_computed == 0
    assert cohort.table("scans").age.tolist() == [40, 99, 42]


def test_a_locks_table_is_mended_if_the_same_bytes_come_out(trial, client):
    cohort, _, run = trial
    cohort.lock("final")
    flip(cohort.path / Store(cohort.path).tables.latest().folder / "features.parquet")
    cohort.verify(client=client, progress=False)
    assert run().n_damaged == 0
    assert Cohort.open(cohort.path, at="final").table("features").equals(cohort.table("features"))


def test_a_lock_never_pins_a_delivery_that_raced_it(trial, tmp_path, monkeypatch):
    cohort, rows, _ = trial
    publish = requests.publish_tables

    def publish_and_deliver(*arguments):
        monkeypatch.undo()
        plan = publish(*arguments)
        cohort.add(write_manifest(tmp_path, [rows[0] | {"scan_id": "late"}]))
        return plan

    monkeypatch.setattr(requests, "publish_tables", publish_and_deliver)
    with pytest.raises(UsageError, match="pending"):
        cohort.lock("final")


@pytest.mark.parametrize("name", ['it\'s a "store" x=1 %20', "[a]*?"])
def test_any_name_of_a_folder(finished, tmp_path, name):
    cohort = Cohort.open(shutil.copytree(finished[0].path, tmp_path / name))
    assert cohort.query("select * from features").equals(finished[0].query("select * from features"))
    assert cohort.scan("c0").image.equals(finished[0].scan("c0").image)
