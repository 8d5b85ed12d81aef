"""The scans to read, worst first. Only the columns named here ever leave the server."""

from typing import Any

from cohort_engine.cohort import Cohort

COLUMNS = (
    *("scan_id", "subject", "eye", "visit", "pattern"),
    *("qc", "qc_automatic", "qc_reasons", "review_verdict", "review_outdated", "corrected"),
)

# The figures of quality control, each with the order that puts its worst value last.
_FIGURES = {
    "qc_noise": "asc",
    "qc_blank_fraction": "asc",
    "qc_outside_fraction": "asc",
    "qc_ilm_unsupported_fraction": "asc",
    "qc_rnfl_unsupported_fraction": "asc",
    "qc_broken_fraction": "asc",
    "qc_saccade_um": "asc",
    "qc_ilm_contrast": "desc",
    "qc_rnfl_contrast": "desc",
    "qc_membrane_evidence": "desc",
}
# The power lets one figure among the trial's very worst outweigh several middling ones.
_DOUBT = " + ".join(
    f"percent_rank() over (partition by pattern order by {name} {order} nulls first) ** 8"
    for name, order in _FIGURES.items()
)
_WORST_FIRST = f"""
    select {", ".join(COLUMNS)} from features
    order by list_position(['fail', 'review', 'pass'], if(review_verdict is null, qc, qc_automatic)),
        coalesce(len(string_split(qc_reasons, '; ')), 0) desc, {_DOUBT} desc, scan_id
"""


def worst_first(cohort: Cohort) -> list[dict[str, Any]]:
    return cohort.query_arrow(_WORST_FIRST).to_pylist()
