"""Maximum likelihood for the Dirichlet and the Dirichlet-multinomial.

Both have a Hessian that is diagonal plus rank one, so a Newton step costs one gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import gammaln

from vbcore._validation import (
    check_integer,
    check_non_negative,
    check_number,
    check_sample_weight,
    checked_csr,
)
from vbcore.special import digamma

Vector = NDArray[np.float64]

#: The range searched. Some data have their maximum at 0 or at infinity.
SMALLEST, LARGEST = 1e-10, 1e8
_LONGEST_LOG_STEP = 2.0


@dataclass(frozen=True, eq=False)
class DirichletFit:
    """A fitted Dirichlet.

    Attributes
    ----------
    alpha : ndarray of shape (K,)
        The parameters, each from 1e-10 to 1e8.
    log_likelihood : float
        With every constant. For `fit_dirichlet`, the mean over the observations.
    n_iter : int
        Newton steps taken.
    converged : bool
        False if ``max_iter`` stopped the search.
    """

    alpha: Vector
    log_likelihood: float
    n_iter: int
    converged: bool


def fit_dirichlet(
    mean_log: ArrayLike,
    start: ArrayLike | None = None,
    *,
    symmetric: bool = False,
    tol: float = 1e-12,
    max_iter: int = 200,
) -> DirichletFit:
    """Fit a Dirichlet to probability vectors ``w``, given the mean of ``log w``.

    Parameters
    ----------
    mean_log : array_like of shape (K,)
        The mean of ``log w``, or of its expectation, over the observations.
    start : float or array_like of shape (K,), optional
        Where the search starts. No step lowers the likelihood.
    symmetric : bool
        Fit one value shared by all K parameters, from the mean of ``start``.
    tol : float
        Stop when a Newton step promises less than this gain.
    max_iter : int
        The most Newton steps.

    Returns
    -------
    DirichletFit
    """
    logs = np.asarray(mean_log, dtype=np.float64)
    if logs.ndim != 1 or logs.size == 0:
        raise ValueError(f"mean_log must be a vector, but its shape is {logs.shape}.")
    if not (legal := (logs <= 0) & (logs > -np.inf)).all():
        index = np.argmin(legal)
        raise ValueError(
            f"mean_log holds {logs[index]} at index {index}, "
            "which is not the logarithm of a probability above 0."
        )

    def objective(alpha: Vector) -> float:
        return gammaln(alpha.sum()) + ((alpha - 1) * logs - gammaln(alpha)).sum()

    def derivatives(alpha: Vector) -> tuple[Vector, Vector, float]:
        first, second = _polygammas(np.append(alpha, alpha.sum()))
        return first[-1] - first[:-1] + logs, -second[:-1], second[-1]

    start = 1.0 if start is None else start
    return _newton(objective, derivatives, start, len(logs), symmetric, tol, max_iter)


def fit_dirichlet_multinomial(
    counts: Any,
    start: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    symmetric: bool = False,
    tol: float = 1e-9,
    max_iter: int = 200,
) -> DirichletFit:
    """Fit the Dirichlet from which each row's multinomial probabilities were drawn.

    Parameters
    ----------
    counts : array_like or sparse matrix of shape (n, K)
        Counts, which may be fractional.
    start : float or array_like of shape (K,), optional
        Where the search starts. No step lowers the likelihood.
    sample_weight : array_like of shape (n,), optional
        How many times each row was seen.
    symmetric : bool
        Fit one value shared by all K parameters, from the mean of ``start``.
    tol : float
        Stop when a Newton step promises less than this gain.
    max_iter : int
        The most Newton steps.

    Returns
    -------
    DirichletFit
    """
    is_sparse = sparse.issparse(counts)
    table: Any = (
        checked_csr(counts, "counts") if is_sparse else np.asarray(counts, dtype=np.float64)
    )
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(f"counts must be a table with rows and columns, not {table.shape}.")
    check_non_negative(table, "counts")
    n_rows, size = table.shape
    row_weights = check_sample_weight(sample_weight, n_rows)
    # A zero count adds nothing to the likelihood or its derivatives.
    rows, columns = table.nonzero()
    values = (table.data[table.data > 0] if is_sparse else table[table > 0]).astype(np.float64)
    weights = row_weights[rows]
    totals = np.bincount(rows, values, n_rows)
    seen = np.bincount(columns, weights, size)
    constant = (row_weights * gammaln(totals + 1)).sum() - (weights * gammaln(values + 1)).sum()

    def objective(alpha: Vector) -> float:
        by_row = gammaln(alpha.sum()) - gammaln(alpha.sum() + totals)
        by_entry = gammaln(alpha[columns] + values) - gammaln(alpha)[columns]
        return constant + (row_weights * by_row).sum() + (weights * by_entry).sum()

    def derivatives(alpha: Vector) -> tuple[Vector, Vector, float]:
        gradient, diagonal = (
            np.bincount(columns, weights * after, size) - seen * before
            for before, after in zip(
                _polygammas(alpha), _polygammas(alpha[columns] + values), strict=True
            )
        )
        slope, curvature = (
            (row_weights * (both[-1] - both[:-1])).sum()
            for both in _polygammas(alpha.sum() + np.append(totals, 0))
        )
        return gradient + slope, diagonal, curvature

    if start is None:
        usage = np.bincount(columns, weights * values, size)
        start = np.maximum(usage / (usage.mean() or 1.0), SMALLEST)
    return _newton(objective, derivatives, start, size, symmetric, tol, max_iter)


def _polygammas(x: Vector) -> tuple[NDArray[Any], NDArray[Any]]:
    """Digamma, and trigamma to six digits, which is all that a Newton step needs."""
    first = digamma(x)
    return first, (digamma(x * (1 + 1e-7)) - first) / (1e-7 * x)


def _newton(
    objective: Callable[[Vector], float],
    derivatives: Callable[[Vector], tuple[Vector, Vector, float]],
    start: ArrayLike,
    size: int,
    symmetric: bool,
    tol: float,
    max_iter: int,
) -> DirichletFit:
    """Climb ``objective``, whose ``derivatives`` are a gradient and a Hessian diag(d) + c."""
    tol, max_iter = check_number(tol, "tol"), check_integer(max_iter, "max_iter")
    alpha = np.asarray(start, dtype=np.float64)
    if alpha.shape not in ((), (size,)) or not ((alpha > 0) & (alpha < np.inf)).all():
        raise ValueError(f"start must be one positive number, or {size} of them.")
    alpha = np.full(size, alpha.mean() if symmetric else alpha)
    low, high = np.minimum(alpha, SMALLEST), np.maximum(alpha, LARGEST)
    value = objective(alpha)
    if size == 1:
        return DirichletFit(alpha, float(value), 0, True)
    for n_iter in range(max_iter):
        gradient, diagonal, coupling = derivatives(alpha)
        if symmetric:
            gradient, diagonal = np.full(size, gradient.mean()), np.full(size, diagonal.mean())
        free = np.where(gradient < 0, alpha > low, alpha < high)
        step = _direction(alpha, gradient, diagonal, coupling, free)
        promise = (gradient * step).sum() / 2
        # Halve the step until it gains, or until rounding would hide what it promises.
        while promise > max(tol, 1e-15 * abs(value)):
            factor = np.exp(np.clip(step / alpha, -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP))
            trial = np.clip(alpha * factor, low, high)
            if (trial_value := objective(trial)) > value:
                alpha, value = trial, trial_value
                break
            step, promise = step / 2, promise / 2
        else:
            return DirichletFit(alpha, float(value), n_iter, True)
    return DirichletFit(alpha, float(value), max_iter, False)


def _direction(
    alpha: Vector, gradient: Vector, diagonal: Vector, coupling: float, free: NDArray[np.bool_]
) -> Vector:
    """Newton's step in the free parameters, turned uphill where the likelihood is not concave."""
    curved = free & (diagonal < 0)
    inverse = np.divide(1, diagonal, out=np.zeros_like(alpha), where=curved)
    determinant = max(abs(1 + coupling * inverse.sum()), 1e-12)
    shift = coupling * (gradient * inverse).sum() / determinant
    # A column with no counts has no curvature of its own, and its best value is 0.
    flat = np.sign(gradient) * _LONGEST_LOG_STEP * alpha * free
    return np.where(curved, (shift - gradient) * inverse, flat)
