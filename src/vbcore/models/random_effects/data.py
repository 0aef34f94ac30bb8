"""Reads the arguments of a random-effects model."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, column_or_1d

from vbcore.models._table import check_finite, read_table
from vbcore.models.random_effects import labels

Array = NDArray[np.float64]

#: Newton's method holds matrices of about n_effects**4 entries.
MOST_EFFECTS = 40


class Data(NamedTuple):
    X: Array
    y: Array
    Z: Array
    groups: NDArray[Any]
    codes: NDArray[np.intp]


def read_data(X: Any, y: Any, groups: Any, Z: Any, estimator: Any, *, reset: bool) -> Data:
    if y is None:
        raise ValueError("RandomEffects requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.dtype == np.float64 and y.ndim == 1 and len(y)):
        y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
        y = column_or_1d(y, warn=True)
    table = read_predictors(X, y, estimator, reset=reset)
    check_finite(y, "y")
    if len(y) != len(table):
        raise ValueError(f"y has {len(y)} values, but X has {len(table)} rows.")
    if len(y) == 1:
        raise ValueError("There is only 1 sample; a variance needs more.")
    if groups is None:
        raise ValueError("groups is required: pass one group label for each row.")
    return Data(
        table,
        np.require(y, requirements="A"),
        read_design(Z, len(y)),
        *labels.encode(groups, len(y)),
    )


def read_predictors(X: Any, like: Any, estimator: Any, *, reset: bool) -> Array:
    if X is None or getattr(X, "shape", ())[1:] == (0,):
        X = np.empty((len(like if X is None else X), 0))
    table = read_table(X, estimator, reset=reset, min_columns=0)
    check_finite(table, "X")
    return table


def read_design(Z: Any, n_rows: int) -> Array:
    if Z is None:
        return np.ones((n_rows, 1))
    design = read_table(np.asarray(Z)[:, None] if np.ndim(Z) == 1 else Z, name="Z")
    if len(design) != n_rows:
        raise ValueError(f"Z has {len(design)} rows, but there are {n_rows}.")
    if design.shape[1] > MOST_EFFECTS:
        raise ValueError(
            f"Z has {design.shape[1]} columns, over the limit of {MOST_EFFECTS}. It should hold "
            "the predictors whose slopes vary by group, not an indicator for each group."
        )
    check_finite(design, "Z")
    return design
