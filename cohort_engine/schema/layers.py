"""What segmentation and quality control give."""

from collections.abc import Sequence

from cohort_engine.schema.kinds import Column, Variable

RETINAL_SURFACES = ("ilm", "rnfl_bottom", "rpe_top", "rpe_bottom")
SURFACES = (*RETINAL_SURFACES, "choroid_bottom")

ANCHORED = (*SURFACES, "bmo")  # What a reviewer can place points on.
MOST_ANCHORS = 500  # On each of them.
Points = Sequence[Sequence[float]]  # Each is a B-scan, an A-scan and a row of the stored image.
REVIEWED = " + reviewer"  # Ends the `segmentation_source` of a scan that a reviewer's points guided.

UPSIDE_DOWN = 1.3  # The `qc_inversion` from which a scan is taken to be stored bottom first.

_MAP = ("bscan", "ascan")

VARIABLES = {
    "ilm": Variable(_MAP, "float32", "um", "Inner limiting membrane; negative where recovered above the window."),
    "ilm_recovered": Variable(_MAP, "bool", "", "Whether the ILM was cut off by the window, and is interpolated."),
    "rnfl_bottom": Variable(_MAP, "float32", "um", "Lower edge of the nerve fibre layer; NaN in the disc."),
    "rpe_top": Variable(_MAP, "float32", "um", "Upper edge of the ellipsoid zone; NaN in the disc."),
    "rpe_bottom": Variable(_MAP, "float32", "um", "Bruch's membrane, bridged across its opening."),
    "choroid_bottom": Variable(_MAP, "float32", "um", "Where choroid meets sclera; NaN in the disc and in shadow."),
    "axial_shift_um": Variable(("bscan",), "float32", "um", "Axial eye motion; subtract it from a surface."),
    "membrane_evidence": Variable(
        _MAP, "float32", "", "How clearly the outer retina is seen: about 1 if whole, 0 if absent."
    ),
}

# What the verdict rests on. Segmentation leaves each as an attribute of its result, where the pattern has it.
FIGURES = {
    "qc_retina_fraction": "Share of the A-scans with both `ilm` and `rpe_bottom`.",
    "qc_blank_fraction": "Share of the A-scans that show nothing: padding, blinks and deep shadow.",
    "qc_outside_fraction": "Share of the A-scans in which the retina runs out of the window.",
    "qc_folded_fraction": "Share of the A-scans that show a mirror image, beyond a fold at the window's top.",
    "qc_noise": "Background noise, as a share of the brightest layer's signal.",
    "qc_inversion": "How abruptly tissue ends over how abruptly it begins; above 1 suggests an upside-down image.",
    "qc_ilm_contrast": "Median rise in brightness across the ILM, as a share of the brightest layer's signal.",
    "qc_rnfl_contrast": "Median fall in brightness across the RNFL's lower edge, likewise.",
    "qc_membrane_evidence": "Median `membrane_evidence` outside the disc.",
    "qc_ilm_unsupported_fraction": "Share of the ILM, away from the disc, with no edge in the image.",
    "qc_rnfl_unsupported_fraction": "The same for the RNFL's lower edge.",
    "qc_rnfl_doubt_um": "The mean distance between the two searches for the RNFL's lower edge.",
    "qc_choroid_doubt_um": "How far the choroid's lower edge moves, on average, when its search is nudged.",
    "qc_broken_fraction": "Share of the A-scans within 0.3 mm of a step in the retina's thickness.",
    "qc_axial_jump_um": "A cube's largest axial movement from one B-scan to the next. It is corrected.",
    "qc_saccade_um": "A cube's largest sideways break from one B-scan to the next. It is not corrected.",
    "ilm_recovered_fraction": "Share of the A-scans whose ILM was cut off by the window, and is interpolated.",
    "ilm_recovered_height_um": "How far the interpolated ILM rises above the window.",
    **{
        f"{name}_difference_um": f"Mean absolute difference of a supplied `{name}` from the graph search's."
        for name in SURFACES
    },
}

# Of `features`.
COLUMNS = {
    "segmentation_source": Column(
        "text", f"What drew the surfaces. It ends in `{REVIEWED.strip()}` if a reviewer's points guided them."
    ),
    "qc": Column("text", "`pass`, `review` or `fail`. Every measure of a `fail` is NULL."),
    "qc_reasons": Column("text", "Why the verdict is not `pass`."),
    **{name: Column("number", meaning) for name, meaning in FIGURES.items()},
}
