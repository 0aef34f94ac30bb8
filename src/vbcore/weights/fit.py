"""The weights of highest likelihood in a mixture of fixed components."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbcore import _kernels
from vbcore._validation import check_choice, check_integer, check_non_negative, check_number
from vbcore.inference.driver import warn_unconverged
from vbcore.weights.problems import EXTRA, VALUE, Array, Problems, read_problems
from vbcore.weights.sparse_fit import fit_sparse

METHODS = ("auto", "em", "pilla_lindsay", "newton", "coordinate")


@dataclass(frozen=True, eq=False)
class WeightsFit:
    """Fitted mixture weights. For a batch, each number is an array with one entry a problem.

    Attributes
    ----------
    weights : ndarray of shape (K,) or (B, K)
        They sum to 1.
    log_likelihood : float or ndarray
        At ``weights``, in nats.
    gap : float or ndarray
        A certificate: no weights have a log likelihood more than this much higher.
    n_iter : int or ndarray
        Passes over the data.
    converged : bool or ndarray
        False if ``max_iter`` came before the gap fell to ``tol``.
    method : str
        The method that ran.
    columns : list or None
        The components' names, if L was a DataFrame.
    """

    weights: Array
    log_likelihood: Any
    gap: Any
    n_iter: Any
    converged: Any
    method: str
    columns: list[Any] | None = None

    def __repr__(self) -> str:
        n_stopped = np.size(self.converged) - np.count_nonzero(self.converged)
        if self.weights.ndim > 1:
            value = f"of {len(self.weights):,} problems"
            state = f"{n_stopped:,} not converged" if n_stopped else "all converged"
        else:
            largest = np.argsort(-self.weights, kind="stable")[:8]
            names = self.columns or range(len(self.weights))
            value = ", ".join(f"{names[k]}: {self.weights[k]:.4g}" for k in largest)
            value += ", ..." * (len(self.weights) > len(largest))
            state = "not converged" if n_stopped else "converged"
        total = f"log likelihood {np.sum(self.log_likelihood):.4f}"
        return f"<WeightsFit {value}; {total}, method {self.method}; {state}>"


def fit_weights(
    L: Any,
    sample_weight: Any = None,
    method: str = "auto",
    *,
    log: bool = False,
    start: ArrayLike | None = None,
    tol: float = 1e-3,
    max_iter: int = 10_000,
    n_jobs: int | None = None,
) -> WeightsFit:
    """Maximise ``sum_i sample_weight[i] * log(L[i] @ w)`` over the weights ``w`` of a mixture.

    Parameters
    ----------
    L : array_like or sparse matrix of shape (n, K), or array_like of shape (B, n, K)
        The likelihood of each observation under each component. Three dimensions make a batch.
    sample_weight : array_like of shape (n,), or array_like or sparse matrix of shape (B, n)
        How many times each observation was seen; it may be fractional. Two dimensions make a
        batch, which shares L if L has two dimensions.
    method : {"auto", "em", "pilla_lindsay", "newton", "coordinate"}
        "auto" is accelerated coordinate ascent for one large sparse problem, and otherwise
        Newton's method. The two kinds of EM take plain steps.
    log : bool
        L holds log likelihoods.
    start : array_like of shape (K,), optional
        The weights to start from.
    tol : float
        Stop when the certificate shows that at most this many nats are left to gain.
    max_iter : int
        The most passes over one problem.
    n_jobs : int or None
        Threads that share a batch. None uses every core.

    Returns
    -------
    WeightsFit

    Examples
    --------
    >>> fit_weights([[0.9, 0.2], [0.1, 0.8]], sample_weight=[7, 3]).weights.round(2)
    array([0.71, 0.29])
    """
    check_choice(method, "method", METHODS)
    tol, max_iter = check_number(tol, "tol"), check_integer(max_iter, "max_iter")
    problems = read_problems(L, sample_weight, log)
    K = problems.n_components
    first = None if start is None else _read_start(start, K)
    if method == "auto":
        method = _fastest(problems)

    if method == "coordinate" and problems.is_batch:
        raise ValueError('method="coordinate" takes one problem, not a batch.')
    if method == "coordinate" or (problems.stays_sparse and method != "newton"):
        summary, weights = fit_sparse(problems, method, first, tol, max_iter)
    else:
        blocks = problems.blocks(5.0 + K if method == "newton" else 50.0, 500.0)
        settings = (method, first, tol, max_iter)
        summary, weights = problems.dense().solve(
            _kernels.weights_fit.fit, blocks, n_jobs, *settings
        )

    if early := problems.stopped_early(summary, f"fit_weights({method!r})"):
        warn_unconverged(*early)
    n_iter, converged = problems.progress(summary)
    value, gap = problems.unpack(summary[:, VALUE]), problems.unpack(summary[:, EXTRA])
    columns = list(L.columns) if hasattr(L, "columns") else None
    return WeightsFit(problems.unpack(weights), value, gap, n_iter, converged, method, columns)


def _fastest(problems: Problems) -> str:
    # The answer may use as many components as there are rows, and a Newton step holds only so many.
    is_wide = min(problems.table.shape) > _kernels.weights_fit.NEWTON_COMPONENTS
    return (
        "coordinate" if problems.stays_sparse or (is_wide and not problems.is_batch) else "newton"
    )


def _read_start(start: ArrayLike, n_components: int) -> Array:
    weights = np.asarray(start, dtype=np.float64)
    if weights.shape != (n_components,):
        raise ValueError(f"start has shape {weights.shape}, but L has {n_components} components.")
    check_non_negative(weights, "start")
    if not weights.any():
        raise ValueError("start is zero for every component.")
    # EM never leaves a weight of exactly 0.
    weights = np.maximum(weights / weights.max(), 1e-12)
    return weights / weights.sum()
