"""A reviewer's corrections: the record that is kept, and the columns that show it."""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from cohort_engine.schema.kinds import Column, Table
from cohort_engine.schema.layers import MOST_ANCHORS, SURFACES

Kind = Literal["accept", "reject", "choose", "bmo", "surface", "undo"]
Point = tuple[int, float, float]  # B-scan, A-scan and row. The centre of the first pixel is (0, 0, 0).

_Token = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{8,64}$")]


class Frame(BaseModel):
    """Which pixels a correction was made on, and how they were arranged in the store."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pixel_digest: _Token
    arrangement: _Token  # Of all that decides the stored order, but for `bscan_order`.
    bscans_reversed: bool


class Correction(BaseModel):
    """It is never changed or removed. An `undo` is one more record."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    id: _Token
    scan_id: str
    kind: Kind
    by: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    at: AwareDatetime
    reason: Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)] | None = None
    frame: Frame
    seen: _Token | None = None  # The key of the surfaces and BMO that the reviewer had before them.
    surface: str | None = None
    points: tuple[Point, ...] = Field(default=(), max_length=MOST_ANCHORS)
    shape: tuple[int, int, int] | None = None  # Of the image that the points lie in: B-scans, rows, A-scans.
    undoes: _Token | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "reject" and not self.reason:
            raise ValueError("A rejection needs a reason")
        if (self.kind == "undo") != (self.undoes is not None):
            raise ValueError("An undo, and nothing else, names the correction that it undoes")
        if self.surface not in (SURFACES if self.kind == "surface" else (None,)):
            raise ValueError(f"{self.surface!r} is not a surface to pin. Choose from: {', '.join(SURFACES)}")
        if (self.kind in ("bmo", "surface")) != bool(self.points):
            raise ValueError("Give at least one point for the BMO or a surface, and none for anything else")
        n_bscans, n_rows, n_ascans = self.shape or (0, 0, 0)
        for bscan, ascan, row in self.points:
            if not (0 <= bscan < n_bscans and -0.5 <= ascan <= n_ascans - 0.5 and -0.5 <= row <= n_rows - 0.5):
                raise ValueError(
                    f"The point ({bscan}, {ascan:g}, {row:g}) lies outside the image. Give (bscan, ascan, row), "
                    f"counted from 0, in {n_bscans} B-scans of {n_ascans} A-scans and {n_rows} rows"
                )
        return self


VERDICT_COLUMNS = {
    "qc": Column(
        "text",
        "The verdict in force: `pass`, `review` or `fail`. A reviewer's acceptance makes it `pass`, and a rejection "
        "`fail`. Every measure of a `fail` is NULL.",
    ),
    "qc_automatic": Column("text", "The verdict of quality control alone, on the surfaces as they are now."),
    "review_verdict": Column("text", "`accepted` or `rejected`; NULL if no reviewer has said."),
    "review_outdated": Column("boolean", "Whether the surfaces or the BMO have been recomputed since that verdict."),
}

# Of `features`.
COLUMNS = {
    **VERDICT_COLUMNS,
    "qc_reasons": Column("text", "Why the verdict in force, or the automatic one, is not `pass`."),
    "review_reason": Column("text", "The reviewer's reason."),
    "reviewed_by": Column("text", "Who gave the verdict."),
    "reviewed_at": Column("text", "When, in UTC."),
    "corrected": Column("text", "What passes through a reviewer's points, such as `ilm bmo`."),
}

TABLE = Table(
    "Every correction that a reviewer has made, oldest first.",
    {
        "correction_id": Column("text", "The correction."),
        "scan_id": Column("text", "The scan."),
        "kind": Column("text", "`accept`, `reject`, `choose`, `bmo`, `surface` or `undo`."),
        "made_by": Column("text", "Who made it."),
        "made_at": Column("text", "When, in UTC."),
        "reason": Column("text", "Why."),
        "state": Column("text", "`in force`, `replaced` by a later one, `undone`, or `not applied`."),
        "note": Column("text", "Why it is not applied, or what has changed since it was made."),
        "surface": Column("text", "The surface that was pinned."),
        "points": Column("text", "JSON of each `[bscan, ascan, row]`, in the image as it was stored then."),
        "undoes": Column("text", "The correction that an `undo` takes back."),
        "pixel_digest": Column("text", "The image that it was made on."),
    },
)
