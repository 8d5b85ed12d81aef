"""What goes in: the manifest, and a scan as it is read."""

from cohort_engine.schema.kinds import Column, Variable

PATTERNS = ("cube", "raster", "radial", "circle", "line")
GIVEN_SURFACES = ("ilm", "rnfl_bottom", "rpe_top", "rpe_bottom", "choroid_bottom")

# The `surfaces` column's word for the lines inside the scan's own file.
DEVICE_SURFACES = "device"

MANIFEST = {
    "subject": Column("text", "Required. The participant's id."),
    "path": Column("text", "Required. A file, or a folder of B-scan pictures, relative to the manifest."),
    "eye": Column("text", "`OD` or `OS`. Required unless the file says; if the two disagree the scan fails."),
    "eye_override": Column("text", "`OD` or `OS`, whatever the file says."),
    "scan_id": Column("text", "A unique name. If empty, an opaque one is derived from `path` as written and `series`."),
    "visit": Column("text", "The visit's name. Names are never sorted."),
    "days": Column("number", "Days since baseline, which order the visits."),
    "use": Column("text", "`no` retires the scan. `yes` prefers it among repeats."),
    "pair_id": Column("text", "Ties a raster to its cube. By default, subject, eye and visit do."),
    "series": Column("text", "One scan of a file that holds several, as `discover` names it. If empty, all of them."),
    "pattern": Column("text", "`cube`, `raster`, `radial`, `circle` or `line`, for formats that do not say."),
    "spacing_x_um": Column("number", "Between A-scans; of the first B-scan, where they differ."),
    "spacing_y_um": Column("number", "Between B-scans."),
    "spacing_z_um": Column("number", "Between rows."),
    "mm_per_degree": Column("number", "The lateral scale of an E2E file, which gives only angles."),
    "geometry": Column("text", "A file of each B-scan's end points, or centre and radius."),
    "bscan_order": Column("text", "`superior_first` or `inferior_first`, where the file has no verified positions."),
    "axes": Column("text", "An array's axes in order, such as `depth ascan bscan`. `-depth` runs backwards."),
    "intensity": Column("text", "`linear` or `display`. If empty, an image deeper than 8 bits is judged by its tail."),
    "surfaces": Column("text", "`device`, or a file of surfaces or labels, to measure in place of our own."),
    "surface_labels": Column("text", "For a label mask, the label that each surface bounds: `ilm=1 rpe_bottom=7+8`."),
    "bmo_points": Column("text", "A table of points on Bruch's membrane opening: `bscan`, `ascan` and `row`."),
    "device": Column("text", "The instrument's name."),
    "axial_length_mm": Column("number", "The eye's length, for magnification correction."),
    "skip_reason": Column("text", "Why the scan is `skipped`. It is filled in for a series that cannot be used."),
    "scan_date": Column("text", "Written by `discover`, to help name the visits. It is never stored."),
    "discover_note": Column("text", "Written by `discover`: what the row lacks. It is never stored."),
}

# The manifest columns that decide how a file is read.
SCAN_FIELDS = (
    "eye",
    "eye_override",
    "series",
    "pattern",
    "spacing_x_um",
    "spacing_y_um",
    "spacing_z_um",
    "mm_per_degree",
    "geometry",
    "bscan_order",
    "axes",
    "intensity",
    "surfaces",
    "surface_labels",
    "bmo_points",
)

# Those that name a side file. They hold absolute paths, so they stay in the store's private folder.
PATH_FIELDS = ("geometry", "surfaces", "bmo_points")

# Columns of `scans` that come from a scan's attributes of the same name.
COLUMNS = {
    "file_format": Column("text", "What the file was read as."),
    "bscan_order_status": Column(
        "text", "Which side is superior: `verified` by positions, `stated` by you, or `unverified` (see `bscan_order`)."
    ),
    "scan_rotation_deg": Column("number", "How far the scan's own axes are turned anticlockwise in the fundus view."),
    "intensity_transform": Column("text", "How the file's values became grey levels."),
}

_MAP = ("bscan", "ascan")
_POINT = ("given_point",)

VARIABLES = {
    "image": Variable(("bscan", "depth", "ascan"), "uint8", "", "Grey levels; depth 0 is in the vitreous."),
    "x_mm": Variable(_MAP, "float32", "mm", "Position from the scan's centre, rightwards in the fundus view."),
    "y_mm": Variable(_MAP, "float32", "mm", "Position from the scan's centre, towards superior."),
    **{f"given_{name}": Variable(_MAP, "float32", "um", f"`{name}` from `surfaces`.") for name in GIVEN_SURFACES},
    "given_bmo_bscan": Variable(_POINT, "float32", "", "A point from `bmo_points`: its B-scan in `image`."),
    "given_bmo_ascan": Variable(_POINT, "float32", "", "Its A-scan."),
    "given_bmo_row": Variable(_POINT, "float32", "", "Its row; the centre of the first is 0."),
}
