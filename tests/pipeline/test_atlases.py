"""The atlas through the pipeline: meshes, groups, other surfaces, and resuming."""

import meshio
import numpy as np
import pytest
import xarray as xr

from cohort_engine import Cohort, UsageError
from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.driver import Driver
from cohort_engine.fshape import FShape, build_atlas, template
from cohort_engine.fshape.closest import closest_points
from cohort_engine.pipeline.atlases import atlas_dataset, group_templates, write_group_templates
from cohort_engine.pipeline.reading import Reader
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.store import Store
from tests.helpers import SMALL_ATLAS, small_rows, write_manifest


def read_shape(path):
    mesh = meshio.read(path)
    return FShape(mesh.points, mesh.cells_dict["triangle"], mesh.point_data["signal_mm"].ravel())


def test_meshes_are_what_the_table_describes(finished, tmp_path):
    cohort = finished[0]
    mean = read_shape(*cohort.export("atlas", tmp_path, format="vtk"))
    np.testing.assert_array_equal(mean.signal, cohort.atlas().template_signal)
    observed, rebuilt = map(read_shape, cohort.export("meshes", tmp_path, only=["c1"]))
    closest, row = closest_points(observed, rebuilt.vertices), cohort.table("atlas").set_index("scan_id").loc["c1"]
    assert 1000 * np.sqrt(np.mean(closest.distance**2)) == pytest.approx(row.surface_error_um, abs=0.5)
    assert 1000 * np.sqrt(np.mean((closest.signal - rebuilt.signal) ** 2)) == pytest.approx(row.thickness_error_um, 0.1)
    with pytest.raises(UsageError, match="vtk"):
        cohort.export("meshes", tmp_path, format="stl")


@pytest.mark.slow
def test_a_killed_driver_resumes_and_groups_get_templates(client, tmp_path, monkeypatch):
    rows = [row | {"group": ("healthy", "glaucoma")[n % 2]} for n, row in enumerate(small_rows(tmp_path, range(4)))]
    cohort, options = Cohort.create(tmp_path / "store"), {"client": client, "progress": False, "until": "atlas"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(template, "template_inverse", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        cohort.run(manifest=write_manifest(tmp_path, rows), settings=SMALL_ATLAS, **options)
    checkpoints = sorted((tmp_path / "store/checkpoints").rglob("*.npz"))
    assert len(checkpoints) == 3 * 4
    checkpoints[-1].write_bytes(b"damaged")
    cohort.run(**options)
    assert not list((tmp_path / "store/checkpoints").iterdir())

    reader, driver = Reader(Store(tmp_path / "store")), Driver(Workers(client), show_progress=False)
    shapes = [read_shape(path) for path in cohort.export("meshes", tmp_path / "out") if "observed" in path.name]
    serial, atlas = build_atlas(shapes, AtlasSettings(**SMALL_ATLAS["atlas"])), atlas_dataset(reader)
    np.testing.assert_allclose(atlas.template_vertices, serial.template.vertices, atol=1e-3)
    np.testing.assert_allclose(atlas.round_objective, [one.objective for one in serial.rounds], rtol=2e-3)

    groups = group_templates(reader, driver, "group")
    thickness = groups.template_signal.mean("vertex")
    assert thickness.sel(group="glaucoma") < thickness.sel(group="all") < thickness.sel(group="healthy")
    assert groups.n_eyes.values.tolist() == [4, 2, 2]
    xr.testing.assert_identical(groups, group_templates(reader, None, "group"))
    xr.testing.assert_equal(xr.load_dataset(*write_group_templates(groups, tmp_path, "netcdf")), groups)
    healthy = read_shape(write_group_templates(groups, tmp_path, "vtk")[-1])
    np.testing.assert_array_equal(healthy.signal, groups.template_signal.sel(group="healthy"))
    for by, message in [("grup", "group"), ("subject", "at least 2")]:
        with pytest.raises(UsageError, match=message):
            group_templates(reader, driver, by)
