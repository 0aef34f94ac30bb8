"""One group of columns in a fit: how its statistics are stored, and the M-step that follows.

The driver extrapolates the stored form, so it holds averages in units that suit the data.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from vbcore import _kernels
from vbcore.families import Gaussian, LinearFamily, Moments, Normal, Statistics
from vbcore.families.linear import map_cells
from vbcore.families.normal_priors import outer, whiten
from vbcore.families.scales import column_scales
from vbcore.families.terms import Array, Term

Stored = list[Array]
_TINY = 1e-300


class Estimate(NamedTuple):
    """The result of an M-step."""

    #: The parameters under EM, and their posterior under VB.
    fitted: Any
    term: Term
    #: What the bound pays for the posterior.
    kl: float = 0.0


class Part:
    """Some columns, and their family. ``prior`` is None under EM."""

    def __init__(self, family: Any, table: Any, weights: Array) -> None:
        self.family, self.table, self.rows = family, table, family.rows(table)
        self.prior: Any = None
        self.log_base = float((weights * family.row_log_base(table)).sum())

    def use_prior(self, prior: Any) -> None:
        self.prior = self.family.checked_prior(prior, self.table.shape[1])

    def posterior(self, statistics: Any) -> Estimate:
        posterior = self.family.update(self.prior, statistics)
        return Estimate(posterior, self.family.expected_term(posterior), posterior.kl(self.prior))

    def _presence(self, statistics: Any, counts: Array) -> Stored:
        """The share of each component's weight that has each column, if any is missing."""
        return [statistics.count / (counts[:, None] + _TINY)] if self.rows.has_missing else []

    def _column_counts(self, presence: Stored, counts: Array) -> Array:
        return counts[:, None] * presence[0] if presence else counts[:, None]


class LinearPart(Part):
    """Stores the mean of each statistic in each component."""

    def __init__(self, family: LinearFamily, table: Any, weights: Array) -> None:
        super().__init__(family, table, weights)
        seen = family.statistics(table, weights)
        self._average = seen.total / (seen.count + _TINY)
        squares = map_cells(lambda x: np.square(np.nan_to_num(x)), self.rows.values)
        size = np.sqrt(squares.T @ weights / (seen.count + _TINY))
        self._unit = np.where(size > 0, size, 1.0)
        self.default_prior = family.checked_prior(
            family.default_prior(table, weights), table.shape[1]
        )
        # A trace of the prior, too faint to show in the likelihood, settles 0 / 0.
        faint = (1e-16 * part for part in self.default_prior.natural())
        self._trace = self.default_prior.from_natural(*faint)

    def store(self, statistics: Any, counts: Array) -> Stored:
        means = statistics.total / (statistics.count + _TINY) * (statistics.count > 0)
        return [means / self._unit, *self._presence(statistics, counts)]

    def estimate(self, stored: Stored, counts: Array) -> Estimate:
        # Maximum likelihood depends on the averages alone.
        count = self._column_counts(stored[1:], np.ones(1) if self.prior is None else counts)
        statistics = Statistics(stored[0] * self._unit * count, count)
        if self.prior is not None:
            return self.posterior(statistics)
        parameters = self.family.update(self._trace, statistics).mean()
        return Estimate(parameters, self.family.term(parameters))

    def _slack(self, means: Array) -> Array:
        """How far each mean statistic is inside the range that data could give."""
        parts = self.family.increments(Statistics(means, np.ones(means.shape)))
        return np.minimum.reduce(parts).reshape(means.shape)

    def repair(self, jump: Stored, anchor: Stored) -> None:
        np.copyto(jump[0], anchor[0], where=self._slack(jump[0] * self._unit) <= 0)
        for presence in jump[1:]:
            np.copyto(presence, anchor[1], where=presence <= 0)

    def embed(self, index: Any) -> Any:
        values = self.rows.values[index]
        if self.rows.has_missing:
            filler = self._average[values.indices] if sparse.issparse(values) else self._average
            values = map_cells(lambda x: np.where(np.isnan(x), filler, x), values)
        return self.family.embed(values)

    def start(self, index: Any, shares: Array, counts: Array, sizes: Any) -> Stored:
        """From clusters of some rows. ``counts`` sum to 1, and ``sizes`` are numbers of rows."""
        seen = self.family.statistics(self.table[index], shares)
        means = np.where(seen.count > 0, seen.total / (seen.count + _TINY), self._average)
        # EM cannot leave a probability of 0 or 1, so move those in by about one row's worth.
        step = 1 / (sizes[:, None] + 1) / np.maximum(self._average, 1)
        means += (self._slack(means) <= 1e-12 * abs(means)) * step * (self._average - means)
        return [means / self._unit, *self._presence(seen, counts)]

    def collapsed(self, estimate: Estimate, stored: Stored, weights: Array) -> Any:
        fitted = estimate.fitted
        return self.family.collapsed(fitted if self.prior is None else fitted.mean(), self.table)


