"""The distinct rows of the data, and k-means++ starts drawn from them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from vbcore import _kernels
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
    if np.count_nonzero(weights) < len(weights):
        tables, weights = [table[weights > 0] for table in tables], weights[weights > 0]
    comparable = [_without_nan(table) for table in tables]
    keys, first = np.zeros(len(weights)), 2
    for family, table in zip(families, comparable, strict=True):
        # Unrelated multipliers, so that unlike rows of small integers get unlike keys.
        direction = 1.5 + np.sin(np.arange(first, first := first + table.shape[1]) ** 2.0)
        if not family.keeps_sparse:
            low, high = column_range(table)
            direction /= np.where(high > low, np.maximum(high - low, 1e-150), np.inf)
        keys += table @ direction
    order = keys.argsort()
    keys, weights = keys[order], weights[order]
    (pairs,) = (keys[1:] - keys[:-1] <= 1e-13 * abs(keys[1:])).nonzero()
    for table in comparable:
        if len(pairs):
            unlike = _take(table, order[pairs]) != _take(table, order[1:][pairs])
            pairs = pairs[unlike.sum(axis=1) == 0]
    if len(pairs):
        is_copy = np.zeros(len(order), dtype=bool)
        is_copy[1:][pairs] = True
        (firsts,) = (~is_copy).nonzero()
        order, weights = order[firsts], np.add.reduceat(weights, firsts)
    return [_take(table, order) for table in tables], weights


def _take(table: Any, rows: Any) -> Any:
    return table.take(rows, 0) if isinstance(table, np.ndarray) else table[rows]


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
            pieces = [sparse.hstack([sparse.csr_array(piece) for piece in pieces], format="csr")]
        points = np.hstack(pieces) if len(pieces) > 1 else pieces[0]
        return _kernels.kmeans.Points(points, self.weights)

    @functools.cached_property
    def sample(self) -> Problem:
        return self._problem.on_sample(self.index, self.weights)

    def draw(self, rng: np.random.Generator, refine: bool, max_iter: int) -> tuple[Array, int]:
        """A k-means++ start, and how many passes over the data it cost.

        To ``refine`` it makes it better, but less varied. One clustering often joins two classes
        and splits a third, from which EM never recovers. So unless there are only two Gaussians
        or few passes to spend, the best of several after a few steps is taken.
        """
        is_gaussian = all(isinstance(part, GaussianPart) for part in self._problem.parts)
        cost = round(_CANDIDATES * _TRIAL_STEPS * len(self.weights) / len(self._problem.weights))
        if not refine or self._n_components <= (2 if is_gaussian else 1) or 2 * cost > max_iter:
            return self._clustering(rng, refine), 0
        starts = [self._clustering(rng, refine) for _ in range(_CANDIDATES)]
        return max(map(self._trial, starts), key=lambda trial: trial[0])[1], cost

    def _trial(self, state: Array) -> tuple[tuple[bool, float], Array]:
        for _ in range(_TRIAL_STEPS):
            objective, state, *_ = self.sample.step(state)
        collapsed = self.sample.collapsed(state, self.sample.maximise(state))
        return (not collapsed.any(), objective), state

    def _clustering(self, rng: np.random.Generator, refine: bool) -> Array:
        n_centres = min(self._n_components, len(self.weights))
        if n_centres == 1:
            return self.together()
        centres = self._points.seed(rng.random((n_centres, 2 + int(math.log(n_centres)))))
        return self._from_labels(self._points.cluster(centres, _LLOYD_STEPS * refine, _SETTLED))

    def together(self) -> Array:
        """The start that gives every row to the first component."""
        return self._from_labels(np.zeros(len(self.weights), dtype=np.intp))

    def around(self, centres: Array) -> Array:
        """The start that gives each row to the nearest of some embedded points."""
        return self._from_labels(self._points.cluster(np.ascontiguousarray(centres), 0, _SETTLED))

    def _from_labels(self, labels: Any) -> Array:
        shares = np.zeros((len(labels), self._n_components))
        shares[np.arange(len(labels)), labels] = self.weights
        counts: Any = np.bincount(labels, self.weights, self._n_components)
        sizes = np.bincount(labels, None, self._n_components)
        stored = [part.start(self.index, shares, counts, sizes) for part in self._problem.parts]
        if np.count_nonzero(sizes) < len(sizes):
            counts = np.maximum(counts, 1e-3 * self.weights.min())
            counts /= counts.sum()
        return self._problem.join(counts, stored)
