"""A small trial from its files to its atlas, through the pipeline's own stages, on a GPU and on the CPU."""

import math

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from cohort_engine import Cohort
from cohort_engine.backend import activate_cuda
from cohort_engine.pipeline.devices import open_workers
from cohort_engine.simulate import Acquisition, draw_eye, scan_raster
from cohort_engine.store import Store
from tests.backend.calls import GPUS
from tests.backend.double import install
from tests.backend.double.arrays import meter
from tests.helpers import SMALL_ATLAS, fields_of, small_cube, small_rows, write_manifest

RASTER = (5, 400, 300)
ATLAS_TOLERANCE_UM = 1.0  # Root mean square.


def take_up_the_double():
    install()
    activate_cuda()
    meter.reset()


def read_meter():
    return meter.uploads, set(meter.launches)


@pytest.fixture(params=GPUS)
def gpu_workers(request):
    with open_workers("cuda" if request.param == "card" else "local", 1) as workers:
        if request.param == "double":
            workers.client.run(take_up_the_double)
        yield request.param, workers.client


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    rows, raster = small_rows(folder, range(3)), scan_raster(draw_eye(0), Acquisition.draw(0), RASTER)
    np.save(folder / "raster.npy", raster.image)
    rows.append(rows[0] | {"scan_id": "r0", "path": "raster.npy"} | fields_of(raster, pattern="raster"))
    return write_manifest(folder, rows)


def run(folder, manifest, client):
    cohort = Cohort.create(folder, SMALL_ATLAS)
    cohort.run(manifest=manifest, client=client, progress=False, until="atlas")
    assert cohort.query("select reason from scans where status != 'done'").reason.tolist() == []
    return cohort


def devices(cohort, stage):
    results = Store(cohort.path).results
    return {results.find(stage, key).provenance["device"] for key in results.keys(stage)}


def test_from_scans_to_atlas(gpu_workers, client, manifest, tmp_path):
    gpu, gpu_client = gpu_workers
    found, expected = run(tmp_path / "gpu", manifest, gpu_client), run(tmp_path / "cpu", manifest, client)
    for stage in ("segment", "bmo", "atlas"):
        assert (devices(found, stage), devices(expected, stage)) == ({"cuda"}, {"cpu"})
    for scan_id in ("c0", "c1", "c2", "r0"):
        xr.testing.assert_equal(found.scan(scan_id), expected.scan(scan_id))
    pd.testing.assert_frame_equal(found.table("features"), expected.table("features"), check_exact=True)
    ours, theirs = found.atlas(), expected.atlas()
    for name in ("template_vertices", "template_signal", "residuals"):
        assert 1000 * float(np.sqrt(((ours[name] - theirs[name]) ** 2).mean())) < ATLAS_TOLERANCE_UM

    if gpu == "double":
        ((uploads, launched),) = gpu_client.run(read_meter).values()
        assert (uploads.count(small_cube(0).image.nbytes), uploads.count(math.prod(RASTER))) == (3, 1)
        assert launched > {"slabs", "correlate", "add_divergence", "weighted_sum", "flow", "varifold"}
