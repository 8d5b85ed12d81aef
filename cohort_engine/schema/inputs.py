"""What goes in: the manifest, and a scan as it is read."""

from cohort_engine.schema.kinds import Column, Variable

PATTERNS = ("cube", "raster", "radial", "circle", "line")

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

# Those that name a side file. They hold absolute paths, so they stay in the store's private folder.
PATH_FIELDS = ("geometry",)

# Columns of `scans` that come from a scan's attributes of the same name.
COLUMNS: dict[str, Column] = {}

_MAP = ("bscan", "ascan")

VARIABLES = {
    "image": Variable(("bscan", "depth", "ascan"), "uint8", "", "Grey levels; depth 0 is in the vitreous."),
    "x_mm": Variable(_MAP, "float32", "mm", "Position from the scan's centre, rightwards in the fundus view."),
    "y_mm": Variable(_MAP, "float32", "mm", "Position from the scan's centre, towards superior."),
}
