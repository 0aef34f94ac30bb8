"""Dense tables of numbers: reading them, and summing kernels over their rows."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from sklearn.utils.validation import check_array, validate_data

from vbcore import _kernels
from vbcore._blocks import BLOCK_NS, map_blocks, row_blocks, sum_blocks
from vbcore._validation import check_memory, check_sample_weight
from vbcore.inference.driver import Run

Array = NDArray[np.float64]

#: A column is redundant if earlier ones leave less than this share of its variance.
COLLINEAR = 1e-12
_FEWEST_BLOCK_ROWS = 640


class CollinearityWarning(UserWarning):
    """Some predictors add nothing to the others, so their coefficients were set to 0."""


def read_table(
    X: Any, estimator: Any = None, *, reset: bool = True, min_columns: int = 1, name: str = "X"
) -> Array:
    """``X`` as a matrix of float64, which may still hold NaN.

    With an estimator, its columns are recorded there or, without ``reset``, checked.
    """
    table = X
    # scikit-learn's conversion takes as long as a small fit.
    if not (type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size):
        table = check_array(
            X,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_min_features=min_columns,
            input_name=name,
        )
    if estimator is not None:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return table if table.flags.aligned else table.copy()


def check_finite(values: Array, name: str) -> None:
    """Refuse NaN and infinity in a vector or matrix, naming the first."""
    if not (finite := np.isfinite(values)).all():
        position = np.unravel_index(np.argmin(finite), values.shape)
        place = ", column ".join(map(str, position))
        kind = "NaN" if np.isnan(values[position]) else "infinity"
        raise ValueError(f"{name} holds {kind} at row {place}.")


def column_names(X: Any, n_columns: int, prefix: str = "x") -> list[str]:
    """A DataFrame's column names, a Series' name, or x0, x1 and so on."""
    name = getattr(X, "name", None)
    names = getattr(X, "columns", [name] if isinstance(name, str) else None)
    return [f"{prefix}{j}" for j in range(n_columns)] if names is None else list(map(str, names))


def fitted_names(estimator: Any) -> list[str]:
    """The names of the columns that an estimator was fitted to."""
    names = getattr(estimator, "feature_names_in_", None)
    return column_names(None, estimator.n_features_in_) if names is None else list(names)


def quoted(names: Iterable[str]) -> str:
    listed = list(map(repr, names))
    return ", ".join(listed[:10]) + (f" and {len(listed) - 10} more" if len(listed) > 10 else "")


def independent_columns(gram: Array) -> NDArray[np.intp]:
    """The columns that are no combination of earlier ones, from their cross-products."""
    root, failed = lapack.dpotrf(gram)
    if not failed and (root.diagonal() ** 2 > COLLINEAR * gram.diagonal()).all():
        return np.arange(len(gram))
    kept: list[int] = []
    root = np.zeros_like(gram)
    for j in range(len(gram)):
        row = gram[j] - root[:j, j] @ root[:j]
        if row[j] > COLLINEAR * gram[j, j]:
            root[j] = row / np.sqrt(row[j])
            kept.append(j)
    return np.array(kept, dtype=np.intp)


def warn_collinear(names: list[str]) -> None:
    """Call it from ``fit`` itself."""
    message = (
        f"These columns of X are constant or collinear with earlier ones: {quoted(names)}. "
        "They were left out, with coefficient 0 and standard error NaN."
    )
    warnings.warn(message, CollinearityWarning, stacklevel=3)


def in_units(run: Run, unit: float) -> Run:
    """A run on a normalised table, under the weights as they were given."""
    return replace(run, objective=run.objective * unit, history=run.history * unit)


@dataclass(frozen=True, eq=False)
class Table:
    """Weighted rows, which kernels read as ``(1, (x - frame[0]) * frame[1])``."""

    X: Array
    weights: Array
    frame: Array
    n_jobs: int | None

    @classmethod
    def weighted(cls, X: Array, sample_weight: Any, n_jobs: int | None) -> tuple["Table", Any]:
        """The rows that have weight, in their own units, and an index of them."""
        width = X.shape[1] + 1
        check_memory(64.0 * width**2, f"A model with {X.shape[1]:,} columns")
        weights = check_sample_weight(sample_weight, len(X))
        table = cls(X, weights, np.array([np.zeros(width - 1), np.ones(width - 1)]), n_jobs)
        if sample_weight is None or weights.all():
            return table, slice(None)
        check_finite(X, "X")
        return table.rows(kept := weights > 0), kept

    @property
    def width(self) -> int:
        return self.X.shape[1] + 1

    def rows(self, index: Any) -> "Table":
        return replace(self, X=self.X[index], weights=np.ascontiguousarray(self.weights[index]))

    def normalised(self) -> tuple["Table", float]:
        """The table with weights of mean at least 1, and the unit that they are now in.

        Tolerances are in nats, so under tiny weights any point would pass for the optimum.
        """
        unit = float(self.weights.sum()) / len(self.X)
        return (self, 1.0) if unit >= 1 else (replace(self, weights=self.weights / unit), unit)

    def framed(self, centre: Array, scale: Array) -> "Table":
        return replace(self, frame=np.array([centre, 1 / scale]))

    def blocks(self, ns_per_row: float) -> list[slice]:
        # Kernels work on tiles of many rows, however costly a row is.
        return row_blocks(len(self.X), min(ns_per_row, BLOCK_NS / _FEWEST_BLOCK_ROWS))

    def total(self, work: Callable[[slice], Any], ns_per_row: float = 0.0) -> Any:
        """Add up ``work(rows)``. A row costs ``ns_per_row`` beyond its outer product."""
        ns_per_row += self._product_ns
        if ns_per_row * len(self.X) < BLOCK_NS:
            return work(slice(None))
        return sum_blocks(work, self.blocks(ns_per_row), self.n_jobs)

    def moments(self, weights: Array) -> Array:
        """The weighted sum of the outer products of the rows."""
        kernel = _kernels.table.moments
        return self.total(lambda rows: kernel(self.X[rows], self.frame, weights[rows]))

    def squared_norms(self, affine: Array) -> Array:
        """``|affine @ row| ** 2``, where ``affine`` is the last rows of a lower triangle."""
        out, affine = np.empty(len(self.X)), np.ascontiguousarray(affine)
        map_blocks(
            lambda rows: _kernels.table.squared_norms(self.X[rows], self.frame, affine, out[rows]),
            self.blocks(self._product_ns),
            self.n_jobs,
        )
        return out

    @cached_property
    def _product_ns(self) -> float:
        return self.width * (0.5 + 0.03 * self.width)
