"""Grades from features: fuzzy k-NN with forward selection (Wang 2016, 7.3.3), and the forest's score (7.4)."""

from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import validate_data

from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.intervals import nearest_grade
from cohort_engine.stats.subjects import bootstrap_counts, ratio, subject_codes

_ROWS_AT_ONCE = 1000


class _Freezable(BaseEstimator):
    """Whose fitted state is plain arrays, so that saving it needs no pickle."""

    _FITTED: ClassVar[tuple[str, ...]]

    def freeze(self) -> dict[str, NDArray]:
        return {name: np.asarray(getattr(self, name)) for name in ("n_features_in_", *self._FITTED)}

    @classmethod
    def thaw(cls, arrays: dict[str, NDArray]) -> Self:
        model = cls()
        for name in ("n_features_in_", *cls._FITTED):
            setattr(model, name, arrays[name][()])
        return model


class FuzzyKNN(ClassifierMixin, _Freezable):
    """Neighbours vote by inverse squared distance, in standardised features.

    With `select`, features are added while the mean grade difference falls, each subject being left out in turn.
    """

    _FITTED = ("classes_", "selected_", "scale_", "points_", "labels_", "n_neighbors_")

    def __init__(self, n_neighbors: int = 15, select: bool = True) -> None:
        self.n_neighbors, self.select = n_neighbors, select

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        features, grades = validate_data(self, X, y, dtype=np.float64)
        self.classes_, self.labels_ = np.unique(grades, return_inverse=True)
        subjects = subject_codes(groups, len(grades))
        own_rows = int(np.bincount(subjects).max()) if self.select else 0
        self.n_neighbors_ = min(self.n_neighbors, len(grades) - own_rows)
        if self.n_neighbors_ < 1:
            raise UsageError("Fuzzy k-NN needs at least 1 neighbour and 2 subjects.")
        self.scale_ = ratio(1, features.std(axis=0), 0)
        scaled = features * self.scale_

        def difference(columns: list[int]) -> float:
            distance, near = _nearest(scaled[:, columns], scaled[:, columns], self.n_neighbors_ + own_rows)
            others = subjects[near] != subjects[:, None]
            votes = self._vote(distance, near, others & (others.cumsum(axis=1) <= self.n_neighbors_))
            return float(np.abs(self.classes_[votes.argmax(axis=1)] - grades).mean())

        everything = list(range(features.shape[1]))
        chosen, least = [] if self.select else everything, np.inf
        self.feature_importances_ = np.zeros(len(everything))
        while rest := [column for column in everything if column not in chosen]:
            error, column = min((difference([*chosen, column]), column) for column in rest)
            if error >= least:
                break
            self.feature_importances_[column] = (least if chosen else np.abs(grades - np.median(grades)).mean()) - error
            chosen, least = [*chosen, column], error
        self.selected_, self.points_ = np.array(chosen), scaled[:, chosen]
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray:
        scaled = (validate_data(self, X, reset=False) * self.scale_)[:, self.selected_]
        return self._vote(*_nearest(self.points_, scaled, self.n_neighbors_), True)

    def predict(self, X: ArrayLike) -> NDArray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _vote(self, distance: NDArray, near: NDArray, counted: Any) -> NDArray:
        weights = counted / np.maximum(distance, 1e-12) ** 2
        votes = np.einsum("rn,rnc->rc", weights, np.eye(len(self.classes_))[self.labels_[near]])
        return votes / votes.sum(axis=1, keepdims=True)


def _nearest(points: NDArray, queries: NDArray, count: int) -> tuple[NDArray, NDArray]:
    return KDTree(points).query(queries, k=np.arange(1, count + 1))


