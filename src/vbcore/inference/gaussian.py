"""Gaussian stand-ins for a posterior: Laplace's, and the one with the highest bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack

from vbcore._validation import check_integer
from vbcore.inference.driver import Run
from vbcore.inference.evidence import Evidence
from vbcore.inference.lbfgs import lbfgs

Array = NDArray[np.float64]

#: The most fresh draws that a log joint is given at a time.
BATCH = 1024
#: Fitting a Gaussian to fixed draws more closely than this only fits their errors.
_DRAWS_TOL = 1e-3


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A normal distribution.

    Attributes
    ----------
    mean : ndarray of shape (d,)
    factor : ndarray of shape (d, d)
        The covariance is ``factor @ factor.T``.
    """

    mean: Array
    factor: Array

    @classmethod
    def from_precision(cls, mean: Array, precision: Array) -> "Gaussian":
        return cls(mean, lapack.dtrtri(np.linalg.cholesky(precision).T)[0])

    @property
    def covariance(self) -> Array:
        return self.factor @ self.factor.T

    @property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        return len(self.mean) / 2 * math.log(2 * math.pi) + np.linalg.slogdet(self.factor)[1]

    @property
    def entropy(self) -> float:
        return self.log_volume + len(self.mean) / 2

    def points(self, standard: Array) -> Array:
        """Carry rows drawn from a standard normal over to this one."""
        return self.mean + standard @ self.factor.T


def laplace(
    log_joint: Callable[[Array], tuple[float, Array]],
    start: ArrayLike,
    *,
    tol: float,
    max_iter: int,
    curvature: Callable[[Array], Array] | None = None,
) -> Evidence:
    """Find the mode of ``log_joint(x) -> (value, gradient)``, and integrate the Gaussian there.

    ``curvature(x)`` is minus the Hessian. Without it, differences of the gradient stand in,
    which needs coordinates whose natural scale is about 1.
    """
    run = lbfgs(log_joint, start, tol=tol, max_iter=max_iter, label="Laplace")
    mode = run.state
    return laplace_at(run, curvature(mode) if curvature else _differenced(log_joint, mode))


def laplace_at(mode: Run, curvature: Array) -> Evidence:
    """Laplace's approximation, from a run that climbed the log joint and minus its Hessian.

    Where the end of the run is no peak, the result is marked as not converged.
    """
    converged = mode.converged
    try:
        posterior = Gaussian.from_precision(mode.state, curvature)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(curvature)
        sizes = np.maximum(np.abs(values), 1e-12 * np.abs(values).max())
        posterior, converged = Gaussian(mode.state, vectors / np.sqrt(sizes)), False
    return Evidence(
        float(mode.objective + posterior.log_volume),
        "approximation",
        "laplace",
        posterior=posterior,
        n_iter=mode.n_iter,
        converged=converged,
    )


def _differenced(log_joint: Callable[[Array], tuple[float, Array]], x: Array) -> Array:
    step = 1e-5
    rows = np.array([log_joint(x - h)[1] - log_joint(x + h)[1] for h in step * np.eye(len(x))])
    return (rows + rows.T) / (4 * step)


def fit_gaussian(
    log_joint: Callable[[Array], tuple[Array, Array]],
    start: Gaussian,
    nodes: Array,
    weights: Array,
    *,
    tol: float,
    max_iter: int,
) -> Run:
    """Maximise ``E log_joint + entropy`` over Gaussians. The run's state is the best one.

    ``log_joint`` takes points, one a row, and gives their values and gradients. ``nodes`` and
    ``weights`` average over a standard normal: a quadrature rule, or fixed draws. The fit adapts
    to the rule's errors, so take the reported figure from a finer rule or from fresh draws.
    """
    d = len(start.mean)
    below = np.tril_indices(d, -1)

    # Coordinates relative to the start, in which the bound's curvature is about the identity.
    def unpack(x: Array) -> Gaussian:
        relative = np.diag(np.exp(x[d : 2 * d]))
        relative[below] = x[2 * d :]
        return Gaussian(start.points(x[:d]), start.factor @ relative)

    def bound(x: Array) -> tuple[float, Array]:
        q = unpack(x)
        values, gradients = log_joint(q.points(nodes))
        pull = (weights[:, None] * gradients) @ start.factor
        spread = pull.T @ nodes
        stretch = np.diag(spread) * np.exp(x[d : 2 * d]) + 1
        slope = np.concatenate([pull.sum(axis=0), stretch, spread[below]])
        return float(weights @ values + q.entropy), slope

    run = lbfgs(bound, np.zeros(d * (d + 3) // 2), tol=tol, max_iter=max_iter, label="direct")
    return replace(run, state=unpack(run.state))


def monte_carlo_bound(
    log_joint: Callable[[Array], tuple[Array, Array]],
    values: Callable[[Array], Array],
    start: Gaussian,
    *,
    n_draws: int,
    random_state: Any,
    tol: float,
    max_iter: int,
) -> Evidence:
    """The best Gaussian's bound: fitted on one set of draws, and estimated on another.

    ``log_joint`` is as for `fit_gaussian`, and ``values`` is the same without the gradients.
    """
    n_draws = check_integer(n_draws, "n_draws", low=100)
    rng, d = np.random.default_rng(random_state), len(start.mean)
    # Mirrored draws with exactly unit covariance integrate a cubic without error.
    half = max(500, 2 * d)
    nodes = np.linalg.qr(rng.standard_normal((half, d)))[0] * math.sqrt(half)
    nodes, weights = np.vstack([nodes, -nodes]), np.full(2 * half, 0.5 / half)
    run = fit_gaussian(
        log_joint, start, nodes, weights, tol=max(tol, _DRAWS_TOL), max_iter=max_iter
    )
    ratios = []
    for first in range(0, n_draws, BATCH):
        standard = rng.standard_normal((min(BATCH, n_draws - first), d))
        ratios.append(values(run.state.points(standard)) + np.square(standard).sum(axis=1) / 2)
    terms = np.concatenate(ratios) + run.state.log_volume
    return Evidence(
        float(terms.mean()),
        "estimate",
        "direct",
        std_error=float(terms.std(ddof=1)) / math.sqrt(n_draws),
        posterior=run.state,
        n_iter=run.n_iter,
        converged=run.converged,
    )
