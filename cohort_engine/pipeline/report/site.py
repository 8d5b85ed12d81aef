"""Every file of a report, and what each page is given."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from cohort_engine.pipeline.report import figures
from cohort_engine.pipeline.report.destinations import FIRST_PAGE, File
from cohort_engine.pipeline.report.figures import Drawing, NothingToDraw
from cohort_engine.pipeline.report.records import Records
from cohort_engine.pipeline.report.trial import Trial, rows_of
from cohort_engine.pipeline.stages import report
from cohort_engine.report import accounting, pages
from cohort_engine.report.analysis_views import analysis_view
from cohort_engine.report.design import design_digest
from cohort_engine.report.measures import HEADLINES
from cohort_engine.report.methods import WhatRan, methods_paragraph
from cohort_engine.report.style import encode
from cohort_engine.store.files import sha256

Row = dict[str, Any]

_MOST_VISITS = 24  # On one scan's page.
_LISTED = (
    *("scan_id", "subject", "eye", "visit", "visit_number", "site", "pattern", "outcome", "review_verdict"),
    *("onh_volume_mm3", "prnfl_um", "ptrt_um", "bmo_area_mm2"),
)


class Site:
    """In the store, pages link to the scans' stored figures. Elsewhere they take copies along."""

    def __init__(self, trial: Trial, records: Records, *, is_in_store: bool) -> None:
        self.trial, self.records, self.is_in_store = trial, records, is_in_store
        self.scans = rows_of(trial.scans)
        self.files: dict[str, File] = {}
        self._banners = trial.banners

    def gather(self) -> dict[str, File]:
        for name in pages.ASSETS:
            self._add(name, name, partial(pages.asset, name))
        self._add_scan_pages()
        self._add_scan_list()
        self._add_cohort_page()
        return self.files

    def _add(self, name: str, basis: Any, make: Callable[[], bytes]) -> str:
        self.files[name] = File(sha256(json.dumps([design_digest(), basis]).encode())[:24], make)
        return name

    def _add_page(self, name: str, template: str, **context: Any) -> None:
        context |= {"banners": self._banners, "root": "../" * name.count("/")}
        self._add(name, context, lambda: pages.render(template, **context).encode())

    def _add_scan_pages(self) -> None:
        trial = self.trial
        pictures = {scan["scan_id"]: self._pictures(scan) for scan in self.scans}
        changes = {row["scan_id"]: row for row in rows_of(trial.changes[["scan_id", "flags", *HEADLINES]])}
        visits = defaultdict(list)
        for row in rows_of(trial.visits):
            maps = pictures[row["scan_id"]].get("maps") if row["qc"] != "fail" else None
            flags = changes.get(row["scan_id"], {}).get("flags")
            visits[row["subject"], row["eye"]].append(row | {"maps": maps, "flags": flags})
        matches, corrections, history = map(_by_scan, (trial.matches, trial.corrections, trial.history))
        for scan in self.scans:
            scan_id, own = scan["scan_id"], visits.get((scan["subject"], scan["eye"]), [])
            self._add_page(
                f"scans/{pages.page_stem(scan_id)}.html",
                "scan.html",
                scan=scan,
                pictures=pictures[scan_id],
                not_drawn=self.records.not_drawn.get(scan_id),
                change=changes.get(scan_id),
                visits=_near(own, scan),
                n_visits=len(own),
                match=matches.get(scan_id, [None])[0],
                corrections=corrections.get(scan_id, []),
                history=history.get(scan_id, []),
            )

    def _pictures(self, scan: Row) -> dict[str, str]:
        """Their addresses from the scan's page. A rejected scan shows no measure, as it has none in the tables."""
        record, addresses = self.records.figures.get(scan["scan_id"]), {}
        for figure in report.FIGURES if scan["qc"] != "fail" else report.FIGURES[:1]:
            if record and (file := f"{figure}.{report.FORMAT}") in record.files:
                if self.is_in_store:
                    addresses[figure] = f"../../{record.folder}/{file}"
                else:
                    name = f"pictures/{pages.page_stem(scan['scan_id'])}.{file}"
                    read = partial(self.trial.reader.store.results.read, record, file)
                    addresses[figure] = "../" + self._add(name, record.key, read)
        return addresses

    def _add_scan_list(self) -> None:
        kinds: dict[str, int] = {}
        rows = [
            [
                *(round(scan[name], 3) if isinstance(scan[name], float) else scan[name] for name in _LISTED),
                "; ".join(filter(None, [scan["qc_reasons"], scan["reason"], scan["review_reason"]])).replace("`", ""),
                [kinds.setdefault(kind, len(kinds)) for kind in accounting.reasons_of(scan)],
                pages.page_stem(scan["scan_id"]),
            ]
            for scan in self.scans
        ]
        listing = {"columns": [*_LISTED, "reasons", "kinds", "page"], "rows": rows, "kinds": list(kinds)}
        self._add_page("scans.html", "scans.html", listing=listing, has_sites=bool(self.trial.site_column))

    def _add_cohort_page(self) -> None:
        trial, records, scans = self.trial, self.records, self.trial.scans
        sections: dict[str, list[Row]] = {
            name: [self._figure(f"{name}-{place}", partial(plan, by), by) for place, by in enumerate(trial.groupings)]
            for name, plan in {
                "distributions": partial(figures.distributions, trial, ()),
                "changes": partial(figures.changes, trial, ()),
                "maps": partial(figures.mean_maps, trial, records),
            }.items()
        }
        by_visit = accounting.tally(scans.sort_values("visit_number", kind="stable"), "visit")
        matched = trial.matches.dropna(subset="surface_error_um")
        ran = WhatRan(
            records.provenance,
            {stage: model.short_key for stage, model in records.models.items()},
            {stage: model.values for stage, model in records.models.items()},
            scans,
            len(matched),
            [analysis.about["kind"] for analysis in trial.analyses.values()],
        )
        self._add_page(
            FIRST_PAGE,
            "cohort.html",
            **trial.overview,
            **sections,
            last_computed=records.last_computed,
            hidden_grouping=trial.hidden_grouping,
            n_withdrawn=int((trial.history["change"] == "withdrawn").sum()),
            has_baselines=trial.has_baselines,
            by_site=accounting.tally(scans.sort_values("site"), "site") if trial.site_column else [],
            by_pattern=accounting.tally(scans.sort_values("pattern"), "pattern"),
            by_visit=by_visit if len(by_visit) <= _MOST_VISITS else [],
            reasons=accounting.count_reasons(self.scans),
            review=self._review(),
            warnings=self._warnings(),
            shapes=self._figure("shapes", partial(figures.shape_modes, trial, records)),
            atlas=self._figure("atlas", partial(figures.atlas, trial, records)),
            model_ids=ran.model_ids,
            model_states=trial.model_states,
            has_converged=ran.model_values.get("template", {}).get("converged"),
            n_matched=len(matched),
            unmatched=Counter(trial.matches["reason"].dropna()).most_common(10),
            analyses=[self._analysis(place, name) for place, name in enumerate(trial.analyses)],
            n_withheld=trial.n_withheld_analyses,
            methods=methods_paragraph(ran),
        )

    def _figure(self, name: str, plan: Callable[[], Drawing], by: str | None = None) -> Row:
        try:
            drawing = plan()
        except NothingToDraw as reason:
            return {"address": None, "reason": str(reason)}
        address = self._add(f"figures/{name}.png", drawing.basis, lambda: encode(drawing.draw(), "png"))
        described = figures.describe_rows(drawing)
        return {"address": address, "by": by, **described}

    def _analysis(self, place: int, name: str) -> Row:
        analysis = self.trial.analyses[name]
        copies = {
            figure: self._add(
                f"figures/analysis-{place}-{figure}.png", file, partial(analysis.folder.read, f"{figure}.png")
            )
            for figure, file in analysis.figure_files.items()
        }
        view = analysis_view(
            analysis.about, {one: partial(analysis.table, one) for one in analysis.table_names}, copies
        )
        return view | {"name": name, "is_stale": name in self.trial.stale_analyses}

    def _review(self) -> Row:
        verdicts = Counter(scan["review_verdict"] for scan in self.scans)
        return {
            "accepted": verdicts["accepted"],
            "rejected": verdicts["rejected"],
            "corrected": sum(bool(scan["corrected"]) for scan in self.scans),
            "n_corrections": len(self.trial.corrections),
            "latest": rows_of(self.trial.corrections.tail(15))[::-1],
        }

    def _warnings(self) -> dict[str, list[str]]:
        """Scans that no verdict marks, but that someone should look at."""
        live = [scan for scan in self.scans if scan["status"] == "done"]
        corrections = self.trial.corrections
        found = {
            "The same pixels as a scan with other labels": [scan["scan_id"] for scan in live if scan["same_pixels_as"]],
            "Superior and inferior are unverified": [
                scan["scan_id"] for scan in live if scan["bscan_order_status"] == "unverified"
            ],
            "Recomputed since the reviewer's verdict": [scan["scan_id"] for scan in live if scan["review_outdated"]],
            "A correction could not be applied": list(
                corrections["scan_id"][corrections["state"] == "not applied"].unique()
            ),
            "The figures could not be drawn": sorted(self.records.not_drawn),
        }
        return {text: scan_ids for text, scan_ids in found.items() if scan_ids}


def _by_scan(table: pd.DataFrame) -> dict[str, list[Row]]:
    by_scan = defaultdict(list)
    for row in rows_of(table):
        by_scan[row["scan_id"]].append(row)
    return by_scan


def _near(visits: list[Row], scan: Row) -> list[Row]:
    at = next((place for place, row in enumerate(visits) if row["visit"] == scan["visit"]), 0)
    start = max(min(at - _MOST_VISITS // 2, len(visits) - _MOST_VISITS), 0)
    return visits[start : start + _MOST_VISITS]
