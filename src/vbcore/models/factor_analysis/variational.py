"""Reversed EM for factor analysis: a bound that hides the factors. All is in standard units."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from vbcore.inference.driver import Step, climb
from vbcore.inference.evidence import Evidence
from vbcore.models.factor_analysis.complete import Factors
from vbcore.models.factor_analysis.sample import Array, Scatter

#: Signed permutations of more factors than this are too many to average over.
_MOST_PERMUTED = 5


class FactorPrior(NamedTuple):
    """The estimator's ``prior_`` settings, checked."""

    noise_shape: float
    noise_scale: float
    loading_precision: float
    mean_precision: float


def shared_constant(prior: FactorPrior, n: int, p: int) -> float:
    """What the mean's integral, the likelihood and the noise prior add to every log joint."""
    mean = math.log(prior.mean_precision / (n + prior.mean_precision)) / 2
    noise = prior.noise_shape * math.log(prior.noise_scale) - math.lgamma(prior.noise_shape)
    return p * (mean + noise - n / 2 * math.log(2 * math.pi))


@dataclass(frozen=True, eq=False)
class FactorPosterior:
    """One of the rotations that reversed EM averages over, in standard units.

    Attributes
    ----------
    loadings : ndarray of shape (n_features, n_components)
        Row j is normal about ``loadings[j]`` with covariance ``psi[j] * spread``.
    spread : ndarray of shape (n_components, n_components)
    noise_shape : float
    noise_scale : ndarray of shape (n_features,)
        ``psi[j]`` is inverse gamma with ``noise_shape`` and ``noise_scale[j]``.
    symmetry_gain : float
        The nats that averaging over rotations added to the plain variational bound.
    """

    loadings: Array
    spread: Array
    noise_shape: float
    noise_scale: Array
    symmetry_gain: float


def reverse_em(
    scatter: Scatter, n: int, start: Factors, prior: FactorPrior, **limits: Any
) -> Evidence:
    p, k = start.loadings.shape
    shape = prior.noise_shape + n / 2
    constant = shared_constant(prior, n, p) + p * math.lgamma(shape)
    constant += k * (p * math.log(prior.loading_precision) + n) / 2

    # The objective is the bound after the sweep, where its formula is short.
    def step(state: tuple[Array, Array, Array]) -> Step:
        loadings, log_scale, spread = state
        weighted = loadings * (shape * np.exp(-log_scale))[:, None]
        precision = np.eye(k) + loadings.T @ weighted + p * spread
        log_precision = 2 * np.log(np.linalg.cholesky(precision).diagonal()).sum()
        covariance = np.linalg.inv(precision)
        cross = n * scatter.times(weights := weighted @ covariance)
        between = weights.T @ cross
        squares = between + n * covariance
        spread = np.linalg.inv(prior.loading_precision * np.eye(k) + squares)
        loadings = cross @ spread
        residual = n * scatter.diagonal - (loadings * cross).sum(axis=1)
        log_scale = np.log(prior.noise_scale + residual / 2)
        value = constant - shape * log_scale.sum() + p / 2 * np.linalg.slogdet(spread)[1]
        value -= (np.trace(squares) + n * log_precision) / 2
        updated = loadings, log_scale, spread
        return Step(value, updated, extra=(updated, covariance, between))

    first = start.loadings, np.log(prior.noise_scale + n * start.noise / 2), np.eye(k) / n
    run = climb(step, first, rounding=1e-11, label="reverse EM", **limits)
    (loadings, log_scale, spread), covariance, between = run.extra
    scale = np.exp(log_scale)

    # The Bhattacharyya coefficient of q with each rotation of itself.
    overlaps = []
    for turns in np.array_split(_symmetries(k), 1 + len(_symmetries(k)) * p // 100_000):
        moves = np.eye(k) - turns
        factor_metric, factor_volume = _blend(covariance, turns, moves)
        loading_metric, loading_volume = _blend(spread, turns, moves)
        distances = ((loadings @ loading_metric) * loadings).sum(axis=2)
        overlaps.append(
            -(factor_metric * between).sum(axis=(1, 2)) / 8
            - (n * factor_volume + p * loading_volume) / 2
            - shape * np.log1p(distances / (8 * scale)).sum(axis=1)
        )
    gain = math.log(len(_symmetries(k))) - float(special.logsumexp(np.concatenate(overlaps)))
    return Evidence(
        run.objective + gain,
        "lower_bound",
        "reverse_em",
        posterior=FactorPosterior(loadings, spread, shape, scale, gain),
        n_iter=run.n_iter,
        converged=run.converged,
    )


def _blend(covariance: Array, turns: Array, moves: Array) -> tuple[Array, Array]:
    """Average a covariance with each of its rotations: the metric on moves, and the log growth."""
    blended = (covariance + turns @ covariance @ turns.mT) / 2
    growth = np.linalg.slogdet(blended)[1] - np.linalg.slogdet(covariance)[1]
    return moves.mT @ np.linalg.solve(blended, moves), growth


@functools.lru_cache(maxsize=8)
def _symmetries(k: int) -> Array:
    """A finite group of orthogonal matrices, under which the posterior does not change."""
    if k == 2:
        angles = np.arange(512) * (2 * np.pi / 512)
        cos, sin = np.cos(angles), np.sin(angles)
        turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
        return np.concatenate([turns, turns * [1, -1]])
    moved = min(k, _MOST_PERMUTED)
    orders = [[*order, *range(moved, k)] for order in itertools.permutations(range(moved))]
    signs = [[*sign, *[1] * (k - moved)] for sign in itertools.product((1, -1), repeat=moved)]
    return (np.eye(k)[orders][:, None] * np.array(signs)[:, None, :]).reshape(-1, k, k)
