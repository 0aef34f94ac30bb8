"""A probit problem in standardised units, and its likelihood."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import column_or_1d

from vbcore import _kernels
from vbcore.inference.newton import Quadratic
from vbcore.models._table import Table, check_finite

Array = NDArray[np.float64]

#: The prior sd of a standardised coefficient, where a prior is needed and none is set.
DEFAULT_PRIOR_SCALE = 2.5
_LINK_NS = 7.0
_LABEL_TYPES = (str, int, np.integer, np.bool_)


@dataclass(frozen=True, eq=False)
class Design:
    table: Table
    #: 1 for the second class and -1 for the first.
    signs: NDArray[np.int8]
    #: The columns of the table that have a coefficient. Column 0 is the intercept.
    active: NDArray[np.intp]
    #: The weighted cross-products of those columns.
    gram: Array
    #: The prior precision of each coefficient; 0 for maximum likelihood.
    precision: Array

    @classmethod
    def standardised(cls, table: Table, signs: NDArray[np.int8], fit_intercept: bool) -> "Design":
        """Columns of unit variance or, with no intercept, of unit mean square."""
        X = table.X
        # Measured from one of its own values, a constant column is exactly 0.
        origin = X[table.weights.argmax()] if fit_intercept else table.frame[0]
        with np.errstate(all="ignore"):
            gram = table.framed(origin, table.frame[1]).moments(table.weights)
        if not np.isfinite(gram).all():
            check_finite(X, "X")
            raise ValueError("X holds values too large to square. Rescale it.")
        total = gram[0, 0]
        shift = gram[0, 1:] / total * fit_intercept
        if fit_intercept:
            gram[1:, 1:] -= total * shift[:, None] * shift
            gram[0, 1:] = gram[1:, 0] = 0
        squares = gram.diagonal()
        scale = np.sqrt(np.where(squares > 0, squares / total, 1.0))
        first = int(not fit_intercept)
        return cls(
            table.framed(origin + shift, scale[1:]),
            signs,
            np.arange(first, table.width),
            (gram / scale / scale[:, None])[first:, first:],
            np.zeros(table.width - first),
        )

    def columns(self, kept: NDArray[np.intp]) -> "Design":
        gram, precision = self.gram[np.ix_(kept, kept)], self.precision[kept]
        return replace(self, active=self.active[kept], gram=gram, precision=precision)

    def with_prior(self, scale: Any = None) -> "Design":
        scale = np.asarray(DEFAULT_PRIOR_SCALE if scale is None else scale, dtype=np.float64)
        if scale.shape not in ((), self.active.shape) or not (
            (scale >= 1e-100).all() and (scale <= 1e100).all()
        ):
            raise ValueError(
                f"prior_scale must be a positive, finite number, or {len(self.active)} of them "
                f"(one a coefficient, the intercept first), not {scale}."
            )
        return replace(self, precision=np.ones(len(self.active)) / scale**2)

    def widened(self, values: Array) -> Array:
        """Coefficients along the last axis, with 0 for the columns that have none."""
        if len(self.active) == self.table.width:
            return np.ascontiguousarray(values)
        full = np.zeros((*values.shape[:-1], self.table.width))
        full[..., self.active] = values
        return full

    def expand(
        self, beta: Array, variances: Array | None = None, *, with_curvature: bool = True
    ) -> Quadratic:
        """The log likelihood less the prior's penalty.

        With ``variances``, the likelihood is averaged over noise in each linear predictor.
        """
        table, full = self.table, self.widened(beta)

        def work(rows: slice) -> tuple[float, Array, Array]:
            noise = None if variances is None else variances[rows]
            return _kernels.probit.expand(*self._part(rows), full, noise, with_curvature)

        value, gradient, curvature = table.total(work, _LINK_NS * (1 if variances is None else 25))
        if len(self.active) < table.width:
            gradient, curvature = gradient[self.active], curvature[self.active][:, self.active]
        if not self.has_prior:
            return Quadratic(value, gradient, curvature)
        pull = self.precision * beta
        curvature.flat[:: len(beta) + 1] += self.precision
        return Quadratic(value - float(pull @ beta) / 2, gradient - pull, curvature)

    def log_joints(self, betas: Array) -> Array:
        """The log of likelihood times prior, at each row of ``betas``."""
        full = self.widened(betas)
        likelihood = self.table.total(
            lambda rows: _kernels.probit.log_likelihoods(*self._part(rows), full),
            _LINK_NS * len(betas),
        )
        return likelihood - np.square(betas) @ self.precision / 2 + self.log_prior_peak

    @property
    def has_prior(self) -> bool:
        return self.precision[0] > 0

    @property
    def log_prior_peak(self) -> float:
        return float(np.log(self.precision / (2 * np.pi)).sum()) / 2

    def _part(self, rows: slice) -> tuple[NDArray[Any], ...]:
        table = self.table
        return table.X[rows], table.frame, table.weights[rows], self.signs[rows]


def read_labels(y: Any, n_rows: int) -> NDArray[Any]:
    """``y`` as a vector with one label a row, none of them missing."""
    if y is None:
        raise ValueError("Probit requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1):
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"y has {len(y)} labels, but X has {n_rows} rows.")
    if y.dtype.kind == "f":
        check_finite(y, "y")
    elif y.dtype.kind == "O":
        odd = {kind for kind in set(map(type, y)) if not issubclass(kind, _LABEL_TYPES)}
        if odd:
            row = next(row for row, label in enumerate(y) if type(label) in odd)
            raise ValueError(f"Unknown label type: y holds {y[row]!r} at row {row}.")
    return y


def split_classes(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int8]]:
    """The one or two classes in sorted order, and each row's sign: 1 for the last class."""
    differs = y != y[0]
    other = y[differs.argmax()]
    is_other = y == other
    is_third = differs & ~is_other
    is_whole = y.dtype.kind != "f" or (y[0].is_integer() and other.is_integer())
    if is_third.any() or not is_whole or isinstance(other, str) != isinstance(y[0], str):
        check_classification_targets(y)
        row = is_third.argmax()
        raise ValueError(
            f"Only binary classification is supported, but y is {type_of_target(y)}: "
            f"row {row} holds {y[row]}, after {y[0]} and {other}."
        )
    if other == y[0]:
        return y[:1].copy(), np.full(len(y), 1 if other else -1, dtype=np.int8)
    is_last = is_other if other > y[0] else ~is_other
    return np.array(sorted([y[0], other]), dtype=y.dtype), 2 * is_last.view(np.int8) - 1