class SubjectForest(RegressorMixin, _Freezable):
    """A regression forest whose trees draw whole subjects, so that its out-of-bag error is honest.

    That error chooses how many features each split tries, unless `max_features` says.
    """

    _FITTED = ("roots_", "children_", "split_features_", "thresholds_", "values_")

    def __init__(self, n_estimators: int = 1000, max_features: int | None = None, random_state: int = 0) -> None:
        self.n_estimators, self.max_features, self.random_state = n_estimators, max_features, random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        features, grades = validate_data(self, X, y, dtype=np.float32, order="C")
        subjects, grades = subject_codes(groups, len(grades)), grades.astype(float)
        draws = bootstrap_counts(subjects.max() + 1, self.n_estimators, np.random.default_rng(self.random_state))
        counts, n_features = draws[:, subjects].astype(float), features.shape[1]

        def error(tried: int) -> float:
            few = counts[: max(self.n_estimators // 8, 25)]
            self._grow(features, grades, few, tried)
            trees, rows = np.nonzero(few == 0)
            totals = np.bincount(rows, self._descend(features, trees, rows), len(grades))
            return float(np.nansum((ratio(totals, np.bincount(rows, minlength=len(grades))) - grades) ** 2))

        candidates = sorted({min(2, n_features), (n_features + 2) // 2, n_features})
        self.max_features_ = self.max_features or min(candidates, key=error)
        self._grow(features, grades, counts, self.max_features_)
        self._out_of_bag = features, grades, counts == 0
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        features = validate_data(self, X, reset=False, dtype=np.float32)
        parts = np.array_split(features, -(-len(features) // _ROWS_AT_ONCE))
        shapes = ((len(self.roots_), len(part)) for part in parts)
        leaves = (
            self._descend(part, *np.indices(shape).reshape(2, -1)).reshape(shape)
            for part, shape in zip(parts, shapes, strict=True)
        )
        return np.concatenate([part.mean(axis=0) for part in leaves])

    @property
    def feature_importances_(self) -> NDArray:
        """How much a tree's squared error out of bag rises when one feature is taken from another row."""
        features, grades, left_out = self._out_of_bag
        trees, rows = np.nonzero(left_out)
        intact, rng = features[rows], np.random.default_rng(self.random_state)

        def error(shuffled: int | None) -> float:
            values = intact.copy()
            if shuffled is not None:
                values[:, shuffled] = rng.permutation(values[:, shuffled])
            return float(np.mean((self._descend(values, trees, np.arange(len(rows))) - grades[rows]) ** 2))

        return np.array([error(column) for column in range(features.shape[1])]) - error(None)

    def _grow(self, features: NDArray, grades: NDArray, counts: NDArray, tried: int) -> None:
        state = np.random.RandomState(self.random_state)
        tree = DecisionTreeRegressor(max_features=tried, min_samples_split=6, random_state=state)
        with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
            trees = [tree.fit(features, grades, sample_weight=count, check_input=False).tree_ for count in counts]
        self.roots_ = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
        self.children_ = np.vstack(
            [np.where(pair < 0, -1, pair + root) for pair, root in zip(children, self.roots_, strict=True)]
        )
        self.split_features_ = np.concatenate([tree.feature for tree in trees])
        self.thresholds_ = np.concatenate([tree.threshold for tree in trees])
        self.values_ = np.concatenate([tree.value.ravel() for tree in trees])

    def _descend(self, features: NDArray, trees: NDArray, rows: NDArray) -> NDArray:
        """The leaf that each row reaches in its tree. A child always follows its parent, so this ends."""
        nodes, moving = self.roots_[trees], np.arange(len(trees))
        while len(moving):
            here = nodes[moving]
            branches = self.children_[here].min(axis=1) > here
            moving, here = moving[branches], here[branches]
            right = features[rows[moving], self.split_features_[here]] > self.thresholds_[here]
            nodes[moving] = self.children_[here, right.astype(int)]
        return self.values_[nodes]


def score_and_grade(model: FuzzyKNN | SubjectForest, features: NDArray) -> NDArray:
    """`(row, 2)`: the continuous score, and the whole grade."""
    if isinstance(model, FuzzyKNN):
        memberships = model.predict_proba(features)
        return np.column_stack([memberships @ model.classes_, model.classes_[memberships.argmax(axis=1)]])
    score = model.predict(features)
    return np.column_stack([score, nearest_grade(score)])


def score_out_of_fold(
    model: FuzzyKNN | SubjectForest, features: NDArray, grades: NDArray, subjects: NDArray, folds: NDArray
) -> NDArray:
    """Fits `model` to the rows that have a grade, and gives `score_and_grade` of every row.

    A row in a fold is scored by a model that saw none of that fold. One whose fold is -1 is scored by `model`.
    """
    graded, scores = np.isfinite(grades), np.zeros((len(grades), 2))
    for fold in range(folds.max(), -2, -1):
        training, scored = graded & (folds != fold), folds == fold
        model.fit(features[training], grades[training], subjects[training])
        if scored.any():
            scores[scored] = score_and_grade(model, features[scored])
    return scores
