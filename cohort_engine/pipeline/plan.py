"""From the registry to each scan's chain of steps. Planning reads records, never pixels."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from cohort_engine.engine.ledger import Ledger
from cohort_engine.engine.steps import Step, Stored
from cohort_engine.pipeline.corrections.state import Review, by_scan, find_strays
from cohort_engine.pipeline.registry import LABELS, MODEL_STAGES, Entry, Registry
from cohort_engine.pipeline.stages import atlas, bmo, custom, fshape, ingest, measure, report, segment, shapes, template
from cohort_engine.pipeline.visits import preference
from cohort_engine.readers import cirrus
from cohort_engine.readers.sheet import type_column
from cohort_engine.schema import inputs
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.errors import StoreError
from cohort_engine.store import Record

SCAN_STAGES = ("ingest", "segment", "bmo", "measure")
STAGES = (*SCAN_STAGES, *MODEL_STAGES, "report")
# Each after those that it needs.
ALL_STAGES = (
    *(ingest.STAGE, segment.STAGE, bmo.STAGE, measure.STAGE, shapes.MODEL_STAGE, shapes.STAGE),
    *(fshape.STAGE, template.STAGE, atlas.STAGE, report.STAGE),
)
_OUTLINE = ("qc", "review_verdict", "chosen_at", "circle_diameter_mm", "magnification", "bm_landmarks")


@dataclass(slots=True)
class PlannedScan:
    scan_id: str
    entry: Entry
    facts: dict[str, Any]  # The manifest's fields, completed by what the file says.
    covariates: dict[str, Any] = field(default_factory=dict)
    steps: dict[str, Step] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    skipped: str | None = None
    partner: str | None = None
    same_pixels_as: str | None = None
    review: Review | None = None  # If it has any corrections.
    pixel_digest: str | None = None
    outline: dict[str, Any] = field(default_factory=dict)  # What planning needs of `measured`; empty until then.

    @property
    def labels(self) -> tuple[Any, ...]:
        return tuple(self.facts.get(name) for name in LABELS)


class Plan:
    def __init__(self, registry: Registry, ledger: Ledger) -> None:
        self.registry, self.ledger, self.settings = registry, ledger, registry.settings
        self._revision = ledger.revision
        self._corrections = by_scan(registry.corrections)
        self.scans = {scan_id: self._plan_scan(scan_id, entry) for scan_id, entry in registry.scans.items()}
        self.models = {name: self._pinned_model(name, pin.key) for name, pin in registry.models.items()}
        self._find_duplicates()
        self._heed_strays()
        self._pair_rasters()
        for scan in self.scans.values():
            if "measure" in scan.steps:
                self._plan_after_measure(scan)

    def is_of(self, registry: Registry, ledger: Ledger) -> bool:
        return self.registry is registry and self.ledger is ledger and self._revision == ledger.revision

    @property
    def model_steps(self) -> list[Stored]:
        return [Stored(model.stage, model.key) for model in self.models.values()]

    @property
    def custom_keys(self) -> set[str]:
        """Of the steps of users' functions, which only `Cohort.map` can run."""
        scans = self.scans.values() if self.registry.custom else ()
        return {step.key for scan in scans for step in scan.steps.values() if step.stage is custom.STAGE}

    def values(self, scan: PlannedScan, stage: str) -> dict[str, Any] | None:
        record = self.ledger.record(scan.steps[stage]) if stage in scan.steps else None
        return record.values if record and not record.failure else None

    def measured(self, scan: PlannedScan) -> dict[str, Any]:
        """The values of `measure`, under the reviewer's verdict."""
        values = self.values(scan, "measure") or {}
        return scan.review.judge(values, scan.steps["bmo"].key) if values and scan.review else values

    def state(self, scan: PlannedScan) -> tuple[str, str | None]:
        """The `status` and `reason` of the `scans` table."""
        if scan.skipped:
            return "skipped", scan.skipped
        if not scan.steps:
            problem = scan.entry.source.problem
            return ("failed", problem) if problem else ("pending", "waiting for ingest")
        for stage in SCAN_STAGES:
            if not self.ledger.is_done(scan.steps[stage]):
                failure = self.ledger.failure(scan.steps[stage])
                return ("failed", failure) if failure else ("pending", f"waiting for {stage}")
        return "done", " ".join(scan.conflicts) or None

    def units(self, stages: tuple[str, ...]) -> list[list[list[Step]]]:
        """Each scan's steps in these stages. A cube follows its raster in one unit."""
        together: dict[str, list[PlannedScan]] = defaultdict(list)
        for scan in self.scans.values():
            is_paired_cube = scan.partner and scan.facts["pattern"] == "cube"
            together[str(scan.partner) if is_paired_cube else scan.scan_id].append(scan)
        units = (sorted(unit, key=lambda scan: scan.facts.get("pattern") == "cube") for unit in together.values())
        return [[[scan.steps[stage] for stage in stages if stage in scan.steps] for scan in unit] for unit in units]

    def row(self, scan: PlannedScan, *, in_outline: bool = False) -> dict[str, Any]:
        """What is known of a scan, by column. An outline is enough to choose among scans."""
        status, reason = self.state(scan)
        row = scan.facts | {"scan_id": scan.scan_id, "status": status, "reason": reason, "covariates": scan.covariates}
        links = {"paired_scan_id": scan.partner, "same_pixels_as": scan.same_pixels_as}
        measured = scan.outline if in_outline else self.measured(scan)
        return row | links | {"qc_automatic": measured.get("qc")} | measured

    def fshape_step(self, scan: PlannedScan, settings: AtlasSettings) -> Step:
        return fshape.step(scan.steps["bmo"], settings, scan.outline.get("magnification"))

    def usable_scans(self) -> list[PlannedScan]:
        return [scan for scan in self.scans.values() if scan.outline.get("qc", "fail") != "fail"]

    def usable_cubes(self) -> list[PlannedScan]:
        return list(filter(self._is_usable_cube, self.usable_scans()))

    def _is_usable_cube(self, scan: PlannedScan) -> bool:
        """Corrected and uncorrected eyes are never mixed."""
        has_scale = not self.settings.measure.correct_magnification or scan.outline["magnification"]
        return scan.facts["pattern"] == "cube" and bool(has_scale)

    def _plan_scan(self, scan_id: str, entry: Entry) -> PlannedScan:
        stated = {name: value for name, value in entry.fields.items() if value is not None and name in inputs.MANIFEST}
        if "days" in stated:
            stated.setdefault("visit", f"day {stated['days']:g}")
        eye = stated.get("eye_override") or stated.get("eye")
        scan = PlannedScan(scan_id, entry, stated | {"eye": eye})
        if stated.get("use") == "no":
            scan.skipped = "`use` is no"
        elif "skip_reason" in stated:
            scan.skipped = stated["skip_reason"]
        elif entry.source.digest:
            scan.steps["ingest"] = ingest.step(entry.path, entry.source.digest, stated)
        read = self.values(scan, "ingest") or {}
        scan.pixel_digest = read.get("pixel_digest")
        if corrections := self._corrections.get(scan_id):
            scan.review = Review(corrections, scan.steps.get("ingest"), read)
        if scan.steps:
            anchors = scan.review.anchors if scan.review else None
            scan.steps["segment"] = segment.step(scan.steps["ingest"], self.settings.segment, anchors)
            self._plan_from_bmo(scan)
            scan.facts |= {name: read[name] for name in ("eye", "pattern", *inputs.COLUMNS) if name in read}
            scan.facts.setdefault("device", read.get("device"))
        self._join_covariates(scan)
        return scan

    def _join_covariates(self, scan: PlannedScan) -> None:
        """Neither of two sources that disagree may win."""
        scan.covariates = {name: value for name, value in scan.entry.fields.items() if name not in inputs.MANIFEST}
        disputed = {}
        for name, value in (cell for row in self.registry.clinical_rows(scan.labels) for cell in row.items()):
            other = scan.covariates.get(name)
            if value and other and len(set(type_column([value, other]))) > 1:
                disputed[name] = f"{name} is {other!r} in one table and {value!r} in another."
            scan.covariates[name] = other or value
        scan.covariates |= dict.fromkeys(disputed)
        scan.conflicts = list(disputed.values())

    def _plan_from_bmo(self, scan: PlannedScan, raster: Step | None = None) -> None:
        scan.steps["bmo"] = bmo.step(scan.steps["segment"], self.settings.bmo, raster)
        scan.steps["measure"] = measure.step(
            scan.steps["bmo"], self.settings.measure, scan.facts.get("axial_length_mm")
        )

    def _outline(self, scan: PlannedScan) -> PlannedScan:
        if not scan.outline and (measured := self.measured(scan)):
            scan.outline = {name: measured.get(name) for name in _OUTLINE}
        return scan

    def _plan_after_measure(self, scan: PlannedScan) -> None:
        measured = scan.steps["measure"]
        scan.steps["report"] = report.step({**measured.inputs, "measure": measured})
        self._outline(scan)
        if scan.outline.get("qc", "fail") == "fail":
            return
        if (model := self.models.get("shapes")) and shapes.has_landmarks(scan.outline):
            scan.steps["shapes"] = shapes.step(measured, Stored(model.stage, model.key))
        if (model := self.models.get("atlas")) and self._is_usable_cube(scan):
            scan.steps["fshape"] = self.fshape_step(scan, template.settings_of(model))
            scan.steps["atlas"] = atlas.step(scan.steps["fshape"], model)
        for name, recipe in self.registry.custom.items():
            scan.steps[f"map {name}"] = custom.step(measured, recipe, None)

    def _pinned_model(self, name: str, key: str) -> Record:
        if model := self.ledger.record(Stored(MODEL_STAGES[name], key)):
            return model
        raise StoreError(f"The store has lost the record of its {name} model, {key}. Run `verify` and then `run`.")

    def _find_duplicates(self) -> None:
        read = [scan for scan in self.scans.values() if scan.pixel_digest]
        by_name = {(scan.entry.file_name, scan.labels): scan for scan in read}
        by_pixels: dict[str | None, dict[tuple, PlannedScan]] = defaultdict(dict)
        for scan in sorted(read, key=lambda scan: scan.facts.get("use") != "yes"):
            twin = by_name.get((cirrus.preferred_twin(scan.entry.file_name) or "", scan.labels))
            original = twin or by_pixels[scan.pixel_digest].setdefault(scan.labels, scan)
            if original is not scan:
                scan.skipped, scan.steps = (f"a duplicate of {original.scan_id}", {"ingest": scan.steps["ingest"]})
                scan.same_pixels_as = None if twin else original.scan_id
        for first, *others in (alike.values() for alike in by_pixels.values()):
            for scan in others:
                scan.same_pixels_as, first.same_pixels_as = first.scan_id, others[0].scan_id

    def _heed_strays(self) -> None:
        """Pixels in which a reviewer found a fault do not pass by coming back under another id."""
        scans = self.scans.values()
        strays = find_strays((one.review, None if one.skipped else one.pixel_digest) for one in scans if one.review)
        for scan in (scan for scan in scans if scan.pixel_digest in strays and not scan.skipped):
            own, read = self._corrections.get(scan.scan_id, ()), self.values(scan, "ingest")
            scan.review = Review(own, scan.steps["ingest"], read, strays[scan.pixel_digest])

    def _pair_rasters(self) -> None:
        """A raster's verdict is known only after a first pass, so a cube's partner can change in the second."""
        by_pair: dict[tuple, list[PlannedScan]] = defaultdict(list)
        for scan in self.scans.values():
            if "measure" in scan.steps and scan.facts.get("pattern") in ("cube", "raster"):
                by_pair[scan.facts.get("pair_id"), *scan.labels[:2]].append(scan)
        for (pair_id, *_), scans in by_pair.items():
            rasters = [scan for scan in scans if scan.facts["pattern"] == "raster"]
            rows = [self.row(self._outline(scan), in_outline=True) for scan in rasters]
            rows = [row for row in rows if row["status"] != "failed" and row.get("qc") != "fail"]
            rows.sort(key=preference)
            # An id that is used again at each visit must not reach across visits.
            any_visit = pair_id is not None and len(scans) == 2
            for cube in (scan for scan in scans if scan.facts["pattern"] == "cube"):
                if row := next((row for row in rows if any_visit or row.get("visit") == cube.labels[2]), None):
                    raster = self.scans[row["scan_id"]]
                    cube.partner, raster.partner = raster.scan_id, raster.partner or cube.scan_id
                    self._plan_from_bmo(cube, raster.steps["segment"])
