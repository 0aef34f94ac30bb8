"""The integrand and its lower bounds as functions of the weights, for drawing."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from vbcore._blocks import row_blocks
from vbcore._validation import check_choice
from vbcore.special import dirichlet_expectation
from vbcore.weights.posterior import DirichletPosterior
from vbcore.weights.problems import Array, read_alpha, read_problems


def log_integrand(
    L: Any, w: ArrayLike, alpha: ArrayLike = 1.0, sample_weight: Any = None, *, log: bool = False
) -> Array:
    """The log likelihood plus the log prior density: what `integrate_weights` integrates.

    Parameters
    ----------
    L, alpha, sample_weight, log
        As for :func:`~vbcore.integrate_weights`, for one problem.
    w : array_like of shape (..., K)
        Points of the simplex.

    Returns
    -------
    ndarray of shape (...)
    """
    table, counts, points, value = _read(L, w, alpha, sample_weight, log)
    columns = points.reshape(-1, points.shape[-1]).T
    with np.errstate(divide="ignore"):
        for rows in row_blocks(len(counts), 10.0 * columns.shape[1]):
            value = value + (counts[rows] @ np.log(table[rows] @ columns)).reshape(value.shape)
    return value


def log_bound(
    L: Any,
    w: ArrayLike,
    at: ArrayLike | DirichletPosterior,
    alpha: ArrayLike = 1.0,
    sample_weight: Any = None,
    method: str = "reverse_em",
    *,
    log: bool = False,
) -> Array:
    """Jensen's lower bound on :func:`log_integrand`, which holds at every ``w``.

    Parameters
    ----------
    L, w, alpha, sample_weight, log
        As for :func:`log_integrand`.
    at : array_like of shape (K,), or DirichletPosterior
        Weights give the bound of EM, which touches the integrand there. The ``posterior`` of
        :func:`~vbcore.integrate_weights` gives the bound whose area is that evidence.
    method : {"reverse_em", "pilla_lindsay"}
        The direct bound limits the area alone, not the integrand at each point. Draw it, or
        Laplace's approximation, as ``log_evidence + posterior.log_density(w)``.

    Returns
    -------
    ndarray of shape (...)
    """
    check_choice(method, "method", ("reverse_em", "pilla_lindsay"))
    table, counts, points, value = _read(L, w, alpha, sample_weight, log)
    if isinstance(at, DirichletPosterior):
        anchor = np.exp(dirichlet_expectation(at.concentration))
    else:
        anchor = _read_points(at, "at", table.shape[1])
    if anchor.shape != (table.shape[1],):
        raise ValueError(f"at has shape {anchor.shape}, but L has {table.shape[1]} components.")
    anchor = np.maximum(anchor, 1e-280)
    floors = table.min(axis=1, keepdims=True) * (method == "pilla_lindsay")
    z = floors[:, 0] + (table - floors) @ anchor
    shares = anchor * (counts / z @ (table - floors))
    return value + counts @ np.log(z) + special.xlogy(shares, points / anchor).sum(axis=-1)


def _read(
    L: Any, w: ArrayLike, alpha: ArrayLike, sample_weight: Any, log: bool
) -> tuple[Array, Array, Array, Array]:
    """Rescaled rows, counts, points, and at each point the log prior plus the rows' scale."""
    problems = read_problems(L, sample_weight, log).dense()
    if problems.is_batch:
        raise ValueError("A curve belongs to one problem, but L and sample_weight make a batch.")
    table, counts, log_scale = problems.rescaled(0)
    points = _read_points(w, "w", problems.n_components)
    prior = DirichletPosterior(read_alpha(alpha, problems.n_components))
    return table, counts, points, prior.log_density(points) + log_scale


def _read_points(w: ArrayLike, name: str, n_components: int) -> Array:
    points = np.asarray(w, dtype=np.float64)
    if points.shape[-1:] != (n_components,):
        raise ValueError(f"{name} has shape {points.shape}, but L has {n_components} components.")
    if not ((points >= 0).all() and np.allclose(points.sum(axis=-1), 1)):
        raise ValueError(f"{name} must hold non-negative weights that sum to 1.")
    return points
