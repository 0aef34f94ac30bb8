"""Maximum likelihood from a covariance: plain EM, parameter expansion, and the profile."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.lbfgs import lbfgs
from vbcore.models.factor_analysis.sample import Array, Scatter

#: No noise variance falls below this share of its column's variance.
NOISE_FLOOR = 1e-6
#: Eigenvalues larger than this swamp the digits of those near 1.
_HUGE = 1e3
#: With many columns, eigenvectors are dear and expanded EM often needs only a few passes.
MANY_COLUMNS, _OPENING_PASSES = 64, 25


class Factors(NamedTuple):
    """The covariance ``loadings @ loadings.T + diag(exp(log_noise))``, in standard units."""

    loadings: Array
    log_noise: Array

    @property
    def noise(self) -> Array:
        return np.exp(self.log_noise)


def first_noise(scatter: Scatter, k: int) -> Array:
    """Joreskog's start: a little less than what regression on the other columns leaves."""
    whitener = scatter.whitener
    unexplained = scatter.diagonal if whitener is None else 1 / np.square(whitener).sum(axis=0)
    return np.maximum((1 - k / (2 * len(unexplained))) * unexplained, 100 * NOISE_FLOOR)


def first_factors(scatter: Scatter, noise: Array, k: int) -> Factors:
    """The best loadings for this noise, but with no column at 0, which EM cannot leave."""
    values, vectors = scatter.leading(noise**-0.5, k)
    return Factors(np.sqrt(np.outer(noise, np.maximum(values - 1, 0.01))) * vectors, np.log(noise))


def maximise(scatter: Scatter, n: int, start: Factors, method: str, **options: Any) -> Run:
    """The run's state is the `Factors` reached."""

    def iterate(**changes: Any) -> Run:
        steady = Steadier(n)

        def step(factors: Factors) -> Step:
            result = em_step(scatter, n, factors, expand=method != "em")
            return Step(steady(result.objective, factors), result.state)

        return climb(step, start, accelerate=False, **options | changes)

    if method != "auto":
        return iterate()
    if len(start.log_noise) < MANY_COLUMNS:
        return profile(scatter, n, start, **options)
    opening = iterate(tol=options["tol"] / 10, max_iter=min(options["max_iter"], _OPENING_PASSES))
    options["max_iter"] -= opening.n_iter
    if opening.converged or not options["max_iter"]:
        return opening
    rest = profile(scatter, n, opening.state, **options)
    return replace(rest, history=np.concatenate([opening.history, rest.history]))


class Steadier:
    """Levels the falls of a log likelihood that are rounding, which grows as the noise shrinks."""

    def __init__(self, n: int) -> None:
        self._n, self._best = n, -math.inf

    def __call__(self, value: float, factors: Factors) -> float:
        if value > self._best:
            self._best = value
        rounding = 1e-14 * self._n * np.exp(-factors.log_noise).sum()
        return self._best if value >= self._best - rounding else value


class Regression(NamedTuple):
    """The factors given a complete row y are N(weights.T @ y, covariance)."""

    weights: Array
    covariance: Array
    #: Of the rows' covariance.
    log_determinant: float


def regression(factors: Factors) -> Regression:
    # By SVD, since I + W' Psi^-1 W loses its small eigenvalues when some noise is near 0.
    inverse_sd = np.exp(-factors.log_noise / 2)[:, None]
    left, sizes, right = np.linalg.svd(factors.loadings * inverse_sd, full_matrices=False)
    shrink = 1 / (1 + sizes**2)
    weights = (inverse_sd * left * (sizes * shrink)) @ right
    log_determinant = factors.log_noise.sum() - np.log(shrink).sum()
    return Regression(weights, (right.T * shrink) @ right, log_determinant)


def log_likelihood(scatter: Scatter, n: int, factors: Factors, share: float = 1.0) -> float:
    """Of ``share * n`` rows whose sum of squares about the mean is ``n * scatter``."""
    fit = regression(factors)
    return _log_likelihood(scatter, n, factors, fit, scatter.times(fit.weights), share)


