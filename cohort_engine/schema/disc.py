"""The disc's opening, and the measures taken about it."""

from cohort_engine.schema.kinds import Column, Variable

# Each layer's upper and lower surface, and its name in words.
LAYERS = {
    "rnfl": ("ilm", "rnfl_bottom", "RNFL"),
    "trt": ("ilm", "rpe_bottom", "total retinal"),
    "choroid": ("rpe_bottom", "choroid_bottom", "choroidal"),
}

# Sectors run from one TSNIT angle to another: 0° is temporal, 90° superior and 180° nasal, in either eye.
QUADRANTS = {"nasal": (135, 225), "superior": (45, 135), "temporal": (315, 45), "inferior": (225, 315)}
GARWAY_HEATH = {
    "gh_temporal": (310, 40),
    "gh_temporal_superior": (40, 80),
    "gh_nasal_superior": (80, 120),
    "gh_nasal": (120, 230),
    "gh_nasal_inferior": (230, 270),
    "gh_temporal_inferior": (270, 310),
}
CLOCK_HOURS = {f"clock_{hour:02}": ((30 * hour + 75) % 360, (30 * hour + 105) % 360) for hour in range(1, 13)}
CIRCLE_SECTORS = QUADRANTS | GARWAY_HEATH | CLOCK_HOURS
RIM_SECTORS = QUADRANTS | GARWAY_HEATH
LEE_SECTORS = {
    "temporal": (330, 30),
    "temporal_superior": (30, 60),
    "superior": (60, 120),
    "nasal_superior": (120, 150),
    "nasal": (150, 210),
    "nasal_inferior": (210, 240),
    "inferior": (240, 300),
    "temporal_inferior": (300, 330),
}
LEE_RINGS_MM = {"lee_inner": (0.25, 0.5), "lee_middle": (0.5, 1.0), "lee_outer": (1.0, 1.25)}

# Of each shape model: its landmarks' dimension, and that of their coordinates.
SHAPE_MODELS = {"2d": ("landmark_2d", "xz"), "3d": ("landmark_3d", "xyz")}

_POINTS, _MAP = ("bmo_point",), ("y", "x")

VARIABLES = {
    "bmo_x_mm": Variable(_POINTS, "float32", "mm", "Bruch's membrane opening, in the frame of `x_mm`."),
    "bmo_y_mm": Variable(_POINTS, "float32", "mm", "The same in the frame of `y_mm`."),
    "bmo_z_um": Variable(_POINTS, "float32", "um", "Its depth, with `axial_shift_um` subtracted."),
    "bmo_bscan": Variable(_POINTS, "float32", "", "The B-scan on which each point lies; fractional in a cube."),
    "bmo_ascan": Variable(_POINTS, "float32", "", "Its fractional A-scan."),
    "swollen_outline_mm": Variable(
        ("xy", "swollen_point"), "float32", "mm", "The edge of the disc's shadow, in the frame of `x_mm` and `y_mm`."
    ),
    "raster_section_mm": Variable(
        ("xz", "raster_sample"),
        "float32",
        "mm",
        "Bruch's membrane along the raster's central line: position in the cube's `x_mm`, and depth in that line.",
    ),
    "x": Variable(("x",), "float64", "mm", "Nasal of the BMO's centroid."),
    "y": Variable(("y",), "float64", "mm", "Superior of the BMO's centroid."),
    **{
        name: variable
        for layer, (_, _, words) in LAYERS.items()
        for name, variable in {
            f"{layer}_um": Variable(_MAP, "float32", "um", f"Axial {words} thickness."),
            f"{layer}_closest_um": Variable(_MAP, "float32", "um", f"Closest-distance {words} thickness."),
            f"{layer}_tsnit_um": Variable(
                ("tsnit_deg",), "float32", "um", f"Axial {words} thickness on the circle, at each TSNIT degree."
            ),
        }.items()
    },
    **{
        name: variable
        for model, dims in SHAPE_MODELS.items()
        for name, variable in {
            f"landmarks_{model}": Variable(
                dims, "float32", "mm", "Points on Bruch's membrane, less the globe's curve. z is anterior."
            ),
            f"shape_mean_{model}": Variable(dims, "float64", "mm", "A shape model's mean landmarks."),
            f"shape_modes_{model}": Variable((f"mode_{model}", *dims), "float64", "", "Its orthonormal modes."),
            f"shape_sd_{model}": Variable((f"mode_{model}",), "float64", "mm", "The training spread along each mode."),
            f"shape_explained_{model}": Variable(
                (f"mode_{model}",), "float64", "", "Each mode's share of the training variance."
            ),
        }.items()
    },
}


