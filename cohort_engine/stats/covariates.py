"""Covariates as a matrix, coded in a way that can be saved and repeated on another cohort."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cohort_engine.schema.errors import UsageError

# For each covariate: a factor's levels, or a number's centre and spread.
Coding = dict[str, dict[str, list]]
_MOST_LEVELS = 200


def as_labels(column: pd.Series) -> pd.Series:
    """Values as a user would type them: 1 rather than 1.0, and true rather than True."""

    def label(value: object) -> str:
        if isinstance(value, bool | np.bool_):
            return str(value).lower()
        return f"{value + 0.0:.12g}" if isinstance(value, float) else str(value)

    return column.astype(object).map(label, na_action="ignore").astype(object)


def learn_coding(rows: pd.DataFrame, names: Sequence[str], factors: Collection[str] = ()) -> Coding:
    coding: Coding = {}
    for name in names:
        column = rows[name]
        if name not in factors and column.dtype.kind in "iuf":
            coding[name] = {"scale": [float(column.mean()), float(column.std(ddof=0)) or 1.0]}
            continue
        levels = sorted(as_labels(column).unique())
        odd = [level for level in levels if not re.fullmatch(r"[-+]?\d*[.,]?\d+", level)]
        if name not in factors and 0 < len(odd) < len(levels) / 2:
            raise UsageError(
                f"The covariate {name!r} is numbers but for {odd[0]!r}. Correct that, or name it in factors."
            )
        if len(levels) > min(_MOST_LEVELS, max(len(rows) // 3, 2)):
            raise UsageError(
                f"The covariate {name!r} is read as {len(levels)} categories, such as {levels[-1]!r}: too many for "
                f"{len(rows)} rows. If it is a number, correct the cells that are not."
            )
        coding[name] = {"levels": levels}
    return coding


def encode(rows: pd.DataFrame, coding: Coding) -> NDArray:
    """`(row, term)`, without an intercept."""
    terms = [np.empty((len(rows), 0))]
    for name, code in coding.items():
        if "scale" in code:
            if rows[name].dtype.kind not in "iuf":
                raise UsageError(f"The model needs {name!r} as a number, but here it holds text. Correct it.")
            terms.append((rows[[name]].to_numpy(float) - code["scale"][0]) / code["scale"][1])
            continue
        labels = as_labels(rows[name])
        if unknown := sorted(set(labels) - set(code["levels"])):
            raise UsageError(f"The model was fitted without any {name} of {unknown[0]!r}. Filter those rows out.")
        terms.append(labels.to_numpy()[:, None] == np.array(code["levels"][1:], object))
    return np.hstack(terms).astype(float)


def with_intercept(covariates: NDArray | None, n_rows: int) -> NDArray:
    return np.ones((n_rows, 1)) if covariates is None else np.column_stack([np.ones(n_rows), covariates])


def require_separable(wanted: NDArray, nuisance: NDArray) -> None:
    """Refuses a design in which the covariates can imitate the effects that are wanted."""
    rank = np.linalg.matrix_rank
    if rank(np.column_stack([wanted, nuisance])) < rank(wanted) + rank(nuisance):
        raise UsageError(
            "The covariates determine the group, so no data can tell their effects apart. "
            "Drop a covariate, or choose rows in which the groups overlap."
        )
