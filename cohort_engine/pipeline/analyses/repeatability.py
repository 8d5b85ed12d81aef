"""Agreement among repeat scans of an eye at a visit."""

import pandas as pd

from cohort_engine.pipeline.analyses.options import Repeatability
from cohort_engine.pipeline.analyses.study import Study, counts_of
from cohort_engine.report import statistics as figures
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.intervals import repeatability

_LEAST_SUBJECTS = 3
_SAME_CIRCLE_MM = 0.15


def run(study: Study, options: Repeatability) -> None:
    study.select(options.columns, others=["pattern"], source="features")
    study.require_any(options.columns)
    visit = study.all.groupby(["subject", "eye", "visit", "pattern"], dropna=False).ngroup()
    # Concentric circles are not repeats of each other.
    diameters = study.all["circle_diameter_mm"].astype(float).sort_values()
    is_wider = diameters.groupby(visit).diff() > _SAME_CIRCLE_MM
    study.all[" circle"] = is_wider.groupby(visit).cumsum()
    study.all[" session"] = study.all.groupby([visit, " circle"]).ngroup()
    study.exclude(~study.rows.duplicated(" session", keep=False), "no repeat")
    study.refuse_mixing()
    found, plotted = [], dict[str, pd.Series]()
    for measure in options.columns:
        rows = study.rows.dropna(subset=measure)
        rows = rows[rows.duplicated(" session", keep=False)]
        if (count := rows["subject"].nunique()) < _LEAST_SUBJECTS:
            raise UsageError(f"{count} subjects have {measure} in repeat scans, and {_LEAST_SUBJECTS} are needed.")
        if rows["pattern"].nunique() > 1:
            raise UsageError(f"{measure} is repeated in more than one scan pattern. Filter to one `pattern`.")
        values, sessions, subjects = (rows[name].to_numpy() for name in (measure, " session", "subject"))
        for metric, interval in repeatability(values, sessions, subjects, options.seed).items():
            found.append({"measure": measure, "metric": metric, **counts_of(subjects), **interval._asdict()})
        means = rows.groupby(" session")[measure].transform("mean")
        plotted |= {f"{measure} less its mean": rows[measure] - means, f"mean {measure}": means}
    study.add("repeatability", pd.DataFrame(found))
    study.show("Repeatability, with 95% intervals", study.tables["repeatability"])
    pairs = list(zip(list(plotted)[::2], list(plotted)[1::2], strict=True))
    study.files["differences.png"] = figures.scatters(pd.DataFrame(plotted), pairs)
