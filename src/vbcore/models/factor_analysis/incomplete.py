"""Maximum likelihood from rows with gaps: fill them in, then step as from a covariance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from vbcore import _kernels
from vbcore._blocks import map_blocks, row_blocks, sum_blocks
from vbcore.inference.driver import Run, Step, climb
from vbcore.models.factor_analysis import complete
from vbcore.models.factor_analysis.complete import Factors
from vbcore.models.factor_analysis.sample import Array, Sample, Scatter


def _blocks(rows: Array, k: int) -> list[slice]:
    p = rows.shape[1]
    return row_blocks(len(rows), min(30 * k + p * (2 + k * k / 10), 1e6 / p))


def condition(
    rows: Array, mean: Array, components: Array, noise: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Each row's expected factors, and the log density of its entries that are present."""
    scores, log_density = np.empty((len(rows), len(components))), np.empty(len(rows))

    def work(block: slice) -> None:
        _kernels.factors.condition(
            rows[block], mean, components, noise, scores[block], log_density[block]
        )

    map_blocks(work, _blocks(rows, len(components)), n_jobs)
    return scores, log_density


class Filled(NamedTuple):
    """The log likelihood, and the moments that the rows are expected to have had."""

    log_likelihood: float
    mean: Array
    covariance: Array


def fill(sample: Sample, mean: Array, factors: Factors, n_jobs: int | None) -> Filled:
    n, (p, k) = sample.n, factors.loadings.shape
    components, noise = np.ascontiguousarray(factors.loadings.T), factors.noise

    def work(block: slice) -> tuple[float, Array, Array]:
        rows = sample.partial[block]
        filled, spread, log_density = np.empty_like(rows), np.zeros((p, p)), np.empty(len(rows))
        scores = np.empty((len(rows), k))
        _kernels.factors.condition(
            rows, mean, components, noise, scores, log_density, filled, spread
        )
        squares = filled.T @ filled + spread + np.tril(spread, -1).T
        return log_density.sum(), filled.sum(axis=0), squares

    value, total, squares = sum_blocks(work, _blocks(sample.partial, k), n_jobs)
    share = 1 - len(sample.partial) / n
    cross = np.outer(sample.total / n - share * mean / 2, mean)
    about_mean = sample.scatter.times(np.eye(p)) - cross - cross.T
    value += complete.log_likelihood(Scatter(about_mean), n, factors, share)
    shift = (total + sample.total) / n - share * mean
    return Filled(value, mean + shift, about_mean + squares / n - np.outer(shift, shift))


def first_scatter(sample: Sample, n_jobs: int | None) -> Scatter:
    """The covariance that independent columns would lead one to expect."""
    p = len(sample.scale)
    independent = Factors(np.zeros((p, 1)), np.zeros(p))
    return Scatter(fill(sample, np.zeros(p), independent, n_jobs).covariance)


def maximise(
    sample: Sample, start: Factors, method: str, n_jobs: int | None, **options: Any
) -> Run:
    """The run's state is the mean and the `Factors`, and its extra the expected covariance."""

    def refit(covariance: Array, factors: Factors) -> Factors:
        scatter = Scatter(covariance)
        if method != "auto":
            return complete.em_step(scatter, sample.n, factors, expand=method == "fast_em").state
        limits: dict[str, Any] = {"tol": options["tol"] / 100, "max_iter": 100}
        loadings, log_noise = complete.maximise(scatter, sample.n, factors, method, **limits).state
        # Eigenvectors have arbitrary signs, which would spoil the driver's jumps.
        turn = linalg.orthogonal_procrustes(loadings, factors.loadings)[0]
        return Factors(loadings @ turn, log_noise)

    return _climb(sample, start, refit, n_jobs, accelerate=method == "auto", **options)


def saturated(sample: Sample, n_jobs: int | None, **options: Any) -> Run:
    """The fit of a normal distribution with any covariance."""

    def refit(covariance: Array, _: Any = None) -> Factors:
        # The kernel takes loadings and noise, and any covariance splits into those.
        values, vectors = np.linalg.eigh(covariance)
        if values[0] < complete.NOISE_FLOOR:
            raise ValueError("There is no test: the unrestricted covariance tends to be singular.")
        root = (vectors * np.sqrt(values - values[0] / 2)) @ vectors.T
        return Factors(root, np.full(len(values), np.log(values[0] / 2)))

    return _climb(sample, refit(np.eye(len(sample.scale))), refit, n_jobs, **options)


def _climb(
    sample: Sample,
    start: Factors,
    refit: Callable[[Array, Factors], Factors],
    n_jobs: int | None,
    **options: Any,
) -> Run:
    steady = complete.Steadier(sample.n)

    def step(state: tuple[Array, Factors]) -> Step:
        filled = fill(sample, *state, n_jobs)
        updated = filled.mean, refit(filled.covariance, state[1])
        return Step(steady(filled.log_likelihood, state[1]), updated, extra=filled.covariance)

    def project(state: tuple[Array, Factors]) -> tuple[Array, Factors]:
        mean, (loadings, log_noise) = state
        return mean, Factors(loadings, np.maximum(log_noise, np.log(complete.NOISE_FLOOR)))

    first = np.zeros(len(sample.scale)), start
    return climb(step, first, project=project, **options)
