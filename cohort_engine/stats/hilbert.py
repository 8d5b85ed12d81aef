"""scikit-learn estimators that take inner products: `(row, training row)`, as with a precomputed kernel."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.discriminant import EPSILONS, checked_epsilons, cross_validate, fit_rules
from cohort_engine.stats.normative import principal_components
from cohort_engine.stats.subjects import assign_folds, subject_codes


class _Pairwise(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = True
        return tags

    def _checked_gram(self, gram: ArrayLike) -> NDArray:
        checked = validate_data(self, gram, dtype=np.float64)
        if checked.shape[0] != checked.shape[1] or not np.allclose(checked, checked.T, atol=1e-6 * checked.max()):
            raise UsageError("Give the symmetric matrix of inner products between the rows, such as X @ X.T.")
        return checked


class HilbertLDA(ClassifierMixin, _Pairwise):
    """Regularised LDA with equal priors. Among several `epsilons`, folds of whole `groups` choose."""

    def __init__(self, epsilons: Sequence[float] = EPSILONS, folds: int | None = None, random_state: int = 0) -> None:
        self.epsilons, self.folds, self.random_state = epsilons, folds, random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        gram, epsilons = self._checked_gram(X), checked_epsilons(self.epsilons)
        self.classes_, labels = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) < 2:
            raise UsageError("There is only one class. A classifier needs two or more.")
        self.epsilon_ = epsilons[0]
        if len(epsilons) > 1:
            folds = assign_folds(subject_codes(groups, len(gram)), labels, self.folds, self.random_state)
            self.epsilon_ = cross_validate([gram], labels, folds, epsilons).epsilon
        rule = fit_rules([gram], labels, np.ones((1, len(gram)), bool), [self.epsilon_], None).pick(0, 0)
        self.dual_coef_, self.intercept_ = rule.weights[0] * rule.duals, -rule.slopes[:, 0]
        return self

    def decision_function(self, X: ArrayLike) -> NDArray:
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray:
        return self.classes_[self._scores(X).argmax(axis=1)]

    def _scores(self, products: ArrayLike) -> NDArray:
        return validate_data(self, products, reset=False) @ self.dual_coef_.T + self.intercept_


class HilbertPCA(TransformerMixin, _Pairwise):
    """Principal components, in which every subject of `groups` weighs the same."""

    def __init__(self, n_components: int = 5) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: None = None, groups: ArrayLike | None = None) -> Self:
        gram = self._checked_gram(X)
        found = principal_components(gram, subject_codes(groups, len(gram)), self.n_components)
        self.dual_coef_, self.offset_, self.explained_variance_, self.explained_variance_ratio_ = found
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        return validate_data(self, X, reset=False) @ self.dual_coef_.T - self.offset_
