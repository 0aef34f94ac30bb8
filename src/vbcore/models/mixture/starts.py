"""The distinct rows of the data, and k-means++ starts drawn from them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from vbcore.families import Family
from vbcore.families.linear import map_cells
from vbcore.families.scales import column_range
from vbcore.families.terms import Array
from vbcore.models.mixture.parts import GaussianPart
from vbcore.models.mixture.problem import Problem

_SAMPLE_ROWS = 10_000
_CANDIDATES, _TRIAL_STEPS = 3, 4
_LLOYD_STEPS = 10
#: k-means stops when less than this share of the rows changes cluster.
_SETTLED = 0.01


def distinct_rows(
    families: Sequence[Family], tables: Sequence[Any], weights: Array
) -> tuple[list[Any], Array]:
    """Each row once, with the total weight of its copies, in an order set by its contents.

    So a fit depends neither on the order of the rows nor on whether copies were counted or listed.
    """
    if not weights.all():
        tables, weights = [table[weights > 0] for table in tables], weights[weights > 0]
    comparable = [_without_nan(table) for table in tables]
    keys, first = np.zeros(len(weights)), 2
    for family, table in zip(families, comparable, strict=True):
        # Unrelated multipliers, so that unlike rows of small integers get unlike keys.
        direction = 1.5 + np.sin(np.arange(first, first := first + table.shape[1]) ** 2.0)
        if not family.keeps_sparse:
            span = np.ptp(column_range(table), axis=0)
            direction /= np.where(span > 0, np.maximum(span, 1e-150), np.inf)
        keys += table @ direction
    order = np.argsort(keys)
    keys, weights = keys[order], weights[order]
    pairs = np.flatnonzero(keys[1:] - keys[:-1] <= 1e-13 * abs(keys[1:]))
    for table in comparable:
        if len(pairs):
            pairs = pairs[(table[order[pairs]] != table[order[pairs + 1]]).sum(axis=1) == 0]
    if len(pairs):
        is_new = np.ones(len(order), dtype=bool)
        is_new[pairs + 1] = False
        order, weights = order[is_new], np.add.reduceat(weights, np.flatnonzero(is_new))
    return [t[order] if sparse.issparse(t) else t.take(order, 0) for t in tables], weights


def _without_nan(table: Any) -> Any:
    """The table with a value that its column never takes in place of each NaN."""
    values = table.data if sparse.issparse(table) else table
    if not (values.size and np.isnan(values.min())):
        return table
    if values is not table:
        return map_cells(lambda x: np.nan_to_num(x, nan=-1.0), table)
    low, high = np.nan_to_num(column_range(table))
    return np.where(np.isnan(table), np.where(high > low, 2 * low - high, -1 - 2 * low**2), table)


class Starts:
    """Draws starting states by clustering a sample: the rows ``index``, with ``weights``."""

    def __init__(self, problem: Problem, n_components: int) -> None:
        self._problem, self._n_components = problem, n_components
        self.index: Any = slice(None)
        self.weights = weights = problem.weights
        size = max(_SAMPLE_ROWS, 20 * n_components)
        if len(weights) > size:
            # Evenly through the sorted rows; half by weight, so that no heavy row is missed.
            chance = (weights / problem.total_weight + 1 / len(weights)) / 2
            picks = np.searchsorted(chance.cumsum(), (np.arange(size) + 0.5) / size)
            self.index, times = np.unique(picks, return_counts=True)
            self.weights = times * weights[self.index] / chance[self.index]
        self.weights = self.weights / self.weights.sum()

    @functools.cached_property
    def _points(self) -> Any:
        pieces = [part.embed(self.index) for part in self._problem.parts]
        if any(map(sparse.issparse, pieces)):
            return sparse.hstack([sparse.csr_array(piece) for piece in pieces], format="csr")
        return np.hstack(pieces) if len(pieces) > 1 else pieces[0]

    @functools.cached_property
    def sample(self) -> Problem:
        return self._problem.on_sample(self.index, self.weights)

    def draw(self, rng: np.random.Generator, refine: bool) -> Array:
        """A k-means++ start. To ``refine`` it makes it better, but less varied.

        One clustering often joins two classes and splits a third, from which EM never recovers.
        So unless there are only a few Gaussians, the best of several after a few steps is taken.
        """
        is_gaussian = all(isinstance(part, GaussianPart) for part in self._problem.parts)
        if not refine or self._n_components <= (3 if is_gaussian else 1):
            return self._clustering(rng, refine)
        starts = [self._clustering(rng, refine) for _ in range(_CANDIDATES)]
        return max(map(self._trial, starts), key=lambda trial: trial[0])[1]

    def _trial(self, state: Array) -> tuple[tuple[bool, float], Array]:
        for _ in range(_TRIAL_STEPS):
            objective, state, *_ = self.sample.step(state)
        collapsed = self.sample.collapsed(state, self.sample.maximise(state))
        return (not collapsed.any(), objective), state

    def _clustering(self, rng: np.random.Generator, refine: bool) -> Array:
        n_centres = min(self._n_components, len(self.weights))
        if n_centres == 1:
            return self._from_labels(np.zeros(len(self.weights), dtype=np.intp))
        centres = self._seeds(n_centres, rng)
        labels = self._nearest(centres)
        for _ in range(_LLOYD_STEPS * refine):
            shares = self._shares(labels)[:, :n_centres]
            counts = np.bincount(labels, self.weights, n_centres)[:, None]
            np.divide(shares.T @ self._points, counts, out=centres, where=counts > 0)
            labels, before = self._nearest(centres), labels
            if self.weights @ (labels != before) < _SETTLED:
                break
        return self._from_labels(labels)

    def _seeds(self, n_centres: int, rng: np.random.Generator) -> Array:
        """Greedy k-means++. scikit-learn's takes longer to check its input than a small fit."""
        points, weights = self._points, self.weights
        lengths = (points * points).sum(axis=1)
        centres = np.empty((n_centres, points.shape[1]))
        chance, nearest = weights, np.inf
        for k, draws in enumerate(rng.random((n_centres, 2 + int(math.log(n_centres))))):
            cumulative = chance.cumsum()
            picks = cumulative.searchsorted((draws if k else draws[:1]) * cumulative[-1])
            tried = points[picks] if isinstance(points, np.ndarray) else points[picks].toarray()
            distances = (-2 * tried) @ points.T + lengths + lengths[picks, None]
            distances = np.minimum(np.maximum(distances, 0), nearest)
            best = (distances @ weights).argmin()
            centres[k], nearest = tried[best], distances[best]
            chance = nearest * weights
        return centres

    def around(self, centres: Array) -> Array:
        """The start that gives each row to the nearest of some embedded points."""
        return self._from_labels(self._nearest(centres))

    def _nearest(self, centres: Array) -> Any:
        # Rows of small integers often tie. The nudge, not rounding, then decides.
        lengths = np.square(centres).sum(1) * (0.5 + 1e-12 * np.arange(len(centres)))
        return (self._points @ centres.T - lengths).argmax(1)

    def _shares(self, labels: Any) -> Array:
        shares = np.zeros((len(labels), self._n_components))
        shares[np.arange(len(labels)), labels] = self.weights
        return shares

    def _from_labels(self, labels: Any) -> Array:
        shares = self._shares(labels)
        stored = [part.start(self.index, shares) for part in self._problem.parts]
        sizes = np.maximum(shares.sum(0), 1e-3 * self.weights.min())
        return self._problem.join(sizes / sizes.sum(), stored)
