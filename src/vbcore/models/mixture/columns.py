"""Which family each column follows, and the labels of categorical columns."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from vbcore.families import (
    Bernoulli,
    Categorical,
    Exponential,
    Family,
    Gaussian,
    Multinomial,
    Poisson,
)
from vbcore.families.linear import map_cells
from vbcore.families.terms import Array

NAMED_FAMILIES: dict[str, Family] = {
    "bernoulli": Bernoulli(),
    "categorical": Categorical(),
    "exponential": Exponential(),
    "gaussian": Gaussian(),
    "multinomial": Multinomial(),
    "poisson": Poisson(),
}


def column_names(estimator: Any) -> list[Any]:
    names = getattr(estimator, "feature_names_in_", None)
    return list(range(estimator.n_features_in_) if names is None else names)


def masked_as_nan(X: Any) -> Any:
    """A masked array's hidden values are missing, but scikit-learn would uncover them."""
    if not isinstance(X, np.ma.MaskedArray):
        return X
    return np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)


def as_family(family: Any) -> Family:
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in NAMED_FAMILIES:
        return NAMED_FAMILIES[family]
    raise ValueError(
        f"A family must be one of {', '.join(map(repr, NAMED_FAMILIES))}, or an instance "
        f"such as vbcore.families.Binomial(n_trials=10), not {family!r}."
    )


def group_columns(spec: Any, names: list[Any]) -> tuple[list[Family], list[Any]]:
    """Each group's family and its column numbers, from `Mixture`'s ``family``."""
    if isinstance(spec, list | tuple):
        if len(spec) != len(names):
            raise ValueError(f"family lists {len(spec)} families, but X has {len(names)} columns.")
        spec, names = dict(enumerate(spec)), list(range(len(names)))
    if not isinstance(spec, Mapping):
        return [as_family(spec)], [np.arange(len(names))]

    # Where a table's labels are numbers too, a key is a label.
    positions = {at: at for at in range(len(names))} | {name: at for at, name in enumerate(names)}
    families: list[Family] = []
    columns: list[list[int]] = []
    open_groups: list[int] = []
    for key, value in spec.items():
        family, keys = as_family(value), key if isinstance(key, tuple | range) else (key,)
        if unknown := [name for name in keys if name not in positions]:
            raise ValueError(f"family names the column {unknown[0]!r}, which X does not have.")
        # Single columns of one family form one group; a tuple is a group by itself.
        at = next((g for g in open_groups if keys is not key and families[g] == family), None)
        if at is None:
            at = len(families)
            families.append(family)
            columns.append([])
            open_groups += [at] * (keys is not key)
        columns[at] += [positions[name] for name in keys]
    uses = np.bincount([at for group in columns for at in group], minlength=len(names))
    if (uses != 1).any():
        at = int(np.argmax(uses != 1))
        raise ValueError(f"Column {names[at]!r} needs one family, but is given {uses[at]}.")
    return families, [np.array(group, dtype=np.intp) for group in columns]


def check_observed(table: Any, weights: Array, names: Sequence[Any]) -> None:
    """Refuse a column of which nothing is known."""
    values = table.data if sparse.issparse(table) else table
    if values.size and np.isnan(values.min()):
        n_missing = (weights > 0) @ map_cells(np.isnan, table)
        if n_missing.max() == np.count_nonzero(weights):
            raise ValueError(f"Column {names[n_missing.argmax()]!r} has no values, only NaN.")


def _is_missing(value: Any) -> bool:
    if isinstance(value, numbers.Real):
        return value != value
    return value is None or (not isinstance(value, str) and str(value) in ("<NA>", "NaT"))


def as_numbers(table: Any, names: Sequence[Any]) -> Any:
    """Columns of a table that may also hold text, as floats."""
    if table.dtype.kind in "biuf":
        return table
    try:
        return table.astype(np.float64)
    except (TypeError, ValueError):
        out = np.empty(table.shape)
    for (row, column), value in np.ndenumerate(table):
        try:
            out[row, column] = np.nan if _is_missing(value) else float(value)
        except ValueError:
            raise ValueError(
                f"X holds {value!r} at row {row}, column {names[column]!r}, which is not a number."
            ) from None
    return out


def find_labels(column: Any, name: Any) -> Any:
    """The distinct values that are not missing, in order."""
    if column.dtype.kind in "biuf":
        labels = np.unique(column[np.isfinite(column)])
    else:
        values = [value for value in set(column.tolist()) if not _is_missing(value)]
        n_text = sum(isinstance(value, str) for value in values)
        if n_text < len(values) and not all(isinstance(value, numbers.Real) for value in values):
            raise ValueError(f"The labels of column {name!r} must be all text or all numbers.")
        labels = np.array(sorted(values))
    if not len(labels):
        raise ValueError(f"Column {name!r} has no values, only NaN.")
    return labels


def encode_labels(column: Any, labels: Any, name: Any, matters: Any = True) -> Array:
    """Each value's place among the labels, or NaN if it is missing or its row does not matter."""
    if column.dtype.kind in "biuf" and labels.dtype.kind in "biuf":
        places = np.searchsorted(labels, column).clip(max=len(labels) - 1)
        codes = np.where(labels[places] == column, places, np.where(np.isnan(column), np.nan, -1))
    else:
        values = column.tolist()
        known = {label: place for place, label in enumerate(labels.tolist())}
        known |= {v: np.nan if _is_missing(v) else -1 for v in set(values) if v not in known}
        codes = np.array([known[value] for value in values], dtype=np.float64)
    if (unknown := (codes < 0) & matters).any():
        row = int(unknown.argmax())
        raise ValueError(
            f"X holds {column[row : row + 1].tolist()[0]!r} at row {row}, column {name!r}, "
            "which is not a label that the fit saw."
        )
    return np.where(codes < 0, np.nan, codes)
