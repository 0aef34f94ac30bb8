"""The data reduced to a few numbers a group, and the criterion that they determine.

U holds the intercept's ones, the predictors and then the response. Gamma is the covariance of
the random effects over the residual variance. Both U and Z are held in bases that make the
problem well conditioned, so that no answer depends on the units.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from vbcore import _kernels
from vbcore._blocks import map_blocks, row_blocks, sparse_row_blocks
from vbcore._validation import check_memory
from vbcore.models._table import independent_columns

Array = NDArray[np.float64]

NO_NOISE = (
    "X and the group effects determine y exactly, so the noise variance falls to 0 and the "
    "likelihood has no maximum. Are there too few rows a group for the columns of Z?"
)
_QR_ROWS = 4096


class Point(NamedTuple):
    """The criterion at one Gamma. Groups lie along the last axis."""

    value: float
    gradient: Array
    #: The lower Cholesky factor of C = U' V^-1 U, in its lower triangle.
    root: Array
    #: Z' V^-1 Z.
    information: Array
    #: F' diag(counts) F.
    spread: Array
    #: F = root^-1 U' V^-1 Z.
    scores: Array


@dataclass(frozen=True, eq=False)
class Criterion:
    """``-log|V| / 2 - counts @ log diag(root)``: up to a constant, ML, REML or the evidence."""

    #: Each group's [R T], as the kernel describes it, padded with empty groups.
    summaries: Array
    within: Array
    counts: Array
    #: Subtracted from every value, since searches judge rounding error by a value's size.
    offset: float

    def at(self, factor: Array) -> Point:
        """At ``Gamma = factor @ factor.T``."""
        values, gradients, root, details = self._run(factor[None], True)
        p = len(factor)
        return Point(
            values[0], gradients[0], root, details[:p], details[p : 2 * p], details[2 * p :]
        )

    def batch(self, factors: Array, n_jobs: int | None, slopes: bool) -> tuple[Array, Array]:
        """The value for each factor and, if asked, the gradient."""
        blocks = row_blocks(len(factors), 3.0 * self.summaries.size)
        parts = map_blocks(lambda rows: self._run(factors[rows], slopes)[:2], blocks, n_jobs)
        values, gradients = map(np.concatenate, zip(*parts, strict=True))
        return values, gradients

    def _run(self, factors: Array, slopes: bool) -> tuple[Array, Array, Array, Array]:
        p, width, n_groups = self.summaries.shape
        factors = np.ascontiguousarray(factors)
        values, gradients, root = np.empty(len(factors)), np.zeros_like(factors), 0 * self.within
        details = np.empty((p + width, p, n_groups * slopes))
        wanted = (gradients, details) if slopes else ()
        _kernels.grouped.criterion(
            self.summaries, self.within, self.counts, factors, values, root, *wanted
        )
        return values - self.offset, gradients, root, details


@dataclass(frozen=True, eq=False)
class Grouped:
    n_rows: int
    n_groups: int
    #: The rows that are left once every group has had its own regression on Z.
    within_df: int
    #: The columns of U that are kept: all but collinear ones.
    kept: NDArray[np.intp]
    #: What was subtracted from each kept column of U.
    centre: Array
    #: The centred U times this upper triangle is the working U.
    basis: Array
    #: Z times this is the working Z.
    z_basis: Array
    summaries: Array
    #: Square roots of the working U's cross-products: within groups, and in all.
    within_root: Array
    total_root: Array

    @property
    def n_effects(self) -> int:
        return len(self.z_basis)

    @property
    def n_fixed(self) -> int:
        return len(self.basis) - 1

    @property
    def raw_basis(self) -> Array:
        """As ``basis``, for the uncentred U."""
        basis = self.basis.copy()
        basis[0] -= self.centre @ self.basis
        return basis

    def criterion(self, fixed: float, response: float, ridge: Array | float = 0.0) -> Criterion:
        """With these counts for each predictor and for the response, and ``ridge`` added to C."""
        counts = np.full(len(self.basis), float(fixed))
        counts[-1] = response
        within = self.within_root.T @ self.within_root + ridge
        return Criterion(self.summaries, within, counts, response)

    def likelihood(self, reml: bool) -> tuple[Criterion, float]:
        """The profiled log likelihood, as a criterion and the constant to add to it."""
        df = self.n_rows - reml * self.n_fixed
        criterion = self.criterion(reml, df)
        units = float(criterion.counts @ np.log(self.basis.diagonal()))
        return criterion, criterion.offset + units - df / 2 * (math.log(2 * math.pi / df) + 1)

    def rebased(self, change: Array) -> "Grouped":
        """With the working U multiplied by an upper triangle."""
        p, summaries = self.n_effects, np.empty_like(self.summaries)
        summaries[:, :p] = self.summaries[:, :p]
        np.matmul(change.T, self.summaries[:, p:], out=summaries[:, p:])
        return replace(
            self,
            basis=self.basis @ change,
            summaries=summaries,
            within_root=self.within_root @ change,
            total_root=self.total_root @ change,
        )

    def whitened_at(self, factor: Array) -> "Grouped":
        """In the basis where C is the identity at this factor of Gamma."""
        return self.rebased(inverse(self.criterion(0, 1).at(factor).root.T))

    def turned(self, rotation: Array) -> "Grouped":
        """With the working Z multiplied by an orthogonal matrix."""
        p, rows = self.n_effects, self.summaries.transpose(2, 0, 1)
        rows = np.concatenate([rows[..., :p] @ rotation, rows[..., p:]], axis=2)
        summaries = np.ascontiguousarray(np.moveaxis(np.asarray(np.linalg.qr(rows, "r")), 0, -1))
        return replace(self, z_basis=self.z_basis @ rotation, summaries=summaries)

    def is_identified(self) -> bool:
        """Whether every change of the variances changes the distribution of the residuals."""
        if self.n_fixed >= self.n_rows - self.within_df:
            within, plain = self.residual_variances()
            if within is not None and math.isclose(within, plain, rel_tol=1e-9):
                return False
        # Inner products among the identity and the changes Z E Z' of the rows' covariance.
        p, R = self.n_effects, self.summaries[:, : self.n_effects]
        zz = np.einsum("iag,ibg->abg", R, R).reshape(p * p, -1)
        pairs, traces = (zz @ zz.T).reshape(p, p, p, p), zz.sum(axis=1).reshape(p, p)
        a, b = np.tril_indices(p)
        gram = (pairs[a[:, None], a, b[:, None], b] + pairs[a[:, None], b, b[:, None], a]) / 2
        beyond_noise = gram - np.outer(traces[a, b], traces[a, b]) / self.n_rows
        return bool(np.linalg.eigvalsh(beyond_noise)[0] > 1e-13 * gram.max())

    def residual_variances(self) -> tuple[float | None, float]:
        """By least squares, in working units: on X and every group's Z, and on X alone.

        The first is None if it has no degrees of freedom.
        """
        plain = self.total_root[-1, -1] ** 2 / (self.n_rows - self.n_fixed)
        # Each singular value is the share of some predictor that lies within groups.
        shares = self.within_root[:, :-1] @ inverse(self.total_root[:-1, :-1])
        vectors, values, _ = np.linalg.svd(shares)
        rank = int((values > 1e-7).sum())
        left, df = self.within_root[:, -1] @ vectors[:, rank:], self.within_df - rank
        return (float(left @ left) / df if df > 0 else None), plain


def summarise(
    X: Array,
    y: Array,
    Z: Array,
    codes: NDArray[np.intp],
    fit_intercept: bool,
    n_jobs: int | None,
) -> Grouped:
    """Reduce the rows, in a basis where U is orthonormal and the columns of Z have unit size."""
    sizes = np.bincount(codes)
    (n, p), n_groups, m = Z.shape, len(sizes), X.shape[1] + fit_intercept + 1
    check_memory(8.0 * (p + m) * (n + 6 * p * n_groups + 8 * p * p * m), "This model")
    edges, order = np.append(0, sizes.cumsum()), np.empty(n, dtype=np.intp)
    _kernels.grouped.sort_rows(codes, edges[:-1].copy(), order)
    columns, centre = np.empty((p + m, n)), np.zeros(m)
    columns[p] = 1
    for source, first in ((Z, 0), (X, p + fit_intercept), (y[:, None], p + m - 1)):
        _kernels.grouped.gather(source, order, columns[first:])
    if fit_intercept:
        centre[1:] = columns[p + 1 :].mean(axis=1)
        columns[p + 1 :] -= centre[1:, None]

    summaries = np.zeros((p, p + m, -(-n_groups // 4) * 4))
    ranks = map_blocks(
        lambda part: _kernels.grouped.orthogonalise(
            columns, edges, summaries, part.start, part.stop
        ),
        sparse_row_blocks(edges, p * (p + m)),
        n_jobs,
    )
    stacked = summaries.transpose(1, 0, 2).reshape(p + m, -1)
    within = triangle(columns[p:], n_jobs)
    total = triangle(np.hstack([within.T, stacked[p:]]), n_jobs)
    z_root = triangle(stacked[:p], n_jobs)
    if not (np.abs(total).max() < 1e150 and np.abs(z_root).max() < 1e150):
        raise ValueError("X, y or Z holds values too large to square. Rescale them.")
    for j in np.flatnonzero(z_root.diagonal() <= 1e-11 * np.abs(z_root).max(axis=0))[:1]:
        raise ValueError(f"Column {j} of Z is zero, or collinear with the columns before it.")

    kept = np.append(independent_columns(total[:, :-1].T @ total[:, :-1]), m - 1)
    if len(kept) < m:
        within, total = triangle(within.T[kept], n_jobs), triangle(total.T[kept], n_jobs)
        summaries = summaries.take(np.append(np.arange(p), p + kept), axis=1)
    if not total[-1, -1] > 1e-14 * (np.abs(total[:, -1]).max() + abs(centre[-1]) * math.sqrt(n)):
        raise ValueError("y is constant, or X determines it exactly: no variance is left to fit.")
    z_basis = inverse(z_root) * math.sqrt(n)
    summaries[:, :p] = z_basis.T @ summaries[:, :p]
    identity = np.eye(len(kept))
    grouped = Grouped(
        n, n_groups, n - sum(ranks), kept, centre[kept], identity, z_basis, summaries, within, total
    )
    return grouped.rebased(inverse(total))


def conditioned(grouped: Grouped) -> tuple[Grouped, Array]:
    """The data in the basis where C is the identity at a first guess, and its factor."""
    p, (within, plain) = grouped.n_effects, grouped.residual_variances()
    if within is not None and within < 1e-14 * plain:
        raise ValueError(NO_NOISE)
    ratio = 1.0 if within is None else plain / within - 1
    factor = np.eye(p) * math.sqrt(max(ratio / p, 0.1 * grouped.n_groups / grouped.n_rows))
    return grouped.whitened_at(factor), factor


def triangle(columns: Array, n_jobs: int | None) -> Array:
    """The R, with positive diagonal, of a QR decomposition of the matrix with these columns."""
    m, n = columns.shape
    if n > 2 * (chunk := max(_QR_ROWS, 4 * m)):
        # A chunk at a time stays in the cache.
        blocks = [slice(first, first + chunk) for first in range(0, n, chunk)]
        threads = n_jobs if n * m * m > 1e7 else 1
        parts = map_blocks(lambda rows: triangle(columns[:, rows], 1), blocks, threads)
        return triangle(np.concatenate(parts).T, n_jobs)
    root = np.zeros((m, m))
    root[:n] = lapack.dgeqrf(columns.T)[0][:m]
    rows = np.arange(m)
    return root * (rows[:, None] <= rows) * np.copysign(1, root.diagonal())[:, None]


def inverse(upper: Array) -> Array:
    return lapack.dtrtri(upper)[0] if upper.size else upper
