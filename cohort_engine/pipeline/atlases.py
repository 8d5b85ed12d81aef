"""A store's atlas as users get it: as a Dataset, as meshes, and as a template for each group."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.steps import Step, Stored
from cohort_engine.export import write_arrays
from cohort_engine.export.files import check_format
from cohort_engine.export.meshes import Mesh, write_meshes
from cohort_engine.pipeline.stages import fshape, template
from cohort_engine.schema.errors import DamagedResultError, UsageError, suggest
from cohort_engine.store import Record, Results
from cohort_engine.store.results import record_name

if TYPE_CHECKING:
    import xarray as xr

    from cohort_engine.pipeline.reading import Reader

_MOST_GROUPS = 20
_GAMMAS = ("gamma_deformation", "gamma_signal", "gamma_data")
_MATCHED = ("momenta", "residuals", "covered")


def atlas_dataset(reader: "Reader") -> "xr.Dataset":
    from cohort_engine.store.stack import stack_results

    results, model = reader.store.results, _pinned(reader)
    settings, rounds = template.settings_of(model), model.values.get("rounds", [])
    atlas = _template(results, model).merge(
        stack_results(results, reader.atlas_records()), combine_attrs="drop_conflicts"
    )
    return atlas.assign_attrs(
        atlas_id=model.short_key,
        **settings.model_dump(mode="json", include={"surface", "thickness_to", "deformation_scales_mm"}),
        **{name: model.values.get(name, getattr(settings, name)) for name in _GAMMAS},
        objective=model.values["objective"],
        **{f"round_{name}": [one[name] for one in rounds] for name in ("sigma_g_mm", "objective") if rounds},
        converged=int(model.values["converged"]),
    )


def template_mesh(reader: "Reader") -> Mesh:
    shape = fshape.from_dataset(reader.store.results.load(_pinned(reader)))
    return Mesh(shape.vertices, shape.faces, {"signal_mm": shape.signal})


def scan_meshes(results: Results, match: Record) -> dict[str, Mesh]:
    """A scan's own fshape, and its reconstruction from the template."""
    from cohort_engine.fshape import reconstruct

    inputs = match.provenance["inputs"]
    model, cut = _find(results, "template", inputs["template"]), results.load(_find(results, "fshape", inputs["shape"]))
    momenta, residual, covered = (array.to_numpy() for array in map(results.load(match).__getitem__, _MATCHED))
    rebuilt = reconstruct(fshape.from_dataset(results.load(model)), momenta, residual, template.settings_of(model))
    values = {"signal_mm": rebuilt.signal, "residual_mm": residual, "momenta_mm": momenta, "covered": covered}
    own = fshape.from_dataset(cut)
    return {
        "observed": Mesh(own.vertices, own.faces, {"signal_mm": own.signal, "covered": cut["covered"].to_numpy()}),
        "reconstruction": Mesh(rebuilt.vertices, rebuilt.faces, values),
    }


def group_templates(reader: "Reader", driver: Driver, by: str) -> "xr.Dataset":
    """The pinned template as `all`, and one fitted to each group of its training scans. None of these is pinned."""
    import xarray as xr

    results, model = reader.store.results, _pinned(reader)
    parameters = model.provenance["parameters"]
    gammas = {name: model.values[name] for name in _GAMMAS if name in model.values}
    models = {"all": model}
    for group, training in _training_by_group(reader, by).items():
        inputs = {scan_id: Stored(record.stage, record.key) for scan_id, record in training.items()}
        step = Step(template.STAGE, parameters | {"atlas": parameters["atlas"] | gammas}, inputs)
        if results.find(step.stage_name, step.key) is None:
            driver.check_workers()
            template.fit(step, results, list(training.values()), driver)
        models[group] = _find(results, step.stage_name, step.key)
    each = [
        _template(results, one).assign(n_eyes=len(one.provenance["inputs"]), converged=one.values["converged"])
        for one in models.values()
    ]
    stacked = xr.concat(each, "group", data_vars=[name for name in each[0].data_vars if name != "faces"])
    return stacked.assign_coords(group=list(models)).assign_attrs(atlas_id=model.short_key, by=by)


def write_group_templates(templates: "xr.Dataset", folder: str | Path, format: str) -> list[Path]:
    check_format(format, ("vtk", "netcdf"))
    if format == "netcdf":
        return write_arrays(templates, folder, "templates", format)
    vertices, faces, signals = (
        templates[name].to_numpy() for name in ("template_vertices", "faces", "template_signal")
    )
    meshes = {
        f"template.{group}": Mesh(vertices[row], faces, {"signal_mm": signals[row]})
        for row, group in enumerate(templates["group"].to_numpy())
    }
    return write_meshes(meshes, folder, format)


def _training_by_group(reader: "Reader", by: str) -> dict[str, dict[str, Record]]:
    scans = reader.query("select * from scans where scan_id in (select scan_id from atlas where in_training)")
    if by not in scans.column_names:
        raise UsageError(f"The scans have no column {by!r}. {suggest(by, scans.column_names)}")
    shapes, groups = dict(reader.records(["fshape"])), defaultdict[str, dict[str, Record]](dict)
    for scan_id, group in zip(scans["scan_id"].to_pylist(), scans[by].to_pylist(), strict=True):
        if group is not None and scan_id in shapes:
            groups[str(group)][scan_id] = shapes[scan_id]
    if not groups:
        raise UsageError(f"None of the scans that fitted the atlas is here with a value of {by!r}. Run `fit` first.")
    if len(groups) > _MOST_GROUPS:
        raise UsageError(f"{by!r} has {len(groups)} values, and the limit is {_MOST_GROUPS}. Name a column of groups.")
    for group, members in groups.items():
        if group == "all" or len(members) < 2:
            raise UsageError(f"The group {group!r} needs at least 2 training eyes, and another name than 'all'.")
    return dict(sorted(groups.items()))


def _pinned(reader: "Reader") -> Record:
    if models := reader.records(["template"]):
        return models[0][1]
    raise UsageError("This store has no atlas. `cohort-engine status` says why.")


def _template(results: Results, model: Record) -> "xr.Dataset":
    return results.load(model).load().rename(signal="template_signal", vertices="template_vertices")


def _find(results: Results, stage: str, key: str) -> Record:
    if record := results.find(stage, key):
        return record
    raise DamagedResultError(record_name(stage, key))
