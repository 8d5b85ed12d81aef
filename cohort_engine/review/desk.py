"""One reviewer's sitting: what the page asks for, answered from a `Cohort`. Its methods run on several threads."""

import hashlib
import secrets
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from cohort_engine.cohort import Cohort
from cohort_engine.pipeline.corrections.actions import Case, reviewer_name
from cohort_engine.report.masking import Mask
from cohort_engine.review import queue, sheet
from cohort_engine.review.publisher import Publisher
from cohort_engine.schema.corrections import Point
from cohort_engine.schema.errors import CohortError, UsageError
from cohort_engine.schema.variables import join_datasets

if TYPE_CHECKING:
    import xarray as xr

_MEASURES = ("prnfl_um", "ptrt_um", "onh_volume_mm3", "bmo_area_mm2", "bmo_width_mm", "bmo_mrw_um")
_SHOWN = (*queue.COLUMNS, *_MEASURES, "status", "days", "paired_scan_id", "chosen_at", "use")
_MASKABLE = ("visit", "days", *_MEASURES)
_RESULTS_KEPT = 12  # An image and its surfaces, for the open scan and those on either side of it.


class Order(BaseModel):
    """A correction, as the page asks for it."""

    model_config = ConfigDict(extra="forbid")

    scan_id: str
    kind: Literal["accept", "reject", "choose", "points", "undo"]
    seen: str
    n_records: int  # In the scan's history, as the page shows it.
    reason: str = ""
    target: str = ""  # A surface or `bmo`; or the correction to undo.
    points: list[Point] = []


class Desk:
    def __init__(self, cohort: Cohort, reviewer: str | None) -> None:
        self.cohort, self.reviewer = cohort, reviewer_name(reviewer)
        self.corrections = cohort.corrections.deferred()
        self.corrections.catch_up()
        mask = Mask(cohort.settings.masked, cohort.table("scans"))
        self._clean, self._hidden, self._salt = mask.clean, list(filter(mask.hides, _MASKABLE)), secrets.token_hex()
        self.publisher = Publisher(cohort)
        self._fresher: dict[str, tuple[int, dict[str, Any]]] = {}  # With the change that the tables must reach.
        self._loaded: OrderedDict[str, xr.Dataset] = OrderedDict()
        self._loading, self._correcting = threading.Lock(), threading.Lock()
        self.rehearsal = threading.Thread(target=self._rehearse, name="rehearsal", daemon=True)
        self.rehearsal.start()

    def close(self) -> None:
        with self._correcting:
            self.publisher.close()
        self.rehearsal.join()

    def tables(self) -> dict[str, Any]:
        return {"is_behind": self.publisher.is_behind, "problem": self.publisher.problem}

    def queue(self) -> dict[str, Any]:
        published = self.publisher.n_published
        fresher = {scan_id: row for scan_id, (change, row) in dict(self._fresher).items() if change > published}
        listed = (fresher.get(row["scan_id"]) or self._masked(row) for row in queue.worst_first(self.cohort))
        rows = [[row[name] for name in queue.COLUMNS] for row in listed]
        return {"reviewer": self.reviewer, "styles": sheet.STYLES, "columns": queue.COLUMNS, "rows": rows}

    def scan(self, scan_id: str) -> dict[str, Any]:
        case = self._case(scan_id)
        dataset = join_datasets(
            self._load(case, stage) for stage in ("ingest", "segment", "bmo") if stage in case.records
        )
        circle_mm = case.row.get("circle_diameter_mm")
        drawing = sheet.describe(dataset, circle_mm and circle_mm / (case.row.get("magnification") or 1))
        return self._standing(case) | drawing | {"image": case.records["ingest"].key}

    def bscan(self, scan_id: str, image: str, number: int) -> bytes:
        """Its grey levels, row by row."""
        if (dataset := self._loaded.get(image)) is None:
            case = self._case(scan_id)
            if case.records["ingest"].key != image:
                raise UsageError(f"The scan {scan_id!r} has been read again since you opened it. Open it again.")
            dataset = self._load(case, "ingest")
        pixels = dataset["image"].to_numpy()
        if not 0 <= number < len(pixels):
            raise UsageError(f"The scan has B-scans 0 to {len(pixels) - 1}.")
        return pixels[number].tobytes()

    def correct(self, order: Order) -> dict[str, Any]:
        """It returns once the correction is durable and solved. The tables follow."""
        with self._correcting:
            made = self._carry_out(order)
            change, case = self.publisher.request(), self.corrections.case(order.scan_id)
            self._fresher |= {row["scan_id"]: (change, self._masked(row)) for row in case.siblings if row.get("qc")}
        return self._standing(case) | {"correction_id": made}

    def _rehearse(self) -> None:
        with suppress(CohortError):  # The reviewer is told on reaching that scan.
            sql = "select scan_id from features order by pattern != 'cube', qc = 'fail' limit 1"
            for scan_id in self.cohort.query_arrow(sql)[0].to_pylist():
                self.corrections.rehearse(scan_id)

    def _carry_out(self, order: Order) -> str:
        corrections, scan_id, reason = self.corrections, order.scan_id, order.reason
        if order.kind == "undo":
            return corrections.undo(scan_id, order.target, reason, by=self.reviewer)
        # Everyone starts from the worst scan, so two reviewers are likely to have the same one open.
        if order.kind != "points" and len(corrections.case(scan_id).history) != order.n_records:
            raise UsageError(f"The scan {scan_id!r} has been reviewed since you opened it. Look at its history.")
        signed = {"by": self.reviewer, "seen": order.seen}
        if order.kind != "points":
            return getattr(corrections, order.kind)(scan_id, reason, **signed)
        if order.target == "bmo":
            return corrections.place_bmo(scan_id, order.points, reason, **signed)
        return corrections.pin_surface(scan_id, order.target, order.points, reason, **signed)

    def _case(self, scan_id: str) -> Case:
        case = self.corrections.case(scan_id)
        if "ingest" not in case.records:
            raise UsageError(f"The scan {scan_id!r} is {case.row['status']}, and has no image. See the `scans` table.")
        return case

    def _load(self, case: Case, stage: str) -> "xr.Dataset":
        record = case.records[stage]
        with self._loading:
            if record.key not in self._loaded:
                self._loaded[record.key] = self.corrections.store.results.load(record).load()
            self._loaded.move_to_end(record.key)
            while len(self._loaded) > _RESULTS_KEPT:
                self._loaded.popitem(last=False)
            return self._loaded[record.key]

    def _masked(self, row: dict[str, Any]) -> dict[str, Any]:
        shown = {name: None if name in self._hidden else row.get(name) for name in _SHOWN}
        if "visit" in self._hidden:  # The page tells repeats by their visit, so each eye's visit gets a code.
            labels = repr([self._salt, *map(row.get, ("subject", "eye", "visit"))])
            shown["visit"] = hashlib.sha256(labels.encode()).hexdigest()[:6]
        return shown

    def _standing(self, case: Case) -> dict[str, Any]:
        def reason(record: dict[str, Any]) -> str | None:
            is_own = record["made_by"] == self.reviewer
            return record["reason"] and (record["reason"] if is_own else self._clean(record["reason"]))

        return {
            "row": self._masked(case.row),
            "is_simulated": case.row.get("device") == "simulated",
            "seen": case.seen,
            "anchors": case.anchors,
            "history": [record | {"reason": reason(record)} for record in case.history],
            "siblings": [self._masked(row) for row in case.siblings if row.get("qc")],
        }
