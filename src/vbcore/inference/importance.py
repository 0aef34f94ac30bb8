"""Importance sampling from a Student-t that adapts to the integrand."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbcore._blocks import serial_blas
from vbcore._validation import check_integer, check_memory
from vbcore.inference.evidence import Evidence
from vbcore.inference.gaussian import BATCH, Gaussian

Array = NDArray[np.float64]

DEFAULT_DRAWS = 20_000
#: With fewer effective draws than this, the standard error cannot be trusted.
FEWEST_EFFECTIVE = 50
_ADAPTATIONS = 4


def importance_sample(
    log_joint: Callable[[Array], Array],
    start: Gaussian,
    *,
    n_draws: int = DEFAULT_DRAWS,
    random_state: Any = None,
) -> Evidence:
    """Estimate the log of the integral of ``exp(log_joint)``, with its standard error.

    ``log_joint`` takes points, one a row, at most 1024 at a time, and may give ``-inf``. The
    proposal moves from ``start`` towards the weighted moments of a few pilot samples; the
    estimate uses ``n_draws`` fresh draws. It is marked as not converged if a handful of draws
    carry the weight. ``posterior`` is the :class:`Gaussian` with the moments of the proposal.
    """
    n_draws = check_integer(n_draws, "n_draws", low=100)
    check_memory(32.0 * n_draws * len(start.mean), f"Sampling with n_draws={n_draws}")
    rng = np.random.default_rng(random_state)
    n_pilot = n_draws // (2 * _ADAPTATIONS)
    proposal = start
    with serial_blas():
        for _ in range(_ADAPTATIONS):
            proposal = _adapted(proposal, *_draw(log_joint, proposal, n_pilot, rng)[:2])
        _, weights, log_mean = _draw(log_joint, proposal, n_draws, rng)
    return Evidence(
        log_mean,
        "estimate",
        "sampling",
        std_error=float(weights.std(ddof=1)) * math.sqrt(n_draws),
        posterior=proposal,
        n_iter=_ADAPTATIONS * n_pilot + n_draws,
        converged=bool(1 / np.square(weights).sum() >= min(FEWEST_EFFECTIVE, n_draws / 10)),
    )


def _draw(
    log_joint: Callable[[Array], Array], proposal: Gaussian, n: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Draws in the proposal's own units, their normalised weights, and the log mean weight."""
    d = len(proposal.mean)
    # In many dimensions, a few degrees of freedom would put most draws at the wrong radius.
    df = max(5.0, d / 2)
    standard = rng.standard_normal((n, d)) * np.sqrt(df / rng.chisquare(df, (n, 1)))
    log_density = (
        math.lgamma((df + d) / 2)
        - math.lgamma(df / 2)
        - d / 2 * math.log(df / 2)
        - proposal.log_volume
        - (df + d) / 2 * np.log1p(np.square(standard).sum(axis=1) / df)
    )
    with np.errstate(all="ignore"):
        values = [log_joint(proposal.points(standard[i : i + BATCH])) for i in range(0, n, BATCH)]
    # NaN comes from overflow far out in the tails, where the integrand is 0.
    log_weights = np.fmax(np.concatenate(values) - log_density, -np.inf)
    if not math.isfinite(peak := log_weights.max()):
        raise FloatingPointError(f"Importance sampling: the largest log weight is {peak}.")
    weights = np.exp(log_weights - peak)
    return standard, weights / weights.sum(), float(peak + math.log(weights.mean()))


def _adapted(proposal: Gaussian, standard: Array, weights: Array) -> Gaussian:
    """Move towards the weighted moments, as far as their effective number of draws warrants."""
    d = len(proposal.mean)
    effective = 1 / np.square(weights).sum()
    mean = weights @ standard
    centred = standard - mean
    trust = effective / (effective + d * (d + 3))
    covariance = trust * (centred.T * weights) @ centred + (1 - trust) * np.eye(d)
    shift = mean * effective / (effective + 2 * d)
    return Gaussian(proposal.points(shift), proposal.factor @ np.linalg.cholesky(covariance))
