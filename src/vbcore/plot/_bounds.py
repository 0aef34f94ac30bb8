"""The bounds on a two-component evidence, under the integrand that they bound."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbcore import weights
from vbcore._validation import check_choice
from vbcore.plot._canvas import add_legend, given_or_new

_METHODS = ("reverse_em", "pilla_lindsay", "direct", "laplace")
_N_POINTS = 400


def bounds(
    L: Any,
    alpha: ArrayLike = 1.0,
    sample_weight: Any = None,
    methods: str | Sequence[str] = ("reverse_em", "pilla_lindsay", "direct"),
    *,
    log: bool = False,
    ax: Any = None,
) -> Any:
    """Draw the integrand of `vbcore.integrate_weights` for two components, and bounds under it.

    Curves are divided by the exact evidence, so the integrand has area 1 and each other curve's
    area is the share of the evidence that its method finds.

    Parameters
    ----------
    L : array_like of shape (n, 2)
    alpha, sample_weight, log
        As for `vbcore.integrate_weights`, for one problem.
    methods : sequence of {"reverse_em", "pilla_lindsay", "direct", "laplace"}
        The first two lie under the integrand everywhere. "direct" bounds only the area, and
        "laplace" is no bound, so their curves may cross it.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    methods = [methods] if isinstance(methods, str) else list(methods)
    for method in methods:
        check_choice(method, "Each of methods", _METHODS)
    if np.shape(L)[1:] != (2,) or np.ndim(sample_weight) > 1:
        raise ValueError(f"Bounds are drawn for one L of shape (n, 2), not {np.shape(L)}.")
    problem = {"alpha": alpha, "sample_weight": sample_weight, "log": log}
    exact = weights.integrate_weights(L, method="exact", **problem)
    found = {method: weights.integrate_weights(L, method=method, **problem) for method in methods}

    # Each curve gets points of its own, since a loose bound is far narrower than the integrand.
    posteriors = [evidence.posterior for evidence in (exact, *found.values())]
    w = np.unique(np.concatenate([_grid(posterior) for posterior in posteriors]))
    points = np.column_stack([w, 1 - w])
    integrand = np.exp(weights.log_integrand(L, points, **problem) - exact.log_evidence)
    ax = given_or_new(ax)
    ax.plot(w, integrand, color="black", label="integrand", zorder=3)
    for method, evidence in found.items():
        if method in ("reverse_em", "pilla_lindsay"):
            curve = weights.log_bound(L, points, evidence.posterior, method=method, **problem)
        else:
            curve = evidence.log_evidence + evidence.posterior.log_density(points)
        share = np.exp(evidence.log_evidence - exact.log_evidence)
        values, colour = np.exp(curve - exact.log_evidence), f"C{_METHODS.index(method)}"
        ax.plot(w, values, color=colour, label=f"{method}: {share:.1%} of the area")
        ax.fill_between(w, values, color=colour, alpha=0.2, linewidth=0)
    # A prior below 1 has a pole at the edge, which must not set the scale.
    top = integrand.max() if np.min(alpha) >= 1 else np.quantile(_evenly(w, integrand), 0.99)
    ax.set(xlabel="weight of the first component", ylabel="integrand / evidence")
    ax.set(xlim=(w[0], w[-1]), ylim=(0, 1.4 * top))
    add_legend(ax, loc="upper right")
    return ax


def _grid(posterior: Any) -> Any:
    """Points inside (0, 1) that cover the first weight's posterior."""
    reach = 6 * posterior.std[0]
    low, high = np.clip(posterior.mean[0] + [-reach, reach], 0, 1)
    ends = np.linspace(low, high, _N_POINTS + 1)
    return (ends[1:] + ends[:-1]) / 2


def _evenly(w: Any, values: Any) -> Any:
    return np.interp(np.linspace(w[0], w[-1], _N_POINTS), w, values)
