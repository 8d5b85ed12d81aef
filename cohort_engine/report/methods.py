"""A methods paragraph, from the provenance of the results that the tables hold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from cohort_engine.schema.disc import LAYERS

Provenance = Mapping[str, Any]

_SURFACES = {
    "ilm": "the ILM",
    "rnfl_bottom": "the RNFL's lower edge",
    "rpe_top": "the ellipsoid zone",
    "rpe_bottom": "Bruch's membrane",
    "choroid_bottom": "the choroid's lower edge",
}
# What a template did before these were settings.
_FIRST_ATLAS = {
    "surface": "rnfl_bottom",
    "thickness_to": "ilm",
    "alignment": "bmo",
    "outer_edge": "circle",
    "geometry_only": False,
}
_ANALYSES = {
    "compare": "comparison of groups",
    "correlate": "correlation",
    "normative": "z-scores against a reference group",
    "classify": "regularised linear discriminant analysis under nested cross-validation",
    "severity": "severity scoring",
    "trend": "a mixed model of change from baseline",
    "repeatability": "repeatability",
    "apply": "scoring with a frozen model",
}


class WhatRan(NamedTuple):
    stages: Mapping[str, Sequence[Provenance]]  # For each stage, one result of each version that is in use.
    model_ids: Mapping[str, str]
    model_values: Mapping[str, Mapping[str, Any]]
    scans: pd.DataFrame
    n_matched: int
    analysis_kinds: Sequence[str]


def methods_paragraph(ran: WhatRan) -> str:
    if not ran.stages:
        return "No scan has been processed yet."
    parts = _scans(ran), _surfaces(ran), _measures(ran), _quality(ran), _shapes(ran), _atlas(ran), _statistics(ran)
    return " ".join(sentence for part in parts for sentence in part)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def atlas_settings(fit: Provenance) -> dict[str, Any]:
    return _FIRST_ATLAS | fit["parameters"]["atlas"]


def alignment_of(settings: Mapping[str, Any]) -> str:
    return "the BMO" if settings["alignment"] == "bmo" else "the mesh's opening"


def thickness_of(settings: Mapping[str, Any]) -> str:
    bounds = settings["surface"], settings["thickness_to"]
    named = (f"{words} thickness" for top, bottom, words in LAYERS.values() if {top, bottom} == set(bounds))
    return next(named, f"thickness from {_SURFACES[bounds[0]]} to {_SURFACES[bounds[1]]}")


def _listed(items: Iterable[Any]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def _counted(column: pd.Series) -> str:
    return _listed(f"{name} ({number:,})" for name, number in column.fillna("unknown").value_counts().items())


def _version(ran: WhatRan, stage: str) -> str:
    return "algorithm version " + _listed(sorted({one["algorithm_version"] for one in ran.stages[stage]}))


def _scans(ran: WhatRan) -> Iterator[str]:
    done = ran.scans[ran.scans["status"] == "done"]
    software = _listed(sorted({one["software_version"] for results in ran.stages.values() for one in results}))
    eyes = count(len(done[["subject", "eye"]].drop_duplicates()), "eye")
    yield (
        f"Of {count(len(ran.scans), 'OCT scan')}, cohort_engine {software} measured {len(done):,}, "
        f"from {eyes} of {count(done['subject'].nunique(), 'subject')}."
    )
    if len(done):
        yield f"The scan patterns were {_counted(done['pattern'])}, and the devices {_counted(done['device'])}."


def _surfaces(ran: WhatRan) -> Iterator[str]:
    if "segment" not in ran.stages:
        return
    settings, sources = ran.stages["segment"][0]["parameters"], ran.scans["segmentation_source"].dropna()
    supplied = sources[~sources.str.startswith("graph search")]
    if len(supplied) < len(sources) or sources.empty:
        yield (
            "Optimal-surface graph search, after Wang (2016), found the inner limiting membrane (ILM), the lower edge "
            "of the retinal nerve fibre layer (RNFL), the ellipsoid zone, Bruch's membrane and the lower edge of the "
            f"choroid ({_version(ran, 'segment')}; "
            f"stiffness {settings['stiffness']:g}, speckle reduction {settings['speckle_reduction']:g})."
        )
    if len(supplied):
        yield f"The surfaces of {count(len(supplied), 'scan')} were supplied, by {_counted(supplied)}."
    if recovered := int((ran.scans["ilm_recovered_fraction"] > 0).sum()):
        yield f"In {count(recovered, 'scan')} the window cut off part of the ILM, which was interpolated."
    if "bmo" in ran.stages and ran.scans["bmo_source"].notna().any():
        yield (
            f"Bruch's membrane opening (BMO) was sought in each scan ({_version(ran, 'bmo')}); "
            f"it came from {_counted(ran.scans['bmo_source'].dropna())}."
        )


def _measures(ran: WhatRan) -> Iterator[str]:
    if "measure" not in ran.stages:
        return
    settings, patterns = ran.stages["measure"][0]["parameters"], set(ran.scans["pattern"][ran.scans["qc"].notna()])
    yield f"Measures ({_version(ran, 'measure')}) treat left eyes as mirrored right eyes."
    if patterns & {"cube", "radial"}:
        yield (
            f"Peripapillary thickness is the mean axial thickness on a circle of {settings['circle_diameter_mm']:g} mm "
            "diameter about the BMO's centroid."
        )
    if "circle" in patterns:
        yield "Circle scans were measured on their own circles."
    if "cube" in patterns:
        yield "Optic nerve head (ONH) volume lies between the ILM and Bruch's membrane, over 6 × 6 mm."
    gap = 100 * settings["max_gap_fraction"]
    yield f"Gaps of up to {gap:g}% of a region were interpolated; with more, its measure is missing."
    if settings["correct_magnification"]:
        yield f"Lateral lengths were corrected for axial length, against {settings['reference_axial_length_mm']:g} mm."
    else:
        yield "No correction for ocular magnification was added to the device's scale."


def _quality(ran: WhatRan) -> Iterator[str]:
    if (verdicts := ran.scans["qc"].value_counts()).sum():
        passed, flagged, failed = (verdicts.get(name, 0) for name in ("pass", "review", "fail"))
        yield f"Quality control passed {count(passed, 'scan')}, flagged {flagged:,} for review and failed {failed:,}."
    reviewed, corrected = ran.scans["review_verdict"].value_counts(), ran.scans["corrected"].count()
    if reviewed.sum():
        accepted, rejected = reviewed.get("accepted", 0), reviewed.get("rejected", 0)
        yield f"Those counts follow the reviewers, who accepted {count(accepted, 'scan')} and rejected {rejected:,}."
    if corrected:
        yield f"In {count(corrected, 'scan')}, a surface or the BMO was solved again through a reviewer's points."


def _shapes(ran: WhatRan) -> Iterator[str]:
    values = ran.model_values.get("shape_model", {})
    if fitted := [
        f"{kind.upper()} on {values[f'n_eyes_{kind}']} eyes" for kind in ("2d", "3d") if f"explained_{kind}" in values
    ]:
        yield (
            "The shape of Bruch's membrane was scored on principal components of landmarks that were aligned "
            f"without scaling (model {ran.model_ids['shape_model']}, fitted in {_listed(fitted)})."
        )


def _atlas(ran: WhatRan) -> Iterator[str]:
    if "template" not in ran.stages:
        return
    (fit,) = ran.stages["template"]
    settings = atlas_settings(fit)
    edge = (
        f"{settings['outer_radius_mm']:g} mm from its centroid" if settings["outer_edge"] == "circle" else "the frame"
    )
    yield (
        f"A functional-shape atlas, after Lee et al. (2017), was fitted on {count(len(fit['inputs']), 'eye')} "
        f"(model {ran.model_ids['template']}). Its surface was {_SURFACES[settings['surface']]}, and its signal the "
        f"closest distance to {_SURFACES[settings['thickness_to']]}, on {settings['spokes']} × {settings['rings']} "
        f"vertices from {settings['bmo_margin_mm']:g} mm outside the BMO to {edge}."
    )
    yield (
        f"Eyes were aligned on {alignment_of(settings)}, and deformed by kernels of "
        f"{_listed(f'{scale:g}' for scale in settings['deformation_scales_mm'])} mm to fit "
        f"{'the surface alone' if settings['geometry_only'] else 'surface and signal together'}."
    )
    outcome = "converged" if ran.model_values["template"]["converged"] else "stopped before it had converged"
    yield f"The fit {outcome}, and the template was matched to {count(ran.n_matched, 'cube')}."


def _statistics(ran: WhatRan) -> Iterator[str]:
    if kinds := dict.fromkeys(_ANALYSES.get(kind, kind) for kind in ran.analysis_kinds):
        yield f"The statistics shown are {_listed(kinds)}; each states its own rows and options."
