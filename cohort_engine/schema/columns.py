"""Every table and column: its type and meaning. A column's name ends in its unit."""

from typing import Literal, NamedTuple


class Column(NamedTuple):
    kind: Literal["text", "number", "integer", "boolean"]
    meaning: str


class Table(NamedTuple):
    meaning: str
    columns: dict[str, Column]


QUADRANTS = ("nasal", "superior", "temporal", "inferior")

MANIFEST = {
    "subject": Column("text", "Required. The participant's id."),
    "path": Column("text", "Required. A file, or a folder of B-scan pictures, relative to the manifest."),
    "eye": Column("text", "`OD` or `OS`. Required unless the file says; if the two disagree the scan fails."),
    "eye_override": Column("text", "`OD` or `OS`, whatever the file says."),
    "scan_id": Column("text", "A unique name. If empty, an opaque one is derived from `path` as written."),
    "visit": Column("text", "The visit's name. Names are never sorted."),
    "days": Column("number", "Days since baseline, which order the visits."),
    "use": Column("text", "`no` retires the scan. `yes` prefers it among repeats."),
    "pair_id": Column("text", "Ties a raster to its cube. By default, subject, eye and visit do."),
    "pattern": Column("text", "`cube`, `raster`, `circle` or `line`, for formats that do not say."),
    "spacing_x_um": Column("number", "Between A-scans."),
    "spacing_y_um": Column("number", "Between B-scans."),
    "spacing_z_um": Column("number", "Between rows."),
    "geometry": Column("text", "Reserved for a file of B-scan positions; a scan that gives one fails."),
    "bscan_order": Column("text", "`superior_first` (the default) or `inferior_first`."),
    "device": Column("text", "The instrument's name."),
    "axial_length_mm": Column("number", "Carried into `scans`. No measure is corrected for it."),
}

# The manifest columns that decide how a file is read.
SCAN_FIELDS = (
    "eye",
    "eye_override",
    "pattern",
    "spacing_x_um",
    "spacing_y_um",
    "spacing_z_um",
    "geometry",
    "bscan_order",
)

_KEYS = {
    "scan_id": Column("text", "The scan."),
    "subject": Column("text", "The participant."),
    "eye": Column("text", "`OD` or `OS`."),
    "visit": Column("text", "The visit's name."),
    "days": Column("number", "Days since baseline."),
    "pattern": Column("text", "How the B-scans are laid out."),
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

TABLES = {
    "scans": Table(
        "One row for every scan that a manifest has named, followed by its covariates.",
        {
            **_KEYS,
            "status": Column("text", "`done`, `failed`, `skipped` or `pending`."),
            "reason": Column("text", "Why a scan is not `done`."),
            "device": Column("text", "The instrument, from the manifest or else the format."),
            "paired_scan_id": Column("text", "A cube's raster, or a raster's cube."),
            "same_pixels_as": Column("text", "Another scan with this image. If it has other labels, one is wrong."),
            "axial_length_mm": Column("number", "From the manifest."),
        },
    ),
    "features": Table(
        "One row for every measured scan.",
        {
            **_KEYS,
            "device": Column("text", "As in `scans`."),
            "circle_diameter_mm": Column("number", "Of the peripapillary circle."),
            "segmentation_source": Column("text", "What drew the surfaces."),
            "qc": Column("text", "`pass`, `review` or `fail`. Every measure of a `fail` is NULL."),
            "qc_reasons": Column("text", "Why the verdict is not `pass`."),
            "null_reasons": Column("text", "Why measures are NULL."),
            "onh_coverage": Column("number", "The share of the 6 x 6 mm in which thickness was measured."),
            **MEASURES,
            "raster_bmo_width_mm": Column("number", "For a cube, `bmo_width_mm` of its raster, as a cross-check."),
        },
    ),
    "atlas": Table(
        "One row for every measured cube, once there is an atlas.",
        {
            **_KEYS,
            "atlas_id": Column("text", "The pinned atlas that the scan was matched to."),
            "in_training": Column("boolean", "Whether the scan helped to fit it."),
            "reason": Column("text", "Why the scan was left out."),
            "deformation_energy_mm2": Column("number", "pᵀKp of the momenta from the template."),
            "residual_norm_mm2": Column("number", "L² norm of the thickness residual."),
            "surface_error_um": Column("number", "RMS distance from the reconstruction to the scan's surface."),
            "thickness_error_um": Column("number", "RMS difference between their thicknesses."),
            "converged": Column("boolean", "Whether the match had stopped improving."),
        },
    ),
    "history": Table(
        "Every change that a manifest or a replaced file has made.",
        {
            "at": Column("text", "When, in UTC."),
            "scan_id": Column("text", "The scan."),
            "change": Column("text", "`added`, `updated`, or `superseded` by new content."),
            "field": Column("text", "The manifest column that was updated."),
            "old": Column("text", "Its value before; never given for a path."),
            "new": Column("text", "Its value after."),
        },
    ),
    "results": Table(
        "The provenance of each current result.",
        {
            "scan_id": Column("text", "The scan; NULL for a cohort's model."),
            "stage": Column("text", "The stage that made it."),
            "key": Column("text", "The digest of everything that it depends on."),
            "algorithm_version": Column("integer", "Of that stage."),
            "software_version": Column("text", "Of cohort_engine."),
            "computed_at": Column("text", "When, in UTC."),
            "seconds": Column("number", "How long it took."),
            "record": Column("text", "The commit record as JSON: inputs, settings, libraries and file digests."),
        },
    ),
}
