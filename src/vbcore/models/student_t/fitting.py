"""Three ways up the Student-t likelihood: EM, the fast EM and Newton's method."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vbcore import _kernels
from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.newton import Quadratic, newton
from vbcore.models._table import Table, in_units
from vbcore.models.student_t import density
from vbcore.models.student_t.prior import Prior

Array = NDArray[np.float64]

#: An estimated df is at least this.
LEAST_DF = 0.1
_MOST_ETA = 1 / LEAST_DF
_FIRST_ETA = 0.25
#: A scale this many times smaller than the typical deviation has collapsed.
_COLLAPSE = 1e6


class Fit(NamedTuple):
    affine: Array
    eta: float


class CollapseError(ArithmeticError):
    """The scatter is shrinking to nothing in some direction."""


def maximise(table: Table, eta: float | None, method: str, **options: Any) -> Run:
    """The run's state is a `Fit`. Raises CollapseError if the likelihood has no maximum."""
    table, unit = table.normalised()
    start = _start(table, _FIRST_ETA if eta is None else eta)
    # Whitening nearly collinear columns loses digits.
    rounding = max(1e-12, 1e-30 * np.abs(_whitening(*start[:2])[:, 1:]).max() ** 4)
    if method == "auto" and _suits_newton(table):
        return in_units(_newton(table, start, eta is None, rounding=rounding, **options), unit)
    # In many dimensions the fast EM is too quick for jumps to pay.
    options = {**options, "rounding": rounding, "accelerate": False}
    return in_units(_em(table, start, eta is None, method != "em", None, **options), unit)


def posterior_mode(table: Table, eta: float | None, prior: Prior, **options: Any) -> Run:
    """As `maximise`, under a prior that keeps the scatter from collapsing."""
    p = table.width - 1
    start = (np.zeros(p), np.eye(p), _FIRST_ETA if eta is None else eta)
    return _em(table, start, eta is None, False, prior, **options)


def _suits_newton(table: Table) -> bool:
    """Newton's few passes each cost p**4 / 8 a row, where EM's cost p**2."""
    p = table.width - 1
    return p <= 6 or len(table.X) * p**4 < 5e6


def _start(table: Table, eta: float) -> tuple[Array, Array, float]:
    """One fast EM step from the robust units, which finds the correlations."""
    p = table.width - 1
    _, weights = density.tail_sums(table, table.squared_norms(np.eye(p, p + 1, 1)), eta)
    moments = table.moments(weights)
    location, squares = density.centred(moments)
    return location, squares / moments[0, 0], eta


def _whitening(location: Array, scatter: Array) -> Array:
    try:
        return _uncollapsed(density.whitening(location, scatter))
    except np.linalg.LinAlgError:
        raise CollapseError from None


def _uncollapsed(affine: Array) -> Array:
    if not np.abs(affine[:, 1:]).max() < _COLLAPSE:
        raise CollapseError
    return affine


def _em(
    table: Table, start: Any, finds_eta: bool, is_fast: bool, prior: Prior | None, **options: Any
) -> Run:
    """An unknown eta is set, at each step, to the best for the current location and scatter."""
    n, p = table.weights.sum(), table.width - 1
    pull = np.zeros((p + 1, p + 1)) if prior is None else prior.moments
    count = n if prior is None else n + prior.wishart.df + p + 2
    whitening = _whitening if prior is None else density.whitening

    def step(state: Any) -> Step:
        affine, eta = whitening(*state[:2]), float(state[2])
        distances = table.squared_norms(affine)

        def profile(eta: float) -> Quadratic:
            sums, weights = density.tail_sums(table, distances, eta)
            value, slope, bend = density.eta_terms(sums, n, eta, p)
            return _held(Quadratic(value, np.array([slope]), np.array([[bend]]), weights), eta)

        if finds_eta:
            search = newton(
                profile,
                min(max(eta, 0.0), _MOST_ETA),
                move=lambda eta, step: _move_eta(eta, step[0])[0],
                longest=1.0,
                tol=1e-14 * n,
                rounding=1e-14,
                max_iter=100,
            )
            eta, here = search.state, search.extra
        else:
            here = profile(eta)
        value = here.value + count * density.log_determinant(affine)
        moments = table.moments(here.extra) + pull
        location, squares = density.centred(moments)
        following = location, squares / (moments[0, 0] if is_fast else count), eta
        return Step(value - ((affine @ pull) * affine).sum() / 2, following, extra=Fit(affine, eta))

    run = climb(step, start, **options)
    return replace(run, state=run.extra)


def _newton(table: Table, start: Any, finds_eta: bool, **options: Any) -> Run:
    """Steps are taken in the entries of a further map of the whitened rows, and in eta."""
    n, p = table.weights.sum(), table.width - 1
    rows, columns, is_diagonal, same_row = _layout(p)
    size = len(rows)

    def expand(fit: Fit) -> Quadratic:
        affine, eta = _uncollapsed(fit.affine), fit.eta
        sums, moments, curvature = table.total(
            lambda part: _kernels.student_t.expand(
                table.X[part], table.frame, table.weights[part], affine, eta
            ),
            3 + 0.03 * size**2,
        )
        moments *= 1 + p * eta
        value, slope, curvature[-1, -1] = density.eta_terms(sums, n, eta, p)
        pull = moments[rows + 1, columns]
        curvature[:-1, :-1] *= -2 * eta * (1 + p * eta)
        curvature[:-1, :-1] += same_row * moments[columns[:, None], columns]
        curvature.flat[: -1 : size + 2] += pull * is_diagonal
        gradient = np.append(n * is_diagonal - pull, slope)
        here = Quadratic(value + n * density.log_determinant(affine), gradient, curvature)
        return _held(here, eta, always=not finds_eta)

    def move(fit: Fit, step: Array) -> Fit:
        eta, share = _move_eta(fit.eta, step[-1]) if finds_eta else (fit.eta, 1.0)
        return Fit(density.small_maps(share * step[:-1], p) @ density.squared(fit.affine), eta)

    return newton(expand, Fit(_whitening(*start[:2]), start[2]), move=move, longest=1.0, **options)


@functools.lru_cache(maxsize=8)
def _layout(p: int) -> tuple[NDArray[Any], ...]:
    rows, columns = np.nonzero(density.free_entries(p))
    return rows, columns, columns == rows + 1, rows[:, None] == rows


def _held(here: Quadratic, eta: float, *, always: bool = False) -> Quadratic:
    """Freeze eta, the last coordinate, where it presses against an end of its range."""
    slope = here.gradient[-1]
    if always or (eta == 0 and slope <= 0) or (eta == _MOST_ETA and slope >= 0):
        here.gradient[-1] = here.curvature[-1] = here.curvature[:, -1] = 0
        here.curvature[-1, -1] = 1
    return here


def _move_eta(eta: float, change: float) -> tuple[float, float]:
    """The new eta, and the share of the step that can be taken before it meets an end."""
    moved = min(max(eta + float(change), 0.0), _MOST_ETA)
    return moved, 1.0 if moved in (eta, eta + change) else (moved - eta) / change