class GaussianPart(Part):
    """Stores means and covariances, in units of each column's spread."""

    def __init__(self, family: Gaussian, table: Array, weights: Array, floor: float) -> None:
        super().__init__(family, table, weights)
        self.scales = scales = column_scales(table, weights)
        self.floor = max(floor, 1e-14)
        self._kind, self._is_full = family.covariance_type, family.is_full
        self._unit = self._square_unit = scales.spread
        if self._kind == "spherical":
            self._square_unit = np.array(scales.pooled(scales.spread**2))
            self._unit = np.full(table.shape[1], np.sqrt(self._square_unit))
        else:
            self._square_unit = (outer if self._is_full else np.multiply)(self._unit, self._unit)

    def store(self, moments: Any, counts: Array) -> Stored:
        if self._is_full:
            return self.scaled(self.family.maximum_likelihood(moments))
        # A component that has no value of a column gets the column's own spread.
        scatter = moments.scatter + _TINY * self._square_unit
        best = self.family.maximum_likelihood(Moments(moments.count + _TINY, moments.mean, scatter))
        return [*self.scaled(best), *self._presence(moments, counts)]

    def cycle(self, rows: Array, weights: Array, total: float, size: int) -> tuple[Any, float]:
        """A kernel for whole EM steps on the stored form, and what its objective leaves out."""
        options = total, size, self._kind == "tied", self.floor
        cycle = _kernels.mixture.GaussianCycle(self.place(rows), weights, *options)
        return cycle, -total * sum(map(math.log, self._unit.tolist()))

    def scaled(self, normal: Normal) -> Stored:
        covariance = normal.covariance / self._square_unit
        means = (normal.mean - self.scales.centre) / self._unit
        return [means, covariance[None] if self._kind == "tied" else covariance]

    def estimate(self, stored: Stored, counts: Array) -> Estimate:
        means, covariance = stored[0] * self._unit + self.scales.centre, stored[1]
        if self.prior is not None:
            count = self._column_counts(stored[2:], counts)
            covariance = covariance * self._square_unit
            if self._is_full:
                return self.posterior(Moments(count, means, count[..., None] * covariance))
            count = count + np.zeros(means.shape)
            return self.posterior(Moments(count, means, count * covariance.reshape(len(means), -1)))
        if self._is_full:
            covariance, whitener = _floored(covariance, self.floor)
            covariance, whitener = covariance * self._square_unit, whitener / self._unit
        else:
            covariance = np.maximum(covariance, self.floor) * self._square_unit
            whitener = 1 / np.sqrt(covariance)
        if self._kind == "tied":
            covariance, whitener = covariance[0], whitener[0]
        return Estimate(Normal(means, covariance, whitener), self.family.raw_term(means, whitener))

    def repair(self, jump: Stored, anchor: Stored) -> None:
        for values, safe in zip(jump[1:], anchor[1:], strict=True):
            if not self._is_full:
                np.copyto(values, safe, where=values <= 0)
            elif whiten(values) is None:
                # Collinear columns leave every covariance singular, give or take rounding.
                unsafe = np.linalg.eigvalsh(values)[:, 0] < -self.floor
                values[unsafe] = safe[unsafe]

    def embed(self, index: Any) -> Array:
        return self.place(self.table[index])

    def place(self, rows: Array) -> Array:
        points = (rows - self.scales.centre) / self._unit
        return np.nan_to_num(points, copy=False) if self.rows.has_missing else points

    def start(self, index: Any, shares: Array, counts: Array, sizes: Any) -> Stored:
        rows = self.table[index]
        if self.rows.has_missing:
            seen = Gaussian("diag").raw_statistics(rows, shares)
            centres = np.where(seen.count > 0, seen.mean, self.scales.centre)
            rows = np.where(np.isnan(rows), centres[shares.argmax(1)], rows)
        stored = self.store(self.family.raw_statistics(rows, shares), counts)
        stored[0][counts == 0] = 0
        if self._kind != "tied":
            # A cluster of few rows would start collapsed, so lend it the pooled covariance.
            n_lent = rows.shape[1] + 1
            own = stored[1].reshape(len(counts), -1)
            own += (counts @ own - own) * (n_lent / (n_lent + sizes))[:, None]
        return stored

    def collapsed(self, estimate: Estimate, stored: Stored, weights: Array) -> Any:
        """Whether each component lies on the floor, or on one value of a rounded column.

        Directions in which the data as a whole do not vary are not held against it.
        """
        scales, fitted = self.scales, estimate.fitted
        covariance = (fitted if self.prior is None else self.family.typical(fitted)).covariance
        # Rounding to a grid of step h alone adds a variance of h^2 / 12.
        least = np.minimum(scales.resolution**2 / 12, scales.sd**2 / 4)
        if self._is_full:
            variance = covariance.diagonal(0, -2, -1)
            if self.prior is None:
                scaled = fitted.whitener * self._unit
                flat = np.full(len(weights), np.vdot(scaled, scaled) * self.floor > 0.5)
            else:
                # The prior rightly carries a component of a few rows.
                is_large = fitted.strength - self.prior.strength > 2 * len(least) + 2
                flat = is_large & (self._kind == "full")
            if np.count_nonzero(flat):
                n_flat = (np.linalg.eigvalsh(stored[1]) <= self.floor).sum(1)
                gaps = stored[0] - weights @ stored[0]
                whole = (stored[1] + outer(gaps, gaps)).T @ weights
                flat &= n_flat > (np.linalg.eigvalsh(whole) <= self.floor).sum()
            return flat | (variance < least).any(-1)
        variance = covariance.reshape(len(weights), -1)
        flat = (variance < least) | (variance <= self.floor * self._square_unit)
        varies = scales.resolution > 0
        if self._kind == "spherical":
            return flat[:, varies].all(1) & varies.any()
        return flat[:, varies].any(1)


def _floored(covariances: Array, floor: float) -> tuple[Array, Array]:
    """The likeliest covariances with no eigenvalue below ``floor``, and their whiteners."""
    whiteners = covariances.copy()
    if _kernels.mixture.whiten(whiteners) * floor < 1:
        return covariances, whiteners
    values, vectors = np.linalg.eigh(covariances)
    roots = np.sqrt(np.maximum(values, np.maximum(floor, 1e-15 * values[:, -1:])))[:, None]
    # Factorising the floored covariance would square its condition number; QL does not.
    lower = np.flip(np.linalg.qr((vectors / roots).mT[..., ::-1], mode="r"), (1, 2))
    signs = np.sign(lower.diagonal(0, 1, 2))[..., None]
    return (vectors * roots) @ (vectors * roots).mT, signs * lower
