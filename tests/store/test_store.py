"""The store's contract. Each test that takes `store` runs on a disk and on S3."""

import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from zarr.storage import ZipStore

from cohort_engine import StoreError, UsageError
from cohort_engine.schema.variables import make_dataset
from cohort_engine.store import Record, Store, files, leases

KEY = "ab" * 16


@pytest.fixture
def store(place):
    store = Store(place)
    store.ensure()
    return store


def dataset(seed=0, shape=(11, 40, 9)):
    rng = np.random.default_rng(seed)
    ilm = np.where(rng.random(shape[::2]) < 0.2, np.nan, rng.random(shape[::2]))
    arrays = {"image": rng.integers(256, size=shape), "ilm": ilm, "bmo_x_mm": np.empty(0), "ilm_recovered": ilm > 0.5}
    made = make_dataset(arrays | {"axial_shift_um": np.zeros(shape[0])}, eye="OD", noise=0.1, sizes=[1, 2])
    return made.assign(scale=2.5).assign_coords(ascan=np.arange(shape[2]) / 2)


def commit(store, seed=0, **options):
    return store.results.commit(Record("stage", KEY, {}, {"seed": seed}), dataset(seed, **options))


def test_a_folder_lists_replaces_and_deletes(store):
    root = pickle.loads(pickle.dumps(store.root))
    root.write({"a/b/c": b"1", "a/d": b"22", "ab/e": b""})
    assert (root.create("a/f", b"3"), root.create("a/f", b"4"), root.read("a/f")) == (True, False, b"3")
    root.replace("a/f", b"555")
    assert {file.name: file.size for file in root.list("a")} == {"a/b/c": 1, "a/d": 2, "a/f": 3}
    assert (sorted(root.children("a")), root.size("a/d"), root.read("ab/e")) == (["b", "d", "f"], 2, b"")
    root.delete("a/d")
    assert sorted(root.names("a")) == ["a/b/c", "a/f"]
    for _ in range(2):
        root.delete("a")
    assert (root.read("a/f"), root.size("a/f"), list(root.children("a")), list(root.names("a"))) == (None, None, [], [])
    assert list(root.names("ab")) == ["ab/e"]


@pytest.mark.parametrize("shape", [(1, 1100, 1000), (16, 400, 200), (19, 400, 200)])
def test_a_volume_comes_back_whole_and_is_plain_zarr(store, shape):
    record = commit(store, shape=shape)
    assert store.results.find("stage", KEY) == record
    for chunked in (False, True):
        xr.testing.assert_identical(store.results.load(record, chunked=chunked), dataset(shape=shape))
    xr.testing.assert_identical(
        xr.open_zarr(store.root.zarr(record.folder), consolidated=False, chunks=None), dataset(shape=shape)
    )


def test_small_arrays_are_one_zipped_zarr_group(store, tmp_path):
    small = dataset().transpose("ascan", ...)
    record = store.results.commit(Record("stage", KEY, {}), small, {"note.txt": b"kept"})
    xr.testing.assert_identical(store.results.load(record), small)
    assert store.results.read(record, "note.txt") == b"kept"
    (tmp_path / "group.zip").write_bytes(store.results.read(record, "arrays.zarr.zip"))
    with ZipStore(tmp_path / "group.zip") as group:
        xr.testing.assert_identical(xr.open_zarr(group, consolidated=False), small)


def test_racing_writers_all_accept_one_winner(store):
    with ThreadPoolExecutor(6) as pool:
        winner, *others = pool.map(lambda seed: commit(store, seed), range(6))
    assert all(other == winner for other in others)
    xr.testing.assert_identical(store.results.load(winner), dataset(winner.values["seed"]))
    assert len(store.root.children("results/stage/ab")) == 1
    assert store.results.keys("stage") == {KEY}


