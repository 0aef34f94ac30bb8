"""The evidence of a mixture of fixed components."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbcore import _kernels
from vbcore._validation import check_choice, check_integer, check_memory, check_number
from vbcore.inference.driver import warn_unconverged
from vbcore.inference.evidence import Evidence, Kind
from vbcore.weights.bounds import BOUNDS, climb_bounds
from vbcore.weights.posterior import DirichletPosterior, match_moments
from vbcore.weights.prior import choose_alpha
from vbcore.weights.problems import (
    CONVERGED,
    EXTRA,
    VALUE,
    Array,
    Problems,
    read_alpha,
    read_problems,
)
from vbcore.weights.sparse_bounds import climb_sparse_bounds

KINDS: dict[str, Kind] = {
    "reverse_em": "lower_bound",
    "pilla_lindsay": "lower_bound",
    "direct": "lower_bound",
    "laplace": "approximation",
    "exact": "exact",
    "sampling": "estimate",
}
#: The urn takes K * C(N + K, K) steps, of about two nanoseconds each.
MOST_URN_STEPS = 10**9


def integrate_weights(
    L: Any,
    alpha: ArrayLike | str = 1.0,
    sample_weight: Any = None,
    method: str = "direct",
    *,
    log: bool = False,
    tol: float = 1e-6,
    max_iter: int = 10_000,
    n_particles: int = 2048,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> Evidence:
    """Integrate the weights out of a mixture of fixed components.

    The evidence is the mean of ``prod_i (L[i] @ w) ** sample_weight[i]`` over
    ``w ~ Dirichlet(alpha)``.

    Parameters
    ----------
    L : array_like or sparse matrix of shape (n, K), or array_like of shape (B, n, K)
        The likelihood of each observation under each component. Three dimensions make a batch.
    alpha : float, array_like of shape (K,), or "auto"
        The prior, from 1e-10 to 1e8. "auto" maximises the summed bound of a batch: the method's
        own, or "direct" if the method is not a bound.
    sample_weight : array_like of shape (n,), or array_like or sparse matrix of shape (B, n)
        How many times each observation was seen; it may be fractional. Two dimensions make a
        batch, which shares L if L has two dimensions.
    method : {"direct", "pilla_lindsay", "reverse_em", "laplace", "exact", "sampling"}
        The first three are lower bounds, tightest first. "exact" serves any problem with
        K <= 2; otherwise it needs whole counts, and ``K * comb(N + K, K)`` of at most 1e9.
    log : bool
        L holds log likelihoods.
    tol : float
        A search stops when about this many nats are left to gain, for each problem.
    max_iter : int
        The most passes over one problem, for each bound on the way to the one asked for.
    n_particles : int
        For "sampling". The standard error falls with its square root.
    random_state : int, numpy.random.Generator or None
        For "sampling".
    n_jobs : int or None
        Threads that share a batch. None uses every core.

    Returns
    -------
    Evidence
        Its ``posterior`` is a :class:`~vbcore.weights.DirichletPosterior`. For a batch, its
        numbers are arrays with one entry a problem.

    Examples
    --------
    >>> L = [[0.9, 0.2], [0.1, 0.8]]
    >>> round(integrate_weights(L, sample_weight=[7, 3]).log_evidence, 4)
    -6.8536
    """
    check_choice(method, "method", KINDS)
    tol, max_iter = check_number(tol, "tol"), check_integer(max_iter, "max_iter")
    problems = read_problems(L, sample_weight, log)
    if not problems.stays_sparse or method == "laplace":
        problems = problems.dense()
    is_settled = True
    if isinstance(alpha, str):
        check_choice(alpha, "alpha, if not a number,", ["auto"])
        bound = method if method in BOUNDS else "direct"
        prior, search = choose_alpha(problems, bound, tol, max_iter, n_jobs)
        if not (is_settled := search.converged):
            warn_unconverged("The search for alpha", search.n_iter, "Raise tol, or set alpha.")
    else:
        prior = read_alpha(alpha, problems.n_components)

    advice = "Raise max_iter or tol."
    if problems.n_components == 1:  # every method is exact
        summary, a = climb_bounds(problems, prior, "reverse_em", tol, max_iter, n_jobs)
        summary[:, EXTRA] = 0
    elif method in BOUNDS and problems.stays_sparse:
        summary, a = climb_sparse_bounds(problems, prior, method, tol, max_iter)
    elif method in BOUNDS:
        summary, a = climb_bounds(problems, prior, method, tol, max_iter, n_jobs)
    elif method == "laplace":
        check_memory(24.0 * problems.n_components**2, "The Hessian of Laplace's method")
        blocks = problems.blocks(10 + problems.n_components, 1000 + problems.n_components**3)
        kernel = _kernels.weights_fit.laplace
        summary, a = problems.solve(kernel, blocks, n_jobs, prior, tol, max_iter)
    elif method == "exact":
        summary, a = _exact(problems, prior, n_jobs)
    else:
        summary, a = _sample(problems, prior, n_particles, max_iter, random_state, n_jobs)
        advice = 'Raise n_particles or max_iter, or use method="direct".'

    if early := problems.stopped_early(summary, f"integrate_weights({method!r})"):
        warn_unconverged(*early, advice)
    n_iter, converged = problems.progress(summary)
    return Evidence(
        problems.unpack(summary[:, VALUE]),
        KINDS[method],
        method,
        std_error=problems.unpack(summary[:, EXTRA]) if method == "sampling" else None,
        posterior=DirichletPosterior(problems.unpack(a)),
        alpha=prior,
        n_iter=n_iter,
        converged=converged & is_settled,
    )


def _exact(problems: Problems, alpha: Array, n_jobs: int | None) -> tuple[Array, Array]:
    K, most_draws, ns_per_problem = problems.n_components, 0, 5000.0
    if K > 2 and problems.size:
        if problems.counts is not None and (problems.counts % 1).any():
            raise ValueError(
                'method="exact" needs whole counts when there are more than two components, '
                'but sample_weight holds fractions. Use "direct" or "sampling".'
            )
        totals = problems.totals()
        most_draws = int(totals.max())
        # The first test spares the second a huge number.
        if min(most_draws, K) > 30 or K * math.comb(most_draws + K, K) > MOST_URN_STEPS:
            which = f" in problem {totals.argmax()}" if problems.is_batch else ""
            raise ValueError(
                f'method="exact" is limited to K * comb(N + K, K) <= {MOST_URN_STEPS:.0e}, which '
                f'K = {K} components and N = {most_draws} observations{which} exceed. Use "direct" '
                'or "sampling".'
            )
        ns_per_problem = 2.0 * K * math.comb(most_draws + K, K)
    kernel, blocks = _kernels.weights_exact.integrate, problems.blocks(50.0, ns_per_problem)
    summary, mean = problems.dense().solve(kernel, blocks, n_jobs, alpha, most_draws)
    return summary, match_moments(mean, summary[:, EXTRA])


def _sample(
    problems: Problems,
    alpha: Array,
    n_particles: int,
    max_iter: int,
    random_state: Any,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    kernels, K = _kernels.weights_sampling, problems.n_components
    check_integer(n_particles, "n_particles", low=8 * kernels.N_ISLANDS)
    check_memory(64.0 * n_particles * K, f"Sampling with n_particles={n_particles}")
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    seed = int(np.random.default_rng(random_state).integers(2**63))
    problems, variance = problems.dense(), np.empty(problems.size)
    settings = (variance, alpha, n_particles // kernels.N_ISLANDS, max_iter, seed)
    blocks = problems.blocks(2.0 * n_particles * K, 100.0 * n_particles * K)
    summary, mean = problems.solve(kernels.sample, blocks, n_jobs, *settings)
    # Particles that all miss a mode agree with each other, but fall short of a guarantee.
    floor = climb_bounds(problems, alpha, "direct", 1e-3, 1000, n_jobs)[0][:, VALUE]
    margin = 6 * summary[:, EXTRA] + 0.1 + 1e-13 * (np.abs(floor) + problems.totals())
    summary[summary[:, VALUE] + margin < floor, CONVERGED] = False
    return summary, match_moments(mean, variance)
