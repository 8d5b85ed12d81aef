import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from cohort_engine import StoreError, UsageError
from cohort_engine.schema.variables import make_dataset
from cohort_engine.store import Record, Store, files

KEY = "ab" * 16


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "s")
    store.ensure()
    return store


def dataset(seed=0):
    rng = np.random.default_rng(seed)
    ilm = np.where(rng.random((11, 9)) < 0.2, np.nan, rng.random((11, 9)))
    arrays = {"image": rng.integers(256, size=(11, 40, 9)), "ilm": ilm, "bmo_x_mm": np.empty(0)}
    return make_dataset(arrays | {"axial_shift_um": np.zeros(11)}, eye="OD", noise=0.1)


def commit(store, seed=0):
    return store.results.commit(Record("stage", KEY, {}, {"seed": seed}), dataset(seed))


def test_a_result_comes_back_whole_and_is_plain_zarr(store):
    record = commit(store)
    assert store.results.find("stage", KEY) == record
    xr.testing.assert_identical(store.results.load(record), dataset())
    xr.testing.assert_equal(xr.open_zarr(store.root.address(record.folder), consolidated=False), dataset())


def test_racing_writers_all_accept_one_winner(store):
    with ThreadPoolExecutor(6) as pool:
        winner, *others = pool.map(lambda seed: commit(store, seed), range(6))
    assert all(other == winner for other in others)
    xr.testing.assert_identical(store.results.load(winner), dataset(winner.values["seed"]))
    assert len(list(Path(str(store)).glob("results/*/*/*"))) == 1


def test_a_write_that_fails_at_any_point_leaves_all_or_nothing(tmp_path, monkeypatch):
    outcomes = set()
    for allowed in range(0, 40, 2):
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
    record = commit(store)
    shard = Path(store.root.address(record.folder), "image/c.0.0.0")
    content = bytearray(shard.read_bytes())
    content[500] ^= 1
    shard.write_bytes(content)
    with pytest.raises(RuntimeError, match="checksum"):
        xr.open_zarr(store.root.address(record.folder), consolidated=False).load()
    for spoil in (lambda: None, shard.unlink):
        spoil()
        with pytest.raises(StoreError, match="missing or corrupt"):
            store.results.load(record)
    (document,) = Path(str(store)).glob("records/*/*/*.json")
    document.write_text(document.read_text().replace('"seed": 0', '"seed": 1'))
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


def test_other_folders_and_newer_formats_are_refused(store, tmp_path):
    with pytest.raises(UsageError, match="not a store"):
        Store(tmp_path).ensure()
    store.root.delete("store.json")
    files.publish(store.root, "store.json", {"format_version": 99, "created_by": "9.0"})
    with pytest.raises(UsageError, match=r"format version 99, from cohort_engine 9\.0"):
        store.require()