def test_a_write_that_fails_at_any_point_leaves_all_or_nothing(tmp_path, monkeypatch):
    outcomes = set()
    for allowed in range(0, 50, 2):
        store = Store(tmp_path / str(allowed))
        store.ensure()
        calls = iter(range(allowed))

        def fsync(_, calls=calls):
            if next(calls, None) is None:
                raise OSError(28, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                commit(store)
            except StoreError as error:
                assert "No space left" in str(error)
        outcomes.add(store.results.find("stage", KEY) is None)
        xr.testing.assert_identical(store.results.load(commit(store)), dataset())
    assert outcomes == {True, False}


def test_damage_is_never_read_as_data(store):
    record = commit(store, shape=(19, 400, 200))
    shard, opened = f"{record.folder}/image/c.0.0.0", store.results.load(record)
    content = bytearray(store.root.read(shard))
    content[500] ^= 1
    store.root.replace(shard, bytes(content))
    with pytest.raises(RuntimeError, match="checksum"):
        store.results.load(record).load()
    store.root.delete(shard)
    for read in (opened.load, lambda: store.results.load(record)):
        with pytest.raises(StoreError, match="missing or corrupt"):
            read()
    (document,) = store.root.names("records")
    store.root.replace(document, store.root.read(document).replace(b'"seed": 0', b'"seed": 1'))
    with pytest.raises(StoreError, match="corrupt"):
        store.results.find("stage", KEY)


def test_a_snapshot_cannot_follow_one_that_it_has_not_seen(store):
    assert store.tables.publish({"a": b"1"}, after=None)
    assert not store.tables.publish({"a": b"2"}, after=None)
    first = store.tables.latest()
    assert store.tables.publish({"a": b"1"}, after=first)
    assert store.tables.latest() == first
    assert store.tables.publish({"a": b"2"}, after=first)
    assert (first.read("a"), store.tables.latest().read("a")) == (b"1", b"2")


def test_other_folders_and_newer_formats_are_refused(store, place):
    with pytest.raises(UsageError, match="not a store"):
        Store(place.rpartition("/")[0]).ensure()
    store.root.replace("store.json", files.sealed({"format_version": 99, "created_by": "9.0"}))
    with pytest.raises(UsageError, match=r"format version 99, from cohort_engine 9\.0"):
        store.require()


def test_cleaning_excludes_writing_but_a_dead_writer_excludes_nothing(store, place, monkeypatch):
    def enter(hold):
        with hold():
            return True

    with ThreadPoolExecutor(1) as elsewhere:
        with store.writing():
            assert elsewhere.submit(enter, store.writing).result()
            assert "in use" in str(elsewhere.submit(enter, store.cleaning).exception())
        with store.cleaning():
            assert enter(store.writing)
            assert "in use" in str(elsewhere.submit(enter, store.writing).exception())
    dies = f"import os\nfrom cohort_engine.store import Store\nwith Store({place!r}).writing(): os._exit(0)"
    subprocess.run([sys.executable, "-c", dies], check=True)
    assert store.root.children("leases")
    assert enter(store.cleaning)

    store.root.replace("leases/writer-elsewhere-1-0", b"")
    with pytest.raises(UsageError, match="in use"):
        enter(store.cleaning)
    monkeypatch.setattr(leases, "_LAPSES_AFTER_S", -1)
    assert enter(store.cleaning)


def test_a_suspended_writer_keeps_its_lease(tmp_path, monkeypatch):
    (store := Store(tmp_path)).ensure()
    monkeypatch.setattr(leases, "_LAPSES_AFTER_S", -1)
    with store.writing(), pytest.raises(UsageError, match="in use"), store.cleaning():
        pass


def test_two_runs_may_make_one_store(tmp_path, monkeypatch):
    def children(self, name=""):
        monkeypatch.undo()
        Store(tmp_path).ensure()
        return self.children(name)

    monkeypatch.setattr(type(Store(tmp_path).root), "children", children)
    assert Store(tmp_path).exists()


def test_pruning_empties_only_old_snapshots_that_no_lock_pins(store):
    for content in (b"1", b"2", b"3", b"4", b"5"):
        store.tables.publish({"a": content}, after=store.tables.latest())

    def whole():
        return [n for n in store.tables.numbers() if store.root.size(f"{store.tables.at(n).folder}/a")]

    store.tables.prune({2}, after_s=900)
    assert whole() == [1, 2, 3, 4, 5]
    time.sleep(1.1)  # S3 tells time in seconds.
    store.tables.publish({"a": b"6"}, after=store.tables.latest())
    store.tables.prune({2}, after_s=0.5)
    assert (whole(), store.tables.publish({"a": b"0"}, after=None)) == ([2, 5, 6], None)