def _number(meaning: str) -> Column:
    return Column("number", meaning)


def _by_sector(stem: str, unit: str, sectors: dict[str, tuple[int, int]], what: str = "") -> dict[str, Column]:
    return {
        f"{stem}_{name}_{unit}": _number(f"{what or f'`{stem}_{unit}`'} from {start}° to {stop}° TSNIT.")
        for name, (start, stop) in sectors.items()
    }


def _layer_measures(layer: str, words: str) -> dict[str, Column]:
    columns = {
        f"p{layer}_um": _number(f"Mean axial {words} thickness on the circle about the BMO's centroid."),
        f"p{layer}_closest_um": _number(f"Mean closest-distance {words} thickness on that circle."),
        **_by_sector(f"p{layer}", "um", CIRCLE_SECTORS),
    }
    for ring, (inner, outer) in LEE_RINGS_MM.items():
        what = f"Mean closest-distance {words} thickness {inner:g} to {outer:g} mm outside the BMO,"
        columns |= _by_sector(f"{layer}_{ring}", "um", LEE_SECTORS, what)
    return columns


MEASURES = {
    "onh_volume_mm3": _number(
        "`ilm` to `rpe_bottom` over the 6 x 6 mm about the scan's centre. A cup below `rpe_bottom` counts 0."
    ),
    "onh_height_um": _number("The ILM's greatest height above the BMO's plane, within the circle."),
    "volume_peripapillary_mm3": _number("Retinal volume within the circle about the BMO's centroid."),
    **_by_sector("volume", "mm3", QUADRANTS, "That volume"),
    "swollen_area_mm2": _number("Area of the swollen region: the disc and its shadow on the pigment epithelium."),
    "swollen_volume_mm3": _number("Retinal volume within that region."),
    **_by_sector("swollen_volume", "mm3", QUADRANTS, "That volume, about the region's own centroid,"),
    "bmo_area_mm2": _number("Area of Bruch's membrane opening (BMO), seen from the front."),
    "bmo_width_mm": _number("The BMO's greatest extent along the B-scans."),
    "bmo_major_axis_mm": _number("The long diameter of the BMO's best-fit ellipse."),
    "bmo_minor_axis_mm": _number("Its short diameter."),
    "bmo_mrw_um": _number("Minimum rim width: the mean shortest distance from the BMO to the ILM, in radial planes."),
    **_by_sector("bmo_mrw", "um", RIM_SECTORS),
    "bmo_mra_mm2": _number("Minimum rim area: the sum of the smallest trapezoids from the BMO to the ILM."),
    **_by_sector("bmo_mra", "mm2", RIM_SECTORS),
    "cup_depth_um": _number("The ILM's greatest depth below the BMO's plane; 0 if it stays above."),
    "cup_volume_mm3": _number("The volume between that plane and the ILM below it."),
    "bm_angle_nasal_deg": _number("The turn of Bruch's membrane at its nasal end; positive towards the vitreous."),
    "bm_angle_temporal_deg": _number("The same at its temporal end."),
    **{name: column for layer, (*_, words) in LAYERS.items() for name, column in _layer_measures(layer, words).items()},
}

# Of `features`.
COLUMNS = {
    "circle_diameter_mm": _number("Of the peripapillary circle."),
    "null_reasons": Column("text", "Why measures are NULL."),
    "onh_coverage": _number("The share of the 6 x 6 mm in which thickness was measured."),
    "magnification": _number("The factor applied to lateral lengths; NULL unless magnification is corrected."),
    "bmo_source": Column(
        "text",
        "How the BMO was found: `cube`, `raster`, `radial`, `line`, `cube (raster not registered)`, or through "
        "`points` of the manifest or those of a `reviewer`.",
    ),
    "bm_landmarks": Column("text", "The shape models that the scan has landmarks for: `2d`, `3d` or `2d 3d`."),
    **MEASURES,
}

SHAPE_COLUMNS = {
    "bm_shape_2d": _number(
        "The membrane's bowing along the central line, in training standard deviations. Negative is more anterior."
    ),
    "bm_shape_3d": _number("The same all round the disc."),
    "shape_reason": Column("text", "Why a shape measure is NULL."),
}
