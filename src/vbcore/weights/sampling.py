"""The evidence by sequential Monte Carlo, from the prior to the posterior by tempering.

The particles form islands that never trade members, so the spread of their estimates gives the
standard error. They share only the temperatures and the sizes of their moves.
"""

import math
from typing import Any

import numpy as np
from scipy import optimize, special

from vbcore import _kernels
from vbcore._blocks import map_blocks, row_blocks, serial_blas
from vbcore._validation import check_integer, check_memory
from vbcore.weights.posterior import match_moments
from vbcore.weights.problems import Array, Problems

N_ISLANDS = 16
#: The share of the particles that stays effective from one temperature to the next.
_KEPT = 0.7
#: With fewer effective islands than this, the standard error cannot be trusted.
_FEWEST_ISLANDS = 3


def sample_evidence(
    problems: Problems,
    alpha: Array,
    n_particles: int,
    max_iter: int,
    random_state: Any,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Each problem's summary, which ends with its standard error, and its matched Dirichlet."""
    island_size = check_integer(n_particles, "n_particles", low=8 * N_ISLANDS) // N_ISLANDS
    check_memory(64.0 * n_particles * len(alpha), f"Sampling with n_particles={n_particles}")
    entropy = int(np.random.default_rng(random_state).integers(2**63))
    summary, a = problems.outputs()

    def work(index: int) -> None:
        table, counts, log_scale = problems.rescaled(index)
        rng = np.random.default_rng([entropy, index])
        particles = _Particles(table, counts, alpha, island_size, rng)
        log_areas, n_stages, arrived = particles.anneal(max_iter)
        shares = special.softmax(log_areas)
        summary[index] = (
            special.logsumexp(log_areas) - math.log(N_ISLANDS) + log_scale,
            n_stages,
            arrived and 1 / np.square(shares).sum() >= _FEWEST_ISLANDS,
            shares.std(ddof=1) * math.sqrt(N_ISLANDS),
        )
        a[index] = particles.dirichlet(np.repeat(shares / island_size, island_size))

    with serial_blas():
        map_blocks(work, range(problems.size), n_jobs)
    return summary, a


class _Particles:
    """Log weights, one particle a column. In them the prior's density is ``prod w ** alpha``."""

    def __init__(
        self, table: Any, counts: Array, alpha: Array, island_size: int, rng: np.random.Generator
    ) -> None:
        self._table, self._counts, self._alpha = table, counts, alpha
        self._island_size, self._rng = island_size, rng
        shape = (len(alpha), N_ISLANDS * island_size)
        self._members = np.arange(shape[1])
        # Gamma(a) is Gamma(a + 1) U^(1/a), whose logarithm does not underflow for a small a.
        logs = np.log(rng.gamma(alpha[:, None] + 1, size=shape))
        self._logs, self._likelihood = self._assess(
            logs - rng.exponential(size=shape) / alpha[:, None]
        )
        self._heat = 0.0

    def anneal(self, max_stages: int) -> tuple[Array, int, bool]:
        """Each island's estimate, the stages taken, and whether they were enough."""
        log_areas = np.zeros(N_ISLANDS)
        for stage in range(1, max_stages + 1):
            rise = self._next_rise()
            is_last = rise is None or stage == max_stages
            step = 1 - self._heat if rise is None or is_last else rise
            log_masses = step * self._likelihood.reshape(N_ISLANDS, -1)
            log_areas += special.logsumexp(log_masses, axis=1) - math.log(self._island_size)
            self._heat += step
            self._resample(special.softmax(log_masses, axis=1))
            self._move()
            if is_last:
                break
        return log_areas, stage, rise is None

    def dirichlet(self, masses: Array) -> Array:
        w = np.exp(self._logs)
        mean = np.maximum(w @ masses, np.finfo(float).tiny)
        variance = (np.square(w - mean[:, None]) @ masses).sum()
        return match_moments(mean[None], np.array([max(variance, 1e-300)]))[0]

    def _assess(self, logs: Array) -> tuple[Array, Array]:
        """Normalise log weights in place, and return them with their log likelihoods."""
        logs -= logs.max(axis=0)
        w = _in_place("exp", np.maximum(logs, -600))
        totals = w.sum(axis=0)
        w /= totals
        logs -= np.log(totals)
        likelihood = np.zeros(len(totals))
        for rows in row_blocks(len(self._counts), 30.0 * len(totals)):
            likelihood += self._counts[rows] @ _in_place("log", self._table[rows] @ w)
        return logs, likelihood

    def _next_rise(self) -> float | None:
        """The next rise in the likelihood's power, or None if it can go all the way to 1."""
        below = self._likelihood - self._likelihood.max()

        def surplus(log_rise: float) -> float:
            masses = np.exp(math.exp(log_rise) * below)
            return masses.mean() ** 2 / np.square(masses).mean() - _KEPT

        if self._heat >= 1 or surplus(rest := math.log(1 - self._heat)) >= 0:
            return None
        return math.exp(optimize.brentq(surplus, -100, rest, xtol=0.02))

    def _resample(self, masses: Array) -> None:
        """Systematically, within each island."""
        edges = np.minimum(masses.cumsum(axis=1), 1) * self._island_size
        edges[:, -1] = self._island_size
        reached = np.floor(edges + self._rng.random((N_ISLANDS, 1))).astype(np.intp)
        parents = np.repeat(self._members, np.diff(reached, axis=1, prepend=0).ravel())
        self._logs, self._likelihood = self._logs.take(parents, axis=1), self._likelihood[parents]

    def _move(self) -> None:
        """Metropolis moves with symmetric proposals, of three kinds."""
        rng, (K, size) = self._rng, self._logs.shape
        spreads = self._logs.std(axis=1)
        for turn in range(max(2 * K, 8)):
            # One weight against the rest, on scales from within a mode to across modes.
            logs = self._logs.copy()
            scales = np.exp(rng.normal(0.7, 0.8, size))
            logs[turn % K] += spreads[turn % K] * scales * rng.standard_normal(size)
            self._offer(logs)
            if turn % 2:
                # Along the gap between two other particles, which follows any narrow ridge.
                one, other = (self._logs.take(rng.permutation(size), axis=1) for _ in range(2))
                self._offer(self._logs + (one - other) * (scales / (2 * math.sqrt(K))))
            elif turn % 4 == 0:
                # An exchange, since a sparse prior leaves rival components as separate modes.
                logs, pair = self._logs.copy(), rng.integers(K, size=(2, size))
                logs[pair, self._members] = self._logs[pair[::-1], self._members]
                self._offer(logs)

    def _offer(self, logs: Array) -> None:
        logs, likelihood = self._assess(logs)
        gain = self._heat * (likelihood - self._likelihood) + self._alpha @ (logs - self._logs)
        is_taken = gain > -self._rng.exponential(size=len(gain))
        self._logs = np.where(is_taken, logs, self._logs)
        self._likelihood = np.where(is_taken, likelihood, self._likelihood)


def _in_place(function: str, values: Array) -> Array:
    values = np.ascontiguousarray(values)
    _kernels.special.apply(function, values.reshape(-1), values.reshape(-1))
    return values
