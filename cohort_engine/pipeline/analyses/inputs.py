"""The numbers that an analysis works on: columns, sector means or atlas arrays, read in blocks on the cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cohort_engine.engine.driver import task_key
from cohort_engine.pipeline.analyses.study import Study
from cohort_engine.report.methods import atlas_settings, thickness_of
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.disc import LEE_RINGS_MM, LEE_SECTORS
from cohort_engine.schema.errors import CohortError, UsageError
from cohort_engine.schema.layers import SURFACES
from cohort_engine.stats.discriminant import Factored, Gram
from cohort_engine.stats.surfaces import Metrics, masked
from cohort_engine.store import Record, Results

if TYPE_CHECKING:
    from cohort_engine.fshape import FShape

SECTOR_COLUMNS = tuple(f"rnfl_{ring}_{sector}_um" for ring in LEE_RINGS_MM for sector in LEE_SECTORS)
_SPACES = {"both": ("residuals", "momenta"), "residuals": ("residuals",), "momenta": ("momenta",)}
_SCANS_IN_A_BLOCK = 256
_MOST_GRAM_ROWS = 20_000

Block = dict[str, NDArray]


@dataclass
class Inputs:
    """`on` is `columns`, `sectors`, or a key of `_SPACES`. Call `select`, exclude any more rows, then `load`."""

    study: Study
    on: str
    columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.on == "sectors":
            self.columns = SECTOR_COLUMNS

    def select(self, **options: Any) -> None:
        if self.is_on_atlas:
            _ = self.model
        self.study.select(self.columns, on_atlas=self.is_on_atlas, **options)

    @property
    def is_on_atlas(self) -> bool:
        return self.on in _SPACES

    @property
    def spaces(self) -> tuple[str, ...]:
        """Each is scaled by itself in a classifier."""
        return _SPACES.get(self.on) or (("sectors",) if self.on == "sectors" else tuple(self.columns))

    @cached_property
    def model(self) -> Record:
        if not (models := self.study.reader.records(["template"])):
            raise UsageError("This store has no atlas; `cohort-engine status` says why. Name --columns instead.")
        return models[0][1]

    @cached_property
    def template(self) -> "FShape":
        from cohort_engine.fshape import FShape

        arrays = self.study.reader.store.results.load(self.model)
        return FShape(arrays["vertices"], arrays["faces"], arrays["signal"])

    def load(self, *, complete: bool) -> None:
        """Sets `values`: `(row, coordinate)` by space, with NaN where masked. `complete` excludes rows with gaps."""
        study = self.study
        if not self.is_on_atlas:
            if complete:
                study.require(self.columns)
            study.require_any(self.columns)
            parts = np.split(study.rows[[*self.columns]].to_numpy(float), len(self.spaces), axis=1)
            self.values = dict(zip(self.spaces, parts, strict=True))
            return
        settings, results = self.model.provenance["parameters"]["atlas"], study.reader.store.results
        by_scan = dict(study.reader.atlas_records())
        records = [by_scan[scan_id] for scan_id in study.rows["scan_id"]]
        self._on_cluster = study.was_given_cluster or len(records) > _SCANS_IN_A_BLOCK
        if self._on_cluster:
            study.workers.check(study.reader.store.unseen)
        read = partial(_read_matches, results, self.spaces)
        starts = range(0, len(records), _SCANS_IN_A_BLOCK)
        self._blocks = [self._submit(partial(read, records[start : start + _SCANS_IN_A_BLOCK])) for start in starts]
        blocks = list(map(self._result, self._blocks))
        controls = np.unique(np.concatenate([block.get("controls", []) for block in blocks])).astype(int)
        self.metrics = Metrics(self.template, tuple(settings["deformation_scales_mm"]), controls)
        self.values = {space: np.vstack([_part(block, space, controls) for block in blocks]) for space in self.spaces}

    @property
    def _thickness_name(self) -> str:
        settings = AtlasSettings(**self.model.provenance["parameters"]["atlas"])
        bounds = sorted([settings.surface, settings.thickness_to], key=SURFACES.index)
        return "rnfl_thickness_um" if bounds == ["ilm", "rnfl_bottom"] else "{}_to_{}_um".format(*bounds)

    @property
    def thickness_words(self) -> str:
        return thickness_of(atlas_settings(self.model.provenance))

    def measured(self) -> tuple[NDArray, pd.DataFrame]:
        """`(row, measure)` in users' units, and the `measure` and `vertex` that name each."""
        if self.is_on_atlas:
            thickness = 1000 * (self.template.signal + self.values["residuals"])
            return thickness, pd.DataFrame({"measure": self._thickness_name, "vertex": np.arange(thickness.shape[1])})
        return np.hstack(list(self.values.values())), pd.DataFrame({"measure": self.columns})

    def gram(self, space: str) -> Gram:
        if not self.is_on_atlas:
            return Factored(self.values[space])
        if (size := len(self.values[space])) > _MOST_GRAM_ROWS:
            raise UsageError(f"{size:,} rows are more than the limit of {_MOST_GRAM_ROWS:,}. Filter to one visit.")
        gram = np.empty((size, size))
        places = [slice(start, start + _SCANS_IN_A_BLOCK) for start in range(0, size, _SCANS_IN_A_BLOCK)]
        tiles = [
            (rows, columns, self._submit(partial(_tile, self.metrics, space), first, second))
            for (rows, first), (columns, second) in combinations_with_replacement(
                zip(places, self._blocks, strict=True), 2
            )
        ]
        for rows, columns, tile in tiles:
            gram[rows, columns] = self._result(tile)
            gram[columns, rows] = gram[rows, columns].T
        return gram

    def axes(self, space: str, duals: NDArray) -> NDArray:
        """Sums of rows, as they act on an eye: `(axis, coordinate)`, or for momenta the field `(axis, vertex, 3)`."""
        summed = duals @ masked(self.values[space])
        return self.metrics.velocities(summed) if space == "momenta" and self.is_on_atlas else summed

    def project(self, space: str, axes: NDArray) -> NDArray:
        """Inner products with `axes`, `(row, axis)`."""
        if self.is_on_atlas:
            axes = axes[:, self.metrics.controls] if space == "momenta" else axes * self.metrics.areas
        return masked(self.values[space]) @ axes.reshape(len(axes), -1).T

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """One block is done sooner than a local cluster can start."""
        if not self._on_cluster:
            return function(*arguments)
        return self.study.workers.client.submit(function, *arguments, key=task_key("block"))

    def _result(self, submitted: Any) -> Any:
        if not self._on_cluster:
            return submitted
        from distributed import KilledWorker

        try:
            return submitted.result()
        except KilledWorker:
            raise CohortError("A worker died, perhaps for lack of memory. Nothing was stored; run again.") from None


def _read_matches(results: Results, spaces: Sequence[str], records: Sequence[Record]) -> Block:
    matches, block = list(map(results.load, records)), {}
    if "residuals" in spaces:
        block["residuals"] = np.stack([np.where(one["covered"], one["residuals"], np.nan) for one in matches])
    if "momenta" in spaces:
        momenta = np.stack([one["momenta"].to_numpy() for one in matches])
        block["controls"] = np.flatnonzero(momenta.any(axis=(0, 2)))
        block["momenta"] = momenta[:, block["controls"]]
    return block


def _part(block: Block, space: str, controls: NDArray) -> NDArray:
    if space != "momenta":
        return block[space]
    momenta = np.zeros((len(block[space]), len(controls), 3))
    momenta[:, np.searchsorted(controls, block["controls"])] = block[space]
    return momenta.reshape(len(momenta), -1)


def _tile(metrics: Metrics, space: str, first: Block, second: Block) -> NDArray:
    return metrics.inner_products(space, *(_part(block, space, metrics.controls) for block in (first, second)))
