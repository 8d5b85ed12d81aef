"""What a scan's corrections add up to, for the image that the scan has now."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC
from typing import Any

from cohort_engine.engine.steps import Step
from cohort_engine.schema.corrections import Correction, Frame, Point
from cohort_engine.schema.disc import MEASURES

Row = dict[str, Any]

IN_FORCE, REPLACED, UNDONE, NOT_APPLIED = "in force", "replaced", "undone", "not applied"
_REJECTED = "rejected by a reviewer"
_OUTDATED = "the surfaces have been recomputed since"
_LAPSED = "an earlier rejection or correction no longer applies"


def by_scan(corrections: Iterable[Correction]) -> dict[str, list[Correction]]:
    """Oldest first, so that the order in which files were imported does not matter."""
    found = defaultdict(list)
    for correction in sorted(corrections, key=lambda correction: (correction.at, correction.id)):
        found[correction.scan_id].append(correction)
    return dict(found)


def frame_of(ingest: Step, read: Mapping[str, Any]) -> Frame:
    """A `geometry` file can put B-scans and A-scans in any order, and a circle starts on its eye's temporal side."""
    causes = [
        read["file_format"],
        ingest.parameters["source_digest"] if "geometry" in ingest.parameters["fields"] else None,
        read["eye"] if read["pattern"] == "circle" else None,
    ]
    return Frame(
        pixel_digest=read["pixel_digest"],
        arrangement=hashlib.sha256(json.dumps(causes).encode()).hexdigest()[:16],
        bscans_reversed=bool(read.get("bscans_reversed")),
    )


class Review:
    """`read` holds the values of the scan's `ingest` step, if it has run. For `strays`, see `find_strays`."""

    def __init__(
        self,
        corrections: Sequence[Correction],
        ingest: Step | None,
        read: Mapping[str, Any] | None,
        strays: Sequence[Correction] = (),
    ) -> None:
        self.corrections = corrections
        self._frame = frame_of(ingest, read) if ingest and read else None
        self._is_transposed = bool(read and read.get("bscans_transposed"))
        self._undone = {correction.undoes for correction in corrections}
        standing = [each for each in corrections if each.kind != "undo" and each.id not in self._undone]
        applied = [correction for correction in standing if not self._why_not_applied(correction)]
        self.verdict = next((each for each in reversed(applied) if each.kind in ("accept", "reject")), None)
        self.choice = next((each for each in reversed(applied) if each.kind == "choose"), None)

        # Later points replace those of the same surface in the same B-scan.
        owners = {(each.surface or "bmo", point[0]): each for each in applied for point in self._placed(each)}
        self.anchors: dict[str, list[Point]] = {}
        for (name, bscan), owner in sorted(owners.items()):
            self.anchors.setdefault(name, []).extend(sorted({p for p in self._placed(owner) if p[0] == bscan}))
        self._in_force = {each.id for each in (self.verdict, self.choice, *owners.values()) if each}

        # A fault that a reviewer once found may be back, until someone has looked at the image as it is now.
        looked = self.verdict.at if self.verdict and self._is_arranged_alike(self.verdict) else None
        self.faults = [each for each in standing if each.kind == "reject" or each.points]
        lapsed = [*filter(self._why_not_applied, self.faults), *strays]
        self.has_lapsed = any(looked is None or looked < each.at for each in lapsed)

    def judge(self, measured: Mapping[str, Any], seen: str) -> Row:
        """The values of `measure` under the reviewer's verdict. `seen` is the key of the scan's `bmo` step."""
        row = {**measured, "qc_automatic": measured["qc"], "corrected": " ".join(self.anchors) or None}
        if verdict := self.verdict:
            row |= {
                "review_verdict": f"{verdict.kind}ed",
                "review_outdated": verdict.seen != seen,
                "review_reason": verdict.reason,
                "reviewed_by": verdict.by,
                "reviewed_at": _when(verdict),
            }
        if verdict and verdict.kind == "reject":
            withheld = dict.fromkeys([*MEASURES, "bm_landmarks"]) | {"null_reasons": f"the scan was {_REJECTED}"}
            return row | withheld | _overruled(measured, "fail", _REJECTED)
        if measured["qc"] == "fail":
            return row
        row["chosen_at"] = self.choice and self.choice.at.timestamp()
        if self.has_lapsed:
            return row | _overruled(measured, "review", _LAPSED)
        return row | {"qc": "pass"} if verdict else row

    def rows(self, scan: Mapping[str, Any], is_outchosen: bool) -> list[Row]:
        """Of the `corrections` table. `scan` is the scan's own row."""
        return [_row(each) | self._state(each, scan, is_outchosen) for each in self.corrections]

    def _state(self, correction: Correction, scan: Mapping[str, Any], is_outchosen: bool) -> Row:
        def state(name: str, note: str | None = None) -> Row:
            return {"state": name, "note": note}

        if correction.kind == "undo":
            return state(IN_FORCE)
        if correction.id in self._undone:
            return state(UNDONE)
        if scan["status"] == "skipped" or self._frame is None:
            return state(NOT_APPLIED, f"the scan's status is {scan['status']}")
        if why_not := self._why_not_applied(correction):
            return state(NOT_APPLIED, why_not)
        if correction.id not in self._in_force or (correction is self.choice and is_outchosen):
            return state(REPLACED)
        if scan["status"] == "failed":
            return state(NOT_APPLIED, "the scan could not be processed; see `scans`")
        if correction.kind in ("accept", "choose") and scan.get("qc") == "fail":
            return state(NOT_APPLIED, "the scan has no measures")
        if correction is self.verdict and scan.get("review_outdated", True):
            return state(IN_FORCE, _OUTDATED)
        if correction.points and correction.frame != self._frame:
            return state(IN_FORCE, "the B-scans' order has been reversed since, and the points kept to their pixels")
        return state(IN_FORCE)

    def _is_arranged_alike(self, correction: Correction) -> bool:
        return self._frame is not None and correction.frame.arrangement == self._frame.arrangement

    def _why_not_applied(self, correction: Correction) -> str | None:
        if self._frame is None or correction.frame.pixel_digest != self._frame.pixel_digest:
            return "the scan has other pixels now: a new file, or another `axes`, `intensity` or `series`"
        if correction.points and not self._is_arranged_alike(correction):
            return "the image may be arranged differently now: another `geometry` or format, or a circle's `eye`"
        return None

    def _placed(self, correction: Correction) -> Sequence[Point]:
        """Its points in the image as it is stored now."""
        if correction.frame == self._frame or correction.shape is None:
            return correction.points
        n_bscans, _, n_ascans = correction.shape
        if self._is_transposed:  # The file's B-scans are stored as columns.
            return [(bscan, n_ascans - 1 - ascan, row) for bscan, ascan, row in correction.points]
        return [(n_bscans - 1 - bscan, ascan, row) for bscan, ascan, row in correction.points]


