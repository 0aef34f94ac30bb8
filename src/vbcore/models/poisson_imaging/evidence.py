"""The marginal likelihood of the counts, with each pixel exponential a priori."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from vbcore import _kernels
from vbcore._blocks import sparse_row_blocks, sum_blocks
from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.evidence import Evidence
from vbcore.inference.gaussian import Gaussian, laplace_at
from vbcore.inference.importance import importance_sample
from vbcore.inference.lbfgs import lbfgs
from vbcore.inference.newton import Quadratic, newton
from vbcore.inference.quadrature import LOG_STEP, NEGLIGIBLE, log_trapezoid
from vbcore.models.poisson_imaging.maximise import curvature
from vbcore.models.poisson_imaging.operators import Array
from vbcore.models.poisson_imaging.problem import Problem

#: The most pixels that each method takes.
MAX_PIXELS = {
    "reverse_em": 16_384,
    "reverse_fast_em": 16_384,
    "direct": 4096,
    "laplace": 4096,
    "sampling": 256,
}
#: The most non-zero entries of A, for the methods that write it out.
MAX_ENTRIES = 2_000_000

_LEGENDRE = special.roots_sh_legendre(48)
#: With shapes of at least this, every integrand of the direct bound dies within the nodes.
_LEAST_SHAPE = 0.5
_NODES = log_trapezoid(-16.0, 100.0)
#: Sums of terms as large as the counts lose more digits than a likelihood does.
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class PixelPosterior:
    """Independent pixels, with density proportional to ``(x + shift)**(shape - 1) exp(-rate x)``.

    Where ``shift`` is 0 that is a gamma distribution. Each array has the image's shape.

    Attributes
    ----------
    shape, rate, shift : ndarray
    mean : ndarray
        The expected image.
    """

    shape: Array
    rate: Array
    shift: Array
    mean: Array


def default_rate(problem: Problem) -> float:
    """The rate at which the prior expects the counts that exceed the background."""
    return problem.sensitivity.sum() / max(problem.total - problem.total_background, 1.0)


def reverse_em(problem: Problem, prior_rate: Array, shift: Array, **limits: Any) -> Evidence:
    """Hide which pixel sent each photon. ``shift`` moves background into the pixels."""
    run = _reverse(problem, prior_rate, shift, **limits)
    shape, rate = run.state**2 + 1, problem.sensitivity + prior_rate
    mean = _moments(shape, rate * shift)[2] / rate
    return _bound(problem, run, "reverse_em", shape, rate, shift, mean)


def _reverse(problem: Problem, prior_rate: Array, shift: Array, **limits: Any) -> Run:
    """The state is the square root of the photons that each pixel is expected to have sent."""
    rate = problem.sensitivity + prior_rate
    prior_terms = np.log(prior_rate / rate).sum()

    def step(root: Array) -> Step:
        entropy_terms, excess, _ = _moments(root**2 + 1, rate * shift)
        point = problem.at(excess / rate)
        value = point.log_likelihood + problem.sensitivity @ point.image + entropy_terms.sum()
        return Step(value + prior_terms, np.sqrt((point.image + shift) * point.back))

    start = np.sqrt((problem.level + shift) * problem.sensitivity)
    noise = _ROUNDING + 1e-15 * problem.total
    return climb(step, start, rounding=_ROUNDING, noise=noise, label="reverse EM", **limits)


def _moments(shape: Array, start: Array) -> tuple[Array, Array, Array]:
    """Three integrals of ``w**(shape - 1) exp(start - w)`` over ``w > start``.

    With Z its area and g the geometric mean of w, they are ``log Z - (shape - 1) log g``,
    ``g - start`` and ``E w - start``. Incomplete gamma functions underflow and lack the
    derivative that g needs, so this is Gauss-Legendre in log w, on each side of the peak.
    """
    peak = np.maximum(shape, start)
    with np.errstate(divide="ignore"):
        left = -NEGLIGIBLE / shape - np.sqrt(2 * NEGLIGIBLE / shape)
        left = np.maximum(left, np.log(start / peak))
        right = np.log1p((NEGLIGIBLE + np.sqrt(2 * NEGLIGIBLE * peak)) / peak)
        right = np.minimum(right, NEGLIGIBLE / (peak - shape))
    nodes, weights = _LEGENDRE
    area = log_moment = moment = np.zeros_like(peak)
    for side in (left, right):
        log_ratio = side[:, None] * nodes
        rise = np.expm1(log_ratio)
        density = np.exp(shape[:, None] * log_ratio - peak[:, None] * rise)
        area = area + np.abs(side) * (density @ weights)
        log_moment = log_moment + np.abs(side) * ((density * log_ratio) @ weights)
        moment = moment + np.abs(side) * ((density * rise) @ weights)
    above, mean_log = peak - start, log_moment / area
    return (
        np.log(peak * area) - above - (shape - 1) * mean_log,
        above + peak * np.expm1(mean_log),
        above + peak * moment / area,
    )


def _bound(problem: Problem, run: Run, method: str, *parts: Array) -> Evidence:
    return Evidence(
        float(run.objective),
        "lower_bound",
        method,
        posterior=PixelPosterior(*map(problem.operator.frame, parts)),
        n_iter=run.n_iter,
        converged=run.converged,
    )


def _rough_shapes(problem: Problem, prior_rate: Array, max_iter: int) -> Array:
    run = _reverse(problem, prior_rate, 0 * prior_rate, tol=0.01, max_iter=min(max_iter, 100))
    return run.state**2 + 1


def direct(problem: Problem, prior_rate: Array, n_jobs: int | None, **limits: Any) -> Evidence:
    """Gamma pixels, with nothing hidden."""
    matrix, n = problem.matrix(MAX_ENTRIES), problem.n_pixels
    indptr, indices = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp)
    counts, background = np.maximum(problem.counts, 0), problem.backgrounds.copy()
    blocks = sparse_row_blocks(indptr, ns_per_entry=50.0)
    rate = problem.sensitivity + prior_rate
    constant = np.log(prior_rate).sum() - special.gammaln(counts + 1).sum()
    constant -= problem.total_background
    first_shape = _rough_shapes(problem, prior_rate, limits["max_iter"])

    # Log shapes and log means, scaled so that the bound's curvature is about 1.
    def unpack(x: Array) -> tuple[Array, Array]:
        return np.exp(x[:n]), first_shape / rate * np.exp(x[n:] / np.sqrt(first_shape))

    def objective(x: Array) -> tuple[float, Array]:
        shape, mean = unpack(x)

        def work(rows: slice) -> tuple[float, Array]:
            slopes = np.zeros((2, n))
            return _kernels.photons.expected_logs(
                indptr[rows.start : rows.stop + 1], indices, matrix.data, counts[rows],
                background[rows], shape, mean, _NODES, LOG_STEP, *slopes,
            ), slopes  # fmt: skip

        value, (by_shape, by_mean) = sum_blocks(work, blocks, n_jobs)
        entropy, entropy_slope = _unit_gamma_entropy(shape)
        value += constant + (entropy + np.log(mean) - rate * mean).sum()
        by_mean = (by_mean + 1 - rate * mean) / np.sqrt(first_shape)
        return value, np.concatenate([by_shape + entropy_slope, by_mean])

    start = np.concatenate([np.log(first_shape), np.zeros(n)])
    lower = np.repeat([math.log(_LEAST_SHAPE), -np.inf], n)
    run = lbfgs(objective, start, lower=lower, rounding=_ROUNDING, label="direct", **limits)
    shape, mean = unpack(run.state)
    return _bound(problem, run, "direct", shape, shape / mean, np.zeros(n), mean)


def _unit_gamma_entropy(shape: Array) -> tuple[Array, Array]:
    """The entropy of a gamma distribution with mean 1, and its derivative in the log shape."""
    entropy = shape - np.log(shape) + special.gammaln(shape) + (1 - shape) * special.digamma(shape)
    slope = shape - 1 + shape * (1 - shape) * special.polygamma(1, shape)
    # Those terms cancel at large shapes, where the series is exact to rounding.
    series = (np.log(2 * np.pi / shape) + 1) / 2 - (1 / 3 + 1 / (12 * shape)) / shape
    is_large = shape > 1e4
    series_slope = (1 / 3 + 1 / (6 * shape)) / shape - 1 / 2
    return np.where(is_large, series, entropy), np.where(is_large, series_slope, slope)


def laplace(problem: Problem, prior_rate: Array, **limits: Any) -> Evidence:
    """A Gaussian in the logs of the pixels."""
    matrix, counts = problem.matrix(MAX_ENTRIES), np.maximum(problem.counts, 0)
    rate = problem.sensitivity + prior_rate

    def expand(logs: Array) -> Quadratic:
        point = problem.at(x := np.exp(logs))
        value = point.log_likelihood + (np.log(prior_rate) - prior_rate * x + logs).sum()
        pull = x * (point.back - rate)
        bend = curvature(matrix @ sparse.diags_array(x), counts, point.mean)
        # At the mode the pull is -1, which makes this the Hessian.
        bend[np.diag_indices_from(bend)] += np.maximum(-pull, 1)
        return Quadratic(value, pull + 1, bend)

    start = np.log(_rough_shapes(problem, prior_rate, limits["max_iter"]) / rate)
    run = newton(expand, start, longest=2.0, label="Laplace", **limits)
    result = laplace_at(run, run.extra.curvature)
    # The prior of a pixel that no bin sees integrates to 1, not to Laplace's value.
    unseen = np.count_nonzero(problem.sensitivity == 0) * (1 - math.log(2 * math.pi) / 2)
    return replace(result, log_evidence=float(result.log_evidence + unseen))


def sampling(
    problem: Problem, prior_rate: Array, n_draws: int, random_state: Any, **limits: Any
) -> Evidence:
    """Importance sampling in the square roots of the pixels, where the tails are light."""
    lit = problem.counts > 0
    matrix, counts = problem.matrix(MAX_ENTRIES)[lit], problem.counts[lit]
    background, rate = problem.backgrounds[lit], problem.sensitivity + prior_rate
    constant = np.log(2 * prior_rate).sum() - special.gammaln(counts + 1).sum()
    constant -= problem.total_background
    chunks = sparse_row_blocks(matrix.indptr, ns_per_entry=50.0, ns_per_row=1000.0)

    def log_joint(roots: Array) -> Array:
        images = np.square(roots.T)
        value = constant - rate @ images + np.log(np.maximum(roots, 0)).sum(axis=1)
        for rows in chunks:
            value += counts[rows] @ np.log(matrix[rows] @ images + background[rows, None])
        return value

    in_logs = laplace(problem, prior_rate, **limits).posterior
    root = np.exp(in_logs.mean / 2)
    start = Gaussian(root, root[:, None] / 2 * in_logs.factor)
    return importance_sample(log_joint, start, n_draws=n_draws, random_state=random_state)
