"""The Student-t likelihood integrated over location and scatter, for a given df."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from vbcore import _kernels
from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.evidence import Evidence
from vbcore.inference.gaussian import laplace
from vbcore.inference.importance import importance_sample
from vbcore.inference.lbfgs import lbfgs
from vbcore.inference.quadrature import LOG_STEP, log_trapezoid
from vbcore.models._table import Table
from vbcore.models._wishart import InverseWishart, half_dfs
from vbcore.models.student_t import density
from vbcore.models.student_t.prior import Prior

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class StudentTPosterior:
    """The scatter follows ``scatter``; given it, the location is N(location, it / strength).

    Attributes
    ----------
    location : ndarray of shape (p,)
    strength : float
    scatter : InverseWishart
    df : float
        Of the Student-t itself, which was held fixed.
    """

    location: Array
    strength: float
    scatter: InverseWishart
    df: float


class _Belief(NamedTuple):
    """A normal-inverse-Wishart, by the map that whitens under its mean precision."""

    affine: Array
    wishart_df: float
    strength: float


class Integral:
    """The evidence of a table, in the data's own units."""

    def __init__(self, table: Table, eta: float, prior: Prior, **limits: Any) -> None:
        self.table, self.eta, self.prior, self.limits = table, eta, prior, limits
        self.n, self.p = float(table.weights.sum()), table.width - 1
        self.count = self.n + prior.wishart.df
        self.pull = prior.moments
        self.half = (1 + self.p * eta) / 2
        log_units = np.log(table.frame[1]).sum()
        self.constant = self.n * (density.log_constant(eta, self.p)[0] + log_units)

    def by(self, method: str, sampling: dict[str, Any]) -> Evidence:
        run = self._reverse_em(is_fast=method == "reverse_fast_em")
        if method in ("laplace", "sampling"):
            found = self._approximate(run.state.affine, sampling if method == "sampling" else None)
            return replace(found, posterior=None)
        n_iter = run.n_iter
        # For the Gaussian nothing is hidden, and every bound is already exact.
        if method == "direct" and self.eta > 0:
            run = self._direct(run.state)
            n_iter += run.n_iter
        return Evidence(
            float(run.objective),
            "lower_bound",
            method,
            posterior=self._posterior(run.state),
            n_iter=n_iter,
            converged=run.converged,
        )

    def _posterior(self, q: _Belief) -> StudentTPosterior:
        centre, inverse_scale = self.table.frame
        location, scatter = density.location_and_scatter(q.affine)
        wishart = InverseWishart(q.wishart_df, q.wishart_df * scatter)
        return StudentTPosterior(
            centre + location / inverse_scale,
            q.strength,
            wishart.mapped(np.diag(1 / inverse_scale)),
            1 / self.eta if self.eta else math.inf,
        )

    def _shared_terms(self, q: _Belief) -> tuple[float, float, float]:
        """Every bound but for its sum over rows, and its slopes in the df and log strength."""
        spread, slope = self.prior.wishart.spread_terms(self.n, q.wishart_df)
        ratio = self.prior.strength / q.strength
        value = self.constant + spread + self.count * density.log_determinant(q.affine)
        value -= ((q.affine @ self.pull) * q.affine).sum() / 2
        return value - self.p / 2 * (ratio - 1 - math.log(ratio)), slope, self.p / 2 * (ratio - 1)

    def _reverse_em(self, *, is_fast: bool) -> Run:
        """Hide each row's weight divided by |scatter| ** power. The run's state is a `_Belief`."""
        table, p = self.table, self.p
        power = self.eta / (1 + p * self.eta) if is_fast else 0.0

        def step(state: Any) -> Step:
            q = _Belief(density.whitening(*state[:2]), *map(math.exp, state[2:]))
            shrink = 1 - 2 * power / q.wishart_df
            distances = shrink * table.squared_norms(q.affine) + p / q.strength
            sums, weights = density.tail_sums(table, distances, self.eta)
            bound = self._shared_terms(q)[0] - self.half * sums[0]
            moments = table.moments(weights)
            location, squares = density.centred(shrink * moments + self.pull)
            scatter, df = squares / self.count, self.count
            if power:
                bound -= self.n / 2 * _jensen_gap(q.wishart_df, power, p)[0]
                affine = density.whitening(location, scatter)
                df = self._best_df(power, ((affine @ moments) * affine).sum())
            strength = self.prior.strength + moments[0, 0]
            return Step(bound, (location, scatter, math.log(df), math.log(strength)), extra=q)

        start = (np.zeros(p), np.eye(p), math.log(self.count + 2), math.log(self.n))
        run = climb(step, start, rounding=1e-11, label="reverse EM", **self.limits)
        return replace(run, state=run.extra)

    def _best_df(self, power: float, weighted_distance: float) -> float:
        least = self.p - 1 + 2 * power

        def slope(log_excess: float) -> float:
            df = least + math.exp(log_excess)
            return (
                self.prior.wishart.spread_terms(self.n, df)[1]
                - self.n / 2 * _jensen_gap(df, power, self.p)[1]
                - power * weighted_distance / df**2
            )

        low = high = math.log(self.count)
        while slope(high) > 0:
            low, high = high, high + 1
        while slope(low) <= 0:
            low, high = low - 1, low
        return least + math.exp(optimize.brentq(slope, low, high, xtol=1e-10))

    def _maps(self, x: Array, start: Array) -> tuple[Array, Array]:
        """Maps near ``start``, in coordinates of about unit posterior variance."""
        small = density.small_maps(x / math.sqrt(self.count), self.p)
        return small, small @ density.squared(start)

    def _gradient(self, small: Array, start: Array, weights: Array, powers: Any) -> Array:
        """In those coordinates, of ``powers @ log diag`` less half the weighted distances."""
        square = density.squared(start)
        slope = -small @ square @ (self.table.moments(weights) + self.pull) @ square.T
        rows = np.arange(self.p)
        slope[rows, rows + 1] = slope[rows, rows + 1] * small[rows, rows + 1] + powers
        return slope[density.free_entries(self.p)] / math.sqrt(self.count)

    def _direct(self, start: _Belief) -> Run:
        """Hide nothing: average the log density itself, by quadrature."""
        table, p, eta = self.table, self.p, self.eta

        def belief(x: Array) -> _Belief:
            df = p - 1 + (start.wishart_df - p + 1) * math.exp(x[-2] / p)
            strength = start.strength * math.exp(x[-1] / math.sqrt(p))
            return _Belief(self._maps(x[:-2], start.affine)[1], df, strength)

        def bound(x: Array) -> tuple[float, Array]:
            q = belief(x)
            distances, weights = table.squared_norms(q.affine), np.empty(len(table.X))
            nodes = log_trapezoid(-18 - math.log1p(eta * (distances.max() + p / q.strength)), 4)
            tail, by_df, by_strength = table.total(
                lambda rows: _kernels.student_t.averaged_tail(
                    distances[rows],
                    table.weights[rows],
                    *(eta, p, q.wishart_df, q.strength, nodes, LOG_STEP, weights[rows]),
                ),
                300.0,
            )
            value, df_slope, strength_slope = self._shared_terms(q)
            small = self._maps(x[:-2], start.affine)[0]
            gradient = np.append(
                self._gradient(small, start.affine, 2 * self.half * weights, self.count),
                [
                    (df_slope - self.half * by_df) * (q.wishart_df - p + 1) / p,
                    (strength_slope - self.half * by_strength) / math.sqrt(p),
                ],
            )
            return value - self.half * tail, gradient

        run = lbfgs(bound, np.zeros(p * (p + 3) // 2 + 2), label="direct", **self.limits)
        return replace(run, state=belief(run.state))

    def _approximate(self, start: Array, sampling: dict[str, Any] | None) -> Evidence:
        """Laplace's approximation in the entries of the whitening map, or sampling from it."""
        table, p = self.table, self.p
        size = p * (p + 3) // 2
        # The powers of the map's diagonal, and the constant, include the changes of variable.
        powers = self.count - p + np.arange(1, p + 1)
        constant = self.constant + self.prior.wishart.log_constant + p * math.log(2)
        constant += p / 2 * math.log(self.prior.strength / (2 * math.pi))
        constant += self.count * density.log_determinant(start) - size / 2 * math.log(self.count)

        def without_rows(small: Array, affine: Array) -> Any:
            penalty = ((affine @ self.pull) * affine).sum(axis=(-2, -1)) / 2
            return constant + np.log(small.diagonal(1, -2, -1)) @ powers - penalty

        def log_joint(x: Array) -> tuple[float, Array]:
            small, affine = self._maps(x, start)
            sums, weights = density.tail_sums(table, table.squared_norms(affine), self.eta)
            value = without_rows(small, affine) - self.half * sums[0]
            return value, self._gradient(small, start, weights, powers)

        def log_joints(x: Array) -> Array:
            small, affines = self._maps(x, start)
            tails = table.total(
                lambda rows: _kernels.student_t.tails(
                    table.X[rows], table.frame, table.weights[rows], affines, self.eta
                ),
                len(x) * (1.5 + 0.05 * p**2),
            )
            return without_rows(small, affines) - self.half * tails

        found = laplace(log_joint, np.zeros(size), **self.limits)
        if sampling is None:
            return found
        return importance_sample(log_joints, found.posterior, **sampling)


def _jensen_gap(df: float, power: float, p: int) -> tuple[float, float]:
    """``log E |S| ** power / power - E log |S|`` under an inverse Wishart, and its slope in df."""
    halves = half_dfs(df, p)
    if power > 0.05 * halves[-1]:
        digammas = special.digamma(halves)
        value = (special.gammaln(halves - power) - special.gammaln(halves)) / power + digammas
        slope = (special.digamma(halves - power) - digammas) / power + special.zeta(2, halves)
        return value.sum(), slope.sum() / 2
    # Those differences cancel for a small power, where their Taylor series does not.
    orders = np.arange(2.0, 15.0)
    zetas, powers = special.zeta(orders[:, None], halves).sum(axis=1), power ** (orders[:-1] - 1)
    return powers / orders[:-1] @ zetas[:-1], -powers @ zetas[1:] / 2
