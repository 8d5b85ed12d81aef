"""Statistical shape models of Bruch's membrane: Procrustes alignment without scaling, then PCA."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.measure.membrane import LANDMARK_DISTANCES_MM
from cohort_engine.measure.retina import Unmeasurable
from cohort_engine.schema.variables import make_dataset

_MODES_OF_EACH_KIND = 6
_LEAST_LIKENESS = 0.7  # The cosine between a mode and pure bowing.
_LEAST_SPREAD_MM = 2e-4  # For each landmark. Less is rounding, not anatomy.
_PARTS = ("mean", "modes", "sd", "explained")


@dataclass(frozen=True)
class ShapeModel:
    """`kind` is `2d` or `3d`. A shape is `(landmark, coordinate)` in mm, with height as its last coordinate."""

    kind: str
    mean: NDArray
    modes: NDArray  # Orthonormal, by falling variance.
    sd: NDArray
    explained: NDArray

    @classmethod
    def fit(cls, kind: str, shapes: NDArray) -> "ShapeModel":
        """Outline and height are decomposed apart, so that disc size cannot leak into the bowing mode."""
        shapes = np.asarray(shapes, float)
        mean = (shapes - shapes.mean(axis=1, keepdims=True)).mean(axis=0)
        for _ in range(5):
            aligned = _align(shapes, mean)
            mean = aligned.mean(axis=0)
        deviations, is_height = aligned - mean, np.arange(mean.shape[1]) == mean.shape[1] - 1
        spreads, directions = [], []
        for coordinates in (~is_height, is_height):
            _, singular, vectors = np.linalg.svd((deviations * coordinates).reshape(len(shapes), -1), False)
            spreads.append(singular[:_MODES_OF_EACH_KIND] / np.sqrt(len(shapes) - 1))
            directions.append(vectors[:_MODES_OF_EACH_KIND])
        sd, modes = np.concatenate(spreads), np.concatenate(directions)
        keep = np.argsort(-sd, kind="stable")[: (sd > _LEAST_SPREAD_MM * np.sqrt(len(mean))).sum()]
        sd, modes = sd[keep], modes[keep].reshape(-1, *mean.shape)
        # A height mode is positive when it bows away from the vitreous; an outline mode, when it widens.
        signs = np.where(np.tensordot(modes, np.where(is_height, _bowing(kind)[:, None], mean), 2) < 0, -1, 1)
        return cls(kind, mean, modes * signs[:, None, None], sd, sd**2 * (len(shapes) - 1) / (deviations**2).sum())

    @classmethod
    def from_dataset(cls, kind: str, dataset: xr.Dataset) -> "ShapeModel":
        return cls(kind, *(dataset[f"shape_{part}_{kind}"].to_numpy() for part in _PARTS))

    def to_dataset(self) -> xr.Dataset:
        return make_dataset({f"shape_{part}_{self.kind}": getattr(self, part) for part in _PARTS})

    @property
    def bowing_mode(self) -> int | None:
        """The mode that moves the opening in depth against the membrane around it, if there is one."""
        likeness = self.modes[..., -1] @ _bowing(self.kind)
        return int(likeness.argmax()) if likeness.max(initial=0) >= _LEAST_LIKENESS else None

    def coefficients(self, shape: NDArray) -> NDArray:
        """Along each mode, in training standard deviations."""
        return np.tensordot(self.modes, _align(np.asarray(shape, float)[None], self.mean)[0] - self.mean, 2) / self.sd

    def reconstruct(self, coefficients: NDArray) -> NDArray:
        """The aligned shape with these coefficients on the leading modes."""
        count = len(coefficients)
        return self.mean + np.tensordot(coefficients * self.sd[:count], self.modes[:count], 1)

    def bowing(self, shape: NDArray) -> float:
        """Negative where the membrane bows further towards the vitreous than the training mean."""
        if (mode := self.bowing_mode) is None:
            raise Unmeasurable("no mode of the model follows the membrane's bowing")
        return float(self.coefficients(shape)[mode])


def _bowing(kind: str) -> NDArray:
    """The unit change of heights in which the membrane sinks evenly towards its opening."""
    heights = LANDMARK_DISTANCES_MM[kind] - LANDMARK_DISTANCES_MM[kind].mean()
    return heights / np.linalg.norm(heights)


def _align(shapes: NDArray, target: NDArray) -> NDArray:
    """Move and turn each shape onto a centred target. A nearly flat one must not be mirrored in depth."""
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    left, _, right = np.linalg.svd(centred.mT @ target)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[:, None]
    return centred @ left @ right
