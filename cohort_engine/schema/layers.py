"""What segmentation and quality control give."""

from cohort_engine.schema.kinds import Column, Variable

RETINAL_SURFACES = ("ilm", "rnfl_bottom", "rpe_top", "rpe_bottom")
SURFACES = (*RETINAL_SURFACES, "choroid_bottom")

_MAP = ("bscan", "ascan")

VARIABLES = {
    "ilm": Variable(_MAP, "float32", "um", "Inner limiting membrane."),
    "rnfl_bottom": Variable(_MAP, "float32", "um", "Lower edge of the nerve fibre layer; NaN in the disc."),
    "rpe_top": Variable(_MAP, "float32", "um", "Upper edge of the ellipsoid zone; NaN in the disc."),
    "rpe_bottom": Variable(_MAP, "float32", "um", "Bruch's membrane, bridged across its opening."),
    "choroid_bottom": Variable(_MAP, "float32", "um", "Where choroid meets sclera; NaN in the disc and in shadow."),
    "axial_shift_um": Variable(("bscan",), "float32", "um", "Axial eye motion; subtract it from a surface."),
    "membrane_evidence": Variable(
        _MAP, "float32", "", "How clearly the outer retina is seen: about 1 if whole, 0 if absent."
    ),
}

# Of `features`.
COLUMNS = {
    "segmentation_source": Column("text", "What drew the surfaces."),
    "qc": Column("text", "`pass`, `review` or `fail`. Every measure of a `fail` is NULL."),
    "qc_reasons": Column("text", "Why the verdict is not `pass`."),
    "qc_retina_fraction": Column("number", "Share of the A-scans with both `ilm` and `rpe_bottom`."),
    "qc_noise": Column("number", "Background noise, as a share of the brightest layer's signal."),
    "qc_ilm_contrast": Column("number", "Median rise in brightness across the ILM, on the same scale."),
    "qc_rnfl_contrast": Column("number", "Median fall in brightness across the RNFL's lower edge, likewise."),
}