def find_strays(scans: Iterable[tuple[Review, str | None]]) -> dict[str | None, list[Correction]]:
    """Rejections and points whose scan no longer stands for their pixels, by those pixels: another scan may now.

    Each review comes with its scan's pixel digest, or None if the scan is skipped.
    """
    strays: dict[str | None, list[Correction]] = defaultdict(list)
    for review, pixel_digest in scans:
        for each in review.faults:
            if each.frame.pixel_digest != pixel_digest:
                strays[each.frame.pixel_digest].append(each)
    return strays


def correction_rows(scans: Iterable[tuple[Review, Row]]) -> list[Row]:
    """The `corrections` table, from each corrected scan's review and row."""

    def repeats(row: Row) -> tuple:
        return tuple(map(row.get, ("subject", "eye", "visit", "pattern")))

    scans = list(scans)
    last_choice: dict[tuple, float] = defaultdict(float)
    for _, row in scans:
        last_choice[repeats(row)] = max(last_choice[repeats(row)], row.get("chosen_at") or 0)
    found = [
        (correction.at, own)
        for review, row in scans
        for correction, own in zip(
            review.corrections,
            review.rows(row, 0 < (row.get("chosen_at") or 0) < last_choice[repeats(row)]),
            strict=True,
        )
    ]
    return [row for _, row in sorted(found, key=lambda pair: pair[0])]


def count_corrections(scans: Iterable[tuple[Review, Row]]) -> dict[str, int]:
    rows = (row for row in correction_rows(scans) if row["kind"] != "undo" and row["state"] in (IN_FORCE, NOT_APPLIED))
    return dict(Counter(f"{IN_FORCE} but outdated" if row["note"] == _OUTDATED else row["state"] for row in rows))


def _overruled(measured: Mapping[str, Any], qc: str, why: str) -> Row:
    return {"qc": qc, "qc_reasons": "; ".join(filter(None, [why, measured["qc_reasons"]]))}


def _when(correction: Correction) -> str:
    return correction.at.astimezone(UTC).isoformat(timespec="seconds")


def _row(correction: Correction) -> Row:
    return {
        "correction_id": correction.id,
        "scan_id": correction.scan_id,
        "kind": correction.kind,
        "made_by": correction.by,
        "made_at": _when(correction),
        "reason": correction.reason,
        "surface": correction.surface,
        "points": json.dumps(correction.points) if correction.points else None,
        "undoes": correction.undoes,
        "pixel_digest": correction.frame.pixel_digest,
    }
