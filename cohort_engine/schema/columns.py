"""Every table and column: its type and meaning. A column's name ends in its unit."""

from cohort_engine.schema import analyses, atlas, corrections, disc, inputs, layers
from cohort_engine.schema.kinds import Column, Table

_KEYS = {
    "scan_id": Column("text", "The scan."),
    "subject": Column("text", "The participant."),
    "eye": Column("text", "`OD` or `OS`."),
    "visit": Column("text", "The visit's name."),
    "days": Column("number", "Days since baseline."),
    "pattern": Column("text", "How the B-scans are laid out."),
}

_SHAPE_MODEL = {"shape_model_id": Column("text", "The pinned shape models.")}
VISIT_MEASURES = disc.MEASURES | {
    name: column for name, column in disc.SHAPE_COLUMNS.items() if column.kind == "number"
}

# A difference between visits means little if one of these has changed too.
COMPARED_BETWEEN_VISITS = {
    "device": Column("text", "As in `scans`."),
    "circle_diameter_mm": disc.COLUMNS["circle_diameter_mm"],
    "segmentation_source": layers.COLUMNS["segmentation_source"],
    "bmo_source": Column("text", "How the BMO was found."),
    **_SHAPE_MODEL,
}

_VISIT = {
    **_KEYS,
    "scan_id": Column(
        "text",
        "The chosen scan: a usable cube if there is one. Among repeats that are not rejected: `use`, the reviewer's "
        "choice, the circle nearest 3.46 mm, QC.",
    ),
    "visit_number": Column("integer", "The visit's place in the trial, from 0. NULL if the visits have no order."),
    **corrections.VERDICT_COLUMNS,
}

TABLES = {
    "scans": Table(
        "One row for every scan that a manifest has named, followed by its covariates.",
        {
            **_KEYS,
            "status": Column("text", "`done`, `failed`, `skipped` or `pending`."),
            "reason": Column("text", "Why a scan is not `done`."),
            "device": Column("text", "The instrument, from the manifest or else the format."),
            **inputs.COLUMNS,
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
            **layers.COLUMNS,
            **corrections.COLUMNS,
            **disc.COLUMNS,
            **disc.SHAPE_COLUMNS,
            **_SHAPE_MODEL,
        },
    ),
    "visits": Table(
        "One row for each subject, eye and visit, followed by its covariates. Statistics read this table.",
        {
            **_VISIT,
            "qc_reasons": corrections.COLUMNS["qc_reasons"],
            "same_pixels_as": Column("text", "As in `scans`."),
            "raster_scan_id": Column(
                "text", "The cube's raster, which supplies the measures that the cube lacks unless its `qc` is worse."
            ),
            "is_baseline": Column(
                "boolean", "The visit named `baseline` or at day 0; in a trial that has neither, its first visit."
            ),
            **COMPARED_BETWEEN_VISITS,
            **VISIT_MEASURES,
        },
    ),
    "changes": Table(
        "Each other row of `visits` less the same eye's baseline, followed by its covariates.",
        {
            **_VISIT,
            "baseline_scan_id": Column("text", "The scan that it is compared with."),
            "baseline_qc": Column("text", "That scan's verdict."),
            "flags": Column("text", "Why the two may not be comparable. They never alter `qc`."),
            **VISIT_MEASURES,
        },
    ),
    "atlas": Table(
        "One row for every measured cube, once there is an atlas.",
        {
            **_KEYS,
            **atlas.COLUMNS,
        },
    ),
    "history": Table(
        "Every change that a manifest or a replaced file has made.",
        {
            "at": Column("text", "When, in UTC."),
            "scan_id": Column("text", "The scan; NULL for a withdrawal."),
            "change": Column("text", "`added`, `updated`, `superseded` by new content, or `withdrawn`."),
            "field": Column("text", "The manifest column that was updated."),
            "old": Column("text", "Its value before; never given for a path."),
            "new": Column("text", "Its value after."),
        },
    ),
    "corrections": corrections.TABLE,
    "results": Table(
        "The provenance of each current result.",
        {
            "scan_id": Column("text", "The scan; NULL for a cohort's model."),
            "stage": Column("text", "The stage that made it."),
            "key": Column("text", "The digest of everything that it depends on."),
            "algorithm_version": Column("integer", "Of that stage."),
            "software_version": Column("text", "Of cohort_engine."),
            "device": Column("text", "`cpu` or `cuda`."),
            "failure": Column("text", "Why these inputs can give no result."),
            "computed_at": Column("text", "When, in UTC."),
            "seconds": Column("number", "How long it took."),
            "record": Column("text", "The commit record as JSON: inputs, settings, libraries and file digests."),
        },
    ),
}

DESCRIBED_TABLES = TABLES | analyses.TABLES

# These carry the covariates, so no covariate can have one of their columns' names.
TABLES_WITH_COVARIATES = ("scans", "visits", "changes")
RESERVED_NAMES = frozenset(name for table in TABLES_WITH_COVARIATES for name in TABLES[table].columns)
