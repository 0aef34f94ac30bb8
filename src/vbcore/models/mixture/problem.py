"""A mixture's fit as the driver sees it: a pass gives statistics, and they give the next state.

The state is one vector: the components' shares of the data, then what each part stores. EM and
VB differ only in what the M-step makes of it.
"""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vbcore._blocks import BLOCK_NS
from vbcore.families import Dirichlet
from vbcore.families.terms import Array, FullTerm, Rows
from vbcore.inference.driver import Step
from vbcore.models.mixture.parts import Estimate, GaussianPart, LinearPart, Stored
from vbcore.models.mixture.passes import Components, cut_blocks, dense_ns, total_sums


class Model(NamedTuple):
    """The result of an M-step."""

    components: Components
    estimates: list[Estimate]
    #: What the bound pays for all the posteriors; 0 under EM.
    kl: float


class Problem:
    """``concentration`` is that of the weights' symmetric Dirichlet prior, or None for EM."""

    def __init__(
        self,
        parts: Sequence[GaussianPart | LinearPart],
        weights: Array,
        concentration: float | None,
        n_jobs: int | None,
    ) -> None:
        self.parts, self.weights, self.n_jobs = parts, weights, n_jobs
        self.concentration = concentration
        self.total_weight = float(weights.sum())
        self._least_weight = float(weights.min())
        self.log_base = sum(part.log_base for part in parts)
        self.data = [part.rows for part in parts]
        self._blocks: list[slice] = []
        self._last: tuple[Array, Model] | None = None
        self._cycle: tuple[Any, ...] | None = None
        self._layout: list[list[tuple[slice, tuple[int, ...]]]] = []

    @property
    def noise(self) -> float:
        """The rounding error of the objective, whose terms may cancel to almost nothing."""
        n_cells = sum(part.table.size for part in self.parts) / len(self.weights)
        return 1e-13 * self.total_weight * (1 + n_cells) + 2e-15 * abs(self.log_base)

    def on_sample(self, index: Any, shares: Array) -> "Problem":
        """The same fit, with some rows standing for all. The objective is off by a constant."""
        sample = copy.copy(self)
        sample.data = [Rows(rows.values[index], rows.has_missing) for rows in self.data]
        sample.weights, sample._blocks, sample._cycle = shares * self.total_weight, [], None
        return sample

    def join(self, shares: Array, stored: Sequence[Stored]) -> Array:
        groups = [[shares], *stored]
        if not self._layout:
            ends = itertools.accumulate(array.size for group in groups for array in group)
            self._layout = [
                [(slice((end := next(ends)) - array.size, end), array.shape) for array in group]
                for group in groups
            ]
        return np.concatenate([array for group in groups for array in group], axis=None)

    def split(self, state: Array) -> tuple[Array, list[Stored]]:
        """Views of the state."""
        stored = [[state[at].reshape(shape) for at, shape in group] for group in self._layout[1:]]
        return self.shares(state), stored

    def shares(self, state: Array) -> Array:
        return state[self._layout[0][0][0]]

    def maximise(self, state: Array) -> Model:
        """The M-step. That of the last state is remembered, so a state may not change."""
        if self._last is None or self._last[0] is not state:
            self._last = state, self._maximised(state)
        return self._last[1]

    def _maximised(self, state: Array) -> Model:
        shares, stored = self.split(state)
        counts = shares * self.total_weight
        estimates = [p.estimate(own, counts) for p, own in zip(self.parts, stored, strict=True)]
        if self.concentration is None:
            log_weights, kl = np.log(shares + 1e-300), 0.0
        else:
            prior = Dirichlet(np.full(len(counts), self.concentration))
            posterior = prior.update(counts)
            (log_weights,) = posterior.expectations()
            kl = posterior.kl(prior) + sum(estimate.kl for estimate in estimates)
        return Model(Components.of(log_weights, [e.term for e in estimates]), estimates, kl)

    def expect(self, components: Components) -> tuple[float, Array]:
        """The E-step: the log density of the data, and the state that its statistics give."""
        self._blocks = self._blocks or cut_blocks(components, self.data)
        sums: Any = total_sums(components, self.data, self.weights, self._blocks, self.n_jobs)
        log_density, counts = sums[:2]
        stored = [
            part.store(term.statistics(part.rows, own, counts), counts)
            for part, term, own in zip(self.parts, components.terms, sums[2:], strict=True)
        ]
        return log_density + self.log_base, self.join(counts / self.total_weight, stored)

    def step(self, state: Array) -> Step:
        if self._cycle is None:
            self._cycle = self._small_cycle(len(self.shares(state)))
        if self._cycle:
            (cycle, constant), self._latest = self._cycle, np.empty(len(state))
            if not math.isnan(objective := cycle.step(state, self._latest)):
                return Step(objective + constant, self._latest)
        model = self.maximise(state)
        log_density, self._latest = self.expect(model.components)
        return Step(log_density - model.kl, self._latest)

    def _small_cycle(self, size: int) -> tuple[Any, ...]:
        """`GaussianPart.cycle`, if it applies and a pass is too short to share among threads."""
        (part, *others), (values, has_missing) = self.parts, self.data[0]
        if others or has_missing or self.concentration is not None:
            return ()
        if not (isinstance(part, GaussianPart) and part.family.is_full):
            return ()
        if len(values) * size * dense_ns(values.shape[1], True) > BLOCK_NS:
            return ()
        return part.cycle(values, self.weights, self.total_weight, size)

    def project(self, jump: Array) -> Array:
        """Where a jump left the parameter space, put back the values of the last plain step."""
        (shares, stored), (safe_shares, safe) = self.split(jump), self.split(self._latest)
        np.maximum(shares, 0.1 * safe_shares, out=shares)
        shares /= np.add.reduce(shares)
        for part, own, anchor in zip(self.parts, stored, safe, strict=True):
            part.repair(own, anchor)
        return jump

    def worst_rounding(self, state: Array) -> float:
        """How far rounding can move the objective, where a covariance is all but singular."""
        error = 0.0
        for term in self.maximise(state).components.terms:
            if isinstance(term, FullTerm):
                variances = np.square(np.linalg.inv(term.whiteners)).sum(2)
                conditions = (term.precisions.diagonal(0, 1, 2) * variances).sum(1)
                error += 1e-15 * conditions @ (self.shares(state) * self.total_weight + term.width)
        return error

    def largest_first(self, state: Array) -> Array:
        order = (-self.shares(state)).argsort(kind="stable")
        if order.tolist() == list(range(len(order))):
            return state
        shares, stored = self.split(state)
        moved = [
            [a.take(order, 0) if len(a) == len(order) else a for a in group] for group in stored
        ]
        return self.join(shares[order], moved)

    def occupied(self, state: Array) -> Any:
        """Whether each component holds at least half a row."""
        return self.shares(state) >= 0.5 * min(self._least_weight, 1) / self.total_weight

    def collapsed(self, state: Array, model: Model) -> Any:
        """Whether each component that holds any data has collapsed."""
        shares, stored = self.split(state)
        flags = np.zeros(len(shares), dtype=bool)
        for part, estimate, own in zip(self.parts, model.estimates, stored, strict=True):
            flags |= part.collapsed(estimate, own, shares)
        return flags & (shares > 1e-6 * self._least_weight / self.total_weight)
