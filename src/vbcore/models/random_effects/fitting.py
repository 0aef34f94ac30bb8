"""Three ways up the profiled likelihood: EM, parameter-expanded EM and Newton's method.

The state is Gamma; the coefficients and the residual variance are always the best for it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.newton import Quadratic, newton
from vbcore.models.random_effects.grouped import NO_NOISE, Criterion, Grouped, Point

Array = NDArray[np.float64]

#: A variance is tried at 0 if it is below this share of a typical group's sampling variance.
_NEARLY_ZERO = 1e-3
#: Effects this many times larger than the noise mean that the noise is vanishing.
_LARGEST_SD = 1e8
#: Effects this many times larger than the noise can swamp the digits of smaller ones.
_SWAMPING_SD = 100.0


class Axes(NamedTuple):
    """Gamma by its principal directions, in columns, and their sds, largest first."""

    directions: Array
    sds: Array

    @classmethod
    def of(cls, factor: Array) -> "Axes":
        directions, sds, *_ = lapack.dgesvd(factor)
        if sds[0] > _LARGEST_SD:
            raise ValueError(NO_NOISE)
        return cls(directions, sds)

    @property
    def factor(self) -> Array:
        return self.directions * self.sds


def on_principal_axes(grouped: Grouped, start: Array) -> tuple[Grouped, Array]:
    """Where effects are huge, give them columns of Z to themselves, and renew the first guess."""
    if grouped.n_effects == 1 or start.max() < _SWAMPING_SD:
        return grouped, start
    rough = _newton(grouped, grouped.likelihood(False)[0], start, tol=1.0, max_iter=100).state
    start = np.diag(np.maximum(rough.sds, 1.0))
    return grouped.turned(rough.directions).whitened_at(start), start


def maximise(
    grouped: Grouped, criterion: Criterion, start: Array, method: str, **options: Any
) -> Run:
    """The run's state is an `Axes`, and its ``extra`` the `Point` there."""
    if method == "auto":
        run = _newton(grouped, criterion, start, **options)
    else:
        try:
            run = _em(grouped, criterion, start, method == "fast_em", **options)
        except np.linalg.LinAlgError:
            raise ValueError(NO_NOISE) from None
    return _snapped(grouped, criterion, run)


def _snapped(grouped: Grouped, criterion: Criterion, run: Run) -> Run:
    """Searches only approach a variance of 0. Go there if the likelihood rises all the way."""
    axes, gradient = run.state, run.extra.gradient
    slopes = (axes.directions * (gradient @ axes.directions)).sum(axis=0)
    is_tiny = axes.sds**2 < _NEARLY_ZERO * grouped.n_groups / grouped.n_rows
    if not (is_zero := is_tiny & (slopes < 0)).any():
        return run
    snapped = Axes(axes.directions, np.where(is_zero, 0, axes.sds))
    point = criterion.at(snapped.factor)
    if point.value < run.objective - 1e-13 * grouped.n_rows:
        return run
    history = np.append(run.history[:-1], point.value)
    return replace(run, state=snapped, objective=point.value, history=history, extra=point)


def _newton(grouped: Grouped, criterion: Criterion, start: Array, **options: Any) -> Run:
    """Steps add a lower triangle to Gamma's factor, in its own principal axes.

    With the largest variance first, these coordinates stay regular where Gamma is singular.
    """
    p, sampling_variance = grouped.n_effects, grouped.n_groups / grouped.n_rows
    rows, columns = np.nonzero(np.arange(p) <= np.arange(p)[:, None])
    is_diagonal, same_column = rows == columns, columns[:, None] == columns

    def units(axes: Axes) -> Array:
        return axes.directions * np.sqrt(axes.sds**2 + sampling_variance)

    def expand(axes: Axes) -> Quadratic:
        point, unit = criterion.at(axes.factor), units(axes)
        changes = unit.T[rows, :, None] * axes.factor.T[columns, None, :]
        changes = (changes + changes.transpose(0, 2, 1)).reshape(len(rows), -1)
        gradient = changes @ point.gradient.ravel()
        pull = (unit.T @ point.gradient @ unit)[rows[:, None], rows]
        curvature = -_hessian(point, criterion.counts, changes) - 2 * same_column * pull
        # An sd of 0 is stationary even where the likelihood rises from it. Push off from there.
        push = np.where(is_diagonal & (gradient >= 0), -0.01 * curvature.diagonal(), 0)
        return Quadratic(
            point.value, np.where(push > 0, gradient + push, gradient), curvature, point
        )

    def move(axes: Axes, step: Array) -> Axes:
        change = np.zeros((p, p))
        change[rows, columns] = step
        return Axes.of(axes.factor + units(axes) @ change)

    run = newton(expand, Axes.of(start), move=move, longest=0.7, **options)
    return replace(run, extra=run.extra.extra)


def _hessian(point: Point, counts: Array, changes: Array) -> Array:
    """The criterion's second derivatives along changes of Gamma, given flattened as rows."""
    m, p, _ = point.scores.shape
    information, scores = point.information.reshape(p * p, -1), point.scores.reshape(m * p, -1)
    pairs = information @ (information / 2 - point.spread.reshape(p * p, -1)).T
    pairs = pairs.reshape(p, p, p, p).transpose(3, 0, 1, 2).reshape(p * p, -1)
    # How each change moves the whitened C.
    shifts = (scores @ scores.T).reshape(m, p, m, p).transpose(0, 2, 1, 3).reshape(m * m, -1)
    shifts = shifts @ changes.T
    weights = np.maximum.outer(counts, counts).reshape(-1, 1)
    return changes @ pairs @ changes.T + shifts.T @ (weights * shifts) / 2


def _em(
    grouped: Grouped, criterion: Criterion, start: Array, expanded: bool, **options: Any
) -> Run:
    """Write a group's effects as A c, with c standard normal and A the factor of Gamma.

    Plain EM refits the variance of c and of the noise. The expanded form also refits A. Under
    REML the coefficients are hidden too, which is what their counts in the criterion express.
    """
    p, R = grouped.n_effects, grouped.summaries[:, : grouped.n_effects]
    zz = np.einsum("iag,ibg->abg", R, R)

    # Each update is a change driven by the gradient. Its sums of squares would cancel.
    def step(axes: Axes) -> Step:
        point, A = criterion.at(axes.factor), axes.factor
        slope = 2 * point.gradient @ A
        spread = np.eye(p) + A.T @ slope / grouped.n_groups
        squares = grouped.n_rows - (A * slope).sum()
        if expanded:
            second = np.tensordot(A, A.T @ (point.spread - point.information), (0, 0))
            second += np.eye(p)[:, :, None]
            normal = np.tensordot(zz, second, (2, 2)).transpose(0, 2, 1, 3).reshape(p * p, -1)
            change = np.linalg.solve(normal, slope.ravel()).reshape(p, p)
            A, squares = A + change, squares - (change * slope).sum()
        factor = A @ np.linalg.cholesky(spread * (grouped.n_rows / squares))
        return Step(point.value, Axes.of(factor), extra=point)

    return climb(step, Axes.of(start), accelerate=False, **options)
