"""The fvarifold distance (equation 9), which compares fshapes without any correspondence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import pairs
from cohort_engine.device import to_device, xp
from cohort_engine.fshape.mesh import Corners, Subdivision, cross
from cohort_engine.fshape.shape import FShape, face_normals

_LONGEST_EDGE = 1.4  # In σ_g. Beyond it the distance feels single faces, and pulls them onto the other mesh's.
_MOST_CUT_FACES = 20_000


class Metric(NamedTuple):
    """An infinite `sigma_f` leaves the signal out."""

    sigma_g: float
    sigma_f: float
    normal_kernel: str = "binet"
    sigma_normal: float = 1.0
    dtype: type = np.float32
    patch_area: float = 0.0  # Faces are merged into patches of up to about this.
    cuts_faces: bool = False  # Those too large for `sigma_g`.

    def sums(self, diracs: NDArray, others: NDArray) -> NDArray:
        """`(eye, field, patch)`, as `pairs.varifold_sums` lists them."""
        sums = pairs.varifold_sums(diracs, others, self.normal_kernel, self.sigma_normal)
        return sums.swapaxes(1, 2).astype(np.float64, order="C")


@dataclass(frozen=True, eq=False)
class Patches:
    """A mesh's faces, listed so that neighbours are together, and merged into patches of equally many.

    Merging is an approximation for scales much wider than a patch. With one face in each it is exact.
    """

    corners: Corners
    shares: NDArray  # (member, patch): each corner's weight in its patch's centre.
    senses: NDArray  # (member, patch): what turns a face's doubled normal into its part of the patch's.
    stretch: NDArray  # Scales (x, y, z, signal) so that their kernel is 2**-distance².
    metric: Metric
    subdivision: Subdivision | None

    @classmethod
    def of(cls, shape: FShape, metric: Metric) -> "Patches":
        cuts = _count_cuts(shape, metric.sigma_g) if metric.cuts_faces else 1
        subdivision = Subdivision.of(shape, cuts) if cuts > 1 else None
        shape, area = (subdivision.shape, 0.0) if subdivision else (shape, metric.patch_area)
        normals = face_normals(shape.vertices, shape.neighbourly_faces)
        areas = np.linalg.norm(normals, axis=1) + 1e-300
        size = 2 ** int(np.log2(np.clip(area / areas.mean(), 1, len(areas))))
        slots = np.arange(len(areas) + -len(areas) % size).reshape(-1, size).T
        face, is_real = np.minimum(slots, len(areas) - 1), slots < len(areas)
        shares = is_real * areas[face] / (3 * (is_real * areas[face]).sum(axis=0))
        # Faces wound in opposite senses must not cancel.
        senses = is_real * np.where((normals[face] * normals[face[0]]).sum(axis=-1) < 0, -0.5, 0.5)
        stretch = np.sqrt(pairs.LOG2_E) / np.array([metric.sigma_g] * 3 + [metric.sigma_f])[:, None]
        corners = Corners(shape.neighbourly_faces[face.ravel()].T, len(shape.vertices))
        return cls(corners, to_device(shares.copy()), to_device(senses.copy()), to_device(stretch), metric, subdivision)

    def diracs(self, vertices: NDArray, signal: NDArray) -> "Diracs":
        """Of `(eye, vertex, 3)` and `(eye, vertex)`."""
        values = np.concatenate([vertices.swapaxes(1, 2), signal[:, None]], axis=1)
        corners = self.corners.gather(self.subdivision.interpolate(values) if self.subdivision else values)
        edges = corners[:, :3, 1] - corners[:, :3, 0], corners[:, :3, 2] - corners[:, :3, 0]
        normal = self._merge(cross(*edges), self.senses)
        area = np.sqrt((normal * normal).sum(axis=1, keepdims=True))
        place = self._merge(corners.sum(axis=2), self.shares) * self.stretch
        fields = np.concatenate([place, normal / np.maximum(area, 1e-300), area], axis=1)
        return Diracs(fields, fields.swapaxes(1, 2).astype(self.metric.dtype, order="C"), edges)

    def pull_back(self, diracs: "Diracs", by_place: NDArray, by_normal: NDArray) -> tuple[NDArray, NDArray]:
        """From gradients in the stretched centres and in the normals, to those in the vertices and signal."""
        by_centre, by_face = self._split(by_place * self.stretch, self.shares), self._split(by_normal, self.senses)
        by_second, by_third = cross(diracs.edges[1], by_face), cross(by_face, diracs.edges[0])
        by_corner = np.stack([by_centre] * 3, axis=2)
        by_corner[:, :3, 0] -= by_second + by_third
        by_corner[:, :3, 1] += by_second
        by_corner[:, :3, 2] += by_third
        summed = self.corners.scatter(by_corner)
        summed = self.subdivision.pull_back(summed) if self.subdivision else summed
        return summed[:, :3].swapaxes(1, 2), summed[:, 3]

    @staticmethod
    def _merge(by_face: NDArray, weights: NDArray) -> NDArray:
        return (by_face.reshape(*by_face.shape[:2], *weights.shape) * weights).sum(axis=2)

    @staticmethod
    def _split(by_patch: NDArray, weights: NDArray) -> NDArray:
        return (by_patch[:, :, None] * weights).reshape(*by_patch.shape[:2], -1)


def _count_cuts(shape: FShape, sigma_g: float) -> int:
    corners = shape.vertices[shape.faces.T]
    longest = np.linalg.norm(corners - np.roll(corners, 1, axis=0), axis=2).max(axis=0)
    wanted = np.ceil(np.quantile(longest, 0.9) / (_LONGEST_EDGE * sigma_g))
    return int(min(wanted, np.sqrt(_MOST_CUT_FACES / len(longest))))


class Diracs(NamedTuple):
    fields: NDArray  # (eye, 8, patch): stretched centre and signal, unit normal, and area.
    rows: NDArray  # The same as the kernels take them: (eye, patch, 8).
    edges: tuple[NDArray, NDArray]  # From each face's first corner.


class Targets(NamedTuple):
    """Observed fshapes, ready to be compared with many others. Shorter ones end in patches of no area."""

    rows: NDArray
    origins: NDArray  # (eye, 1, 3): float32 is finest near the origin.
    norms2: NDArray

    @classmethod
    def of(cls, shapes: Sequence[FShape], metric: Metric) -> "Targets":
        origins = np.array([shape.vertices.mean(axis=0, keepdims=True) for shape in shapes])
        each, norms2 = [], []
        for shape, origin in zip(shapes, origins, strict=True):
            arrays = to_device((shape.vertices - origin)[None]), to_device(shape.signal[None])
            diracs = Patches.of(shape, metric).diracs(*arrays)
            each.append(diracs.rows[0])
            norms2.append((diracs.fields[:, 7] * metric.sums(diracs.rows, diracs.rows)[:, 7]).sum(axis=1))
        rows = xp(each[0]).zeros((len(each), max(map(len, each)), 8), metric.dtype)
        for eye, own in enumerate(each):
            rows[eye, : len(own)] = own
        return cls(rows, to_device(origins), np.concatenate(norms2))

    def pick(self, eyes: NDArray) -> "Targets":
        return Targets(*(array.take(eyes, axis=0) for array in self))

    def distance2(self, patches: Patches, vertices: NDArray, signal: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each eye's squared distance to a mesh, and its gradients in that mesh's vertices and signal."""
        diracs = patches.diracs(vertices - self.origins, signal)
        own, across = patches.metric.sums(diracs.rows, diracs.rows), patches.metric.sums(diracs.rows, self.rows)
        unit, area = diracs.fields[:, 4:7], diracs.fields[:, 7:]
        distance2 = (area[:, 0] * (own[:, 7] - 2 * across[:, 7])).sum(axis=1) + self.norms2

        sums = 2 * (own - across)
        by_normal = sums[:, 4:7] + (sums[:, 7:] - (sums[:, 4:7] * unit).sum(axis=1, keepdims=True)) * unit
        return distance2, *patches.pull_back(diracs, sums[:, :4] * (area * (-2 / pairs.LOG2_E)), by_normal)