def _log_likelihood(
    scatter: Scatter, n: int, factors: Factors, fit: Regression, cross: Array, share: float
) -> float:
    trace = ((scatter.diagonal - (factors.loadings * cross).sum(axis=1)) / factors.noise).sum()
    return -n / 2 * (share * (len(cross) * math.log(2 * math.pi) + fit.log_determinant) + trace)


def em_step(scatter: Scatter, n: int, factors: Factors, *, expand: bool) -> Step:
    """With ``expand``, the factors' covariance is fitted too and folded into the loadings."""
    fit = regression(factors)
    cross = scatter.times(fit.weights)
    root = np.linalg.cholesky(fit.weights.T @ cross + fit.covariance)
    inverse = linalg.lapack.dtrtri(root, lower=True)[0]
    expanded = cross @ inverse.T
    noise = np.maximum(scatter.diagonal - np.square(expanded).sum(axis=1), NOISE_FLOOR)
    updated = Factors(expanded if expand else expanded @ inverse, np.log(noise))
    return Step(_log_likelihood(scatter, n, factors, fit, cross, 1.0), updated)


def profile(scatter: Scatter, n: int, start: Factors, **options: Any) -> Run:
    """L-BFGS-B in the log noise, with the loadings solved for by an eigendecomposition."""
    p, k = start.loadings.shape
    # In these units the curvature is about 1.
    unit = math.sqrt(2 / n)

    def solve(log_noise: Array) -> tuple[Array, Array]:
        values, vectors = scatter.leading(np.exp(-log_noise / 2), k)
        return np.maximum(values - 1, 0), vectors

    def objective(x: Array) -> tuple[float, Array]:
        log_noise = x * unit
        ratios = scatter.diagonal * np.exp(-log_noise)
        found = _by_inverse(scatter, log_noise, k) if ratios.max() > _HUGE else None
        if found is None:
            signal, vectors = solve(log_noise)
            misfit = (log_noise + ratios).sum() + (np.log1p(signal) - signal).sum()
            found = misfit, ratios - 1 - np.square(vectors) @ signal
        return -n / 2 * (p * math.log(2 * math.pi) + found[0]), n / 2 * unit * found[1]

    # No noise variance at a maximum exceeds its column's.
    options |= {"lower": math.log(NOISE_FLOOR) / unit, "upper": np.log(2 * scatter.diagonal) / unit}
    rounding = 1e-10 if scatter.whitener is None else 1e-12
    run = lbfgs(objective, start.log_noise / unit, rounding=rounding, **options)
    log_noise = run.state * unit
    signal, vectors = solve(log_noise)
    loadings = np.sqrt(np.outer(np.exp(log_noise), signal)) * vectors
    return replace(run, state=Factors(loadings, log_noise))


def _by_inverse(scatter: Scatter, log_noise: Array, k: int) -> tuple[float, Array] | None:
    """The profile's misfit and slope from the inverse of S, in which tiny noise does no harm."""
    if scatter.whitener is None:
        return None
    root = scatter.whitener * np.exp(log_noise / 2)
    reciprocals, vectors = np.linalg.eigh(root.T @ root)
    if reciprocals[-1] > _HUGE:
        return None
    rest = (np.arange(len(root)) >= k) | (reciprocals >= 1)
    excess = 1 / reciprocals[rest] - 1
    least = len(root) - 2 * np.log(scatter.whitener.diagonal()).sum()
    return least + (excess - np.log1p(excess)).sum(), np.square(vectors[:, rest]) @ excess


def heywood_cases(scatter: Scatter, factors: Factors) -> Any:
    """The columns whose best noise variance, with all else held, is at the floor or below."""
    fit, noise = regression(factors), factors.noise
    # Column j of the inverse covariance is (e_j - weights @ loadings[j]) / noise[j].
    cross, loadings = scatter.times(fit.weights), factors.loadings
    kept = 1 - (fit.weights * loadings).sum(axis=1)
    misfit = scatter.diagonal + ((loadings @ (fit.weights.T @ cross) - 2 * cross) * loadings).sum(1)
    with np.errstate(all="ignore"):
        best = noise + (misfit - kept * noise) / kept**2
    # Near the floor that formula has no digits left.
    return (noise < 10 * NOISE_FLOOR) | (best <= NOISE_FLOOR)
