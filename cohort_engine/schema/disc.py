"""The disc's opening, and the measures taken about it."""

from cohort_engine.schema.kinds import Column, Variable

QUADRANTS = ("nasal", "superior", "temporal", "inferior")

VARIABLES = {
    "bmo_x_mm": Variable(("bmo_point",), "float32", "mm", "Bruch's membrane opening, in the frame of `x_mm`."),
    "bmo_y_mm": Variable(("bmo_point",), "float32", "mm", "The same in the frame of `y_mm`."),
    "bmo_z_um": Variable(("bmo_point",), "float32", "um", "Its depth, with `axial_shift_um` subtracted."),
}

MEASURES = {
    "onh_volume_mm3": Column(
        "number", "`ilm` to `rpe_bottom` over the 6 x 6 mm about the scan's centre. A cup below `rpe_bottom` counts 0."
    ),
    "prnfl_um": Column("number", "Mean axial RNFL thickness on the circle about the BMO's centroid."),
    "ptrt_um": Column("number", "Mean axial total retinal thickness, `ilm` to `rpe_bottom`, on that circle."),
    **{f"prnfl_{name}_um": Column("number", f"`prnfl_um` in the {name} 90°.") for name in QUADRANTS},
    **{f"volume_{name}_mm3": Column("number", f"Retinal volume in the circle's {name} 90°.") for name in QUADRANTS},
    "volume_peripapillary_mm3": Column("number", "The sum of those four."),
    "bmo_area_mm2": Column("number", "Area of Bruch's membrane opening (BMO), seen from the front."),
    "bmo_width_mm": Column("number", "The BMO's greatest extent along the B-scans."),
}

# Of `features`.
COLUMNS = {
    "circle_diameter_mm": Column("number", "Of the peripapillary circle."),
    "null_reasons": Column("text", "Why measures are NULL."),
    "onh_coverage": Column("number", "The share of the 6 x 6 mm in which thickness was measured."),
    **MEASURES,
    "raster_bmo_width_mm": Column("number", "For a cube, `bmo_width_mm` of its raster, as a cross-check."),
}
