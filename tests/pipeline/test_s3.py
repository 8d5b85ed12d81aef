import os

import numpy as np
import pytest
from PIL import Image

from cohort_engine import Cohort, ScanError, StoreError, UsageError
from cohort_engine.pipeline import origins
from cohort_engine.pipeline.devices import open_workers
from cohort_engine.readers.scan import read_scan
from cohort_engine.store import open_folder
from tests.helpers import SMALL_ATLAS, cli, fields_of, small_cube, write_manifest
from tests.readers import writers
from tests.readers.test_vendors import both_eyes


@pytest.mark.slow
def test_a_trial_with_its_scans_and_its_store_on_s3(bucket, finished, tmp_path):
    local, rows = finished
    scans = open_folder(f"{bucket}/site A")
    scans.write({row["path"].name: row["path"].read_bytes() for row in rows})
    manifest = write_manifest(tmp_path, [row | {"path": scans.address(row["path"].name)} for row in rows])
    cohort = Cohort(f"{bucket}/trial.store")
    with open_workers(None, 2) as workers:
        options = {"client": workers.client, "progress": False}
        status = cohort.run(manifest=manifest, settings=SMALL_ATLAS, **options)
        for table in ("scans", "features", "visits"):
            assert cohort.table(table).equals(local.table(table))
        assert status.report == f"{bucket}/trial.store/report/index.html"
        assert cohort.run(manifest=manifest, **options).n_computed == 0
        np.testing.assert_array_equal(cohort.scan("c1").image, small_cube(1).image)
        assert cohort.maps().rnfl_um.compute(scheduler=workers.client).equals(local.maps().rnfl_um)

        store = open_folder(cohort.path)
        store.delete(next(name for name in store.names("results/ingest") if name.endswith("c.0.0.0")))
        assert len(cohort.verify(**options).damaged) == 1
        assert cohort.run(**options).n_damaged == 0

        scans.replace("eye0.npy", b"truncated")
        scans.delete("eye1.npy")
        missing = rows[2] | {"scan_id": "missing", "path": scans.address("SECRET.npy")}
        status = cohort.run(manifest=write_manifest(tmp_path, [missing]), **options)
        assert status.failures.keys() == {"c0", "missing"}
        assert status.failures["missing"] == "The file is missing. Check the manifest's `path`."
        assert cohort.withdraw("S0").n_scans == 1
        assert cohort.verify(**options).damaged == []
    assert cli("query", cohort.path, "select count(*) n from features", "--format", "csv").stdout == "n\n2\n"


@pytest.mark.slow
def test_a_folder_of_pictures_on_s3(bucket, tmp_path):
    cube, remote = small_cube(0), open_folder(f"{bucket}/exports")
    for number, bscan in enumerate(cube.image):
        Image.fromarray(bscan).save(tmp_path / "b.png")
        remote.replace(f"eye/{number}.png", (tmp_path / "b.png").read_bytes())
    remote.replace("eye2/0.png", b"another scan's")
    before = origins.stamp(remote.address("eye"), {})
    with origins.on_disk(remote.address("eye"), fields_of(cube)) as (path, fields):
        np.testing.assert_array_equal(read_scan(path, fields).image, cube.image)
    assert not path.exists()
    remote.replace("eye/3.png", b"changed")
    assert origins.stamp(remote.address("eye"), {}) != before


@pytest.mark.slow
def test_a_file_of_several_series_on_s3_is_fetched_once_to_list_them(bucket, tmp_path, monkeypatch):
    file, remote, remembered = writers.e2e(tmp_path / "a.e2e", both_eyes()), open_folder(f"{bucket}/e2e"), {}
    remote.replace("a.e2e", file.read_bytes())
    row = {"subject": "S", "mm_per_degree": 0.25}
    expected = origins.list_scans(str(file), row, dict)
    assert len(expected) == 3
    assert origins.list_scans(remote.address("a.e2e"), row, lambda: remembered) == expected
    monkeypatch.delattr(origins, "_copy")
    assert origins.list_scans(remote.address("a.e2e"), row, lambda: remembered) == expected


@pytest.mark.slow
@pytest.mark.parametrize("url", ["s3://no bucket/SECRET", "s3://absent/SECRET", "s3://trial/a//SECRET"])
def test_a_wrong_url_is_a_plain_error(bucket, url):
    with pytest.raises(StoreError, match="Check the bucket's name"):
        Cohort.create(url)
    with pytest.raises(ScanError) as raised:
        origins.stamp(url, {})
    assert "SECRET" not in str(raised.value)


@pytest.mark.slow
def test_an_endpoint_needs_its_scheme(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
    with pytest.raises(StoreError, match="must start with https://"):
        Cohort.open(f"{bucket}/no-scheme")


@pytest.mark.parametrize("place", ["gs://bucket/store", "https://example.org/store", "s3://"])
def test_other_urls_do_not_become_local_folders(place):
    with pytest.raises(UsageError, match="s3://BUCKET"):
        Cohort(place)


def test_an_export_to_s3_is_refused_and_makes_no_local_folder(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="copy it to S3"):
        finished[0].export("tables", "s3://bucket/out")
    assert not any(tmp_path.iterdir())
