"""Surfaces from the Iowa Reference Algorithms (OCTExplorer), whose first B-scan is superior."""

from pathlib import Path

import numpy as np
from defusedxml import ElementTree  # type: ignore[import-untyped]
from numpy.typing import NDArray

from cohort_engine.readers.formats import xml_text
from cohort_engine.readers.raw import require_same_eye
from cohort_engine.schema.errors import ScanError

# Labels and counts change between versions, so surfaces are matched by name. A later entry beats an earlier.
_NAMES = {"ILM": "ilm", "RNFL-GCL": "rnfl_bottom", "BMEIS": "rpe_top", "OB_RPE": "rpe_bottom", "BM": "rpe_bottom"}


def read_iowa(path: Path, eye: str | None) -> dict[str, NDArray]:
    """In rows below the top edge."""
    root = ElementTree.fromstring(xml_text(path))
    if root.tag != "surfaces" or root.findtext("unit", "voxel").strip() != "voxel":
        raise ScanError("The XML file in `surfaces` is not an Iowa surfaces file in voxels. Give *_Surfaces_*.xml.")
    require_same_eye(root.findtext("scan_characteristics/laterality"), eye)
    by_name = {
        surface.findtext("name", "").rpartition("(")[2].strip(") "): surface for surface in root.iterfind("surface")
    }
    undefined = [(int(at.findtext("z")), int(at.findtext("x"))) for at in root.iterfind("undefined_region/ascan")]
    surfaces = {}
    for theirs, ours in _NAMES.items():
        if theirs in by_name:
            rows = np.array([[y.text for y in bscan] for bscan in by_name[theirs].iterfind("bscan")], float)
            if undefined:
                rows[tuple(np.transpose(undefined))] = 0
            surfaces[ours] = np.where(rows > 0, rows + 0.5, np.nan)
    return surfaces
