"""An objective against the passes of a fit, and a criterion against the candidates."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from vbcore.plot._canvas import PLAIN_TEXT, add_legend, given_or_new, whole_ticks

_CRITERIA = {
    "bound": "lower bound on the log evidence (higher is better)",
    "bic": "BIC (lower is better)",
    "evidence": "log evidence (higher is better)",
    "held_out": "held-out score (higher is better)",
}


def convergence(fits: Any, *, gap: bool = False, ax: Any = None) -> Any:
    """Draw the objective after each pass over the data.

    Parameters
    ----------
    fits : estimator, result of `vbcore.em` or `vbcore.mean_field`, or a dict of them
        A dict's keys label the curves.
    gap : bool, default False
        Draw the distance below the best value that any fit reached, on a log scale.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    named = fits if isinstance(fits, Mapping) else {"": fits}
    if not named:
        raise ValueError("fits is empty, so there is nothing to draw.")
    runs = {str(label): _run(fit) for label, fit in named.items()}
    best = max(
        history[np.isfinite(history)].max(initial=-np.inf) for history, _, _ in runs.values()
    )
    ax = given_or_new(ax)
    for label, (history, converged, _) in runs.items():
        values = np.where(history < best, best - history, np.nan) if gap else history
        label = label if converged else f"{label} (not converged)" if label else "not converged"
        marker = "." if len(values) <= 50 else ""
        ax.plot(np.arange(1, len(values) + 1), values, marker=marker, label=label)
    objectives = {objective for _, _, objective in runs.values()}
    objective = objectives.pop() if len(objectives) == 1 else "objective"
    ax.set(xlabel="pass", ylabel=f"{objective} below the best" if gap else objective)
    whole_ticks(ax.xaxis)
    if ax.get_yscale() == "linear":
        ax.ticklabel_format(axis="y", useOffset=False)
    if gap and any((history < best).any() for history, _, _ in runs.values()):
        ax.set_yscale("log")
    if ax.get_legend_handles_labels()[0]:
        add_legend(ax)
    return ax


def _run(fit: Any) -> tuple[Any, bool, str]:
    """The history, whether it converged, and what it measures."""
    suffix = "_" if hasattr(fit, "history_") else ""
    if not hasattr(fit, "history" + suffix):
        raise TypeError(
            f"This {type(fit).__name__} has no history. Give a fitted estimator, "
            "the result of vbcore.em or vbcore.mean_field, or a dict of them."
        )
    history = np.asarray(getattr(fit, "history" + suffix), dtype=np.float64)
    # A penalty or a prior can make the history differ from either total.
    totals = {"log likelihood": "log_likelihood_", "lower bound": "lower_bound_"}
    names = (
        name
        for name, total in totals.items()
        if np.isclose(history[-1:], getattr(fit, total, np.nan), rtol=1e-9).any()
    )
    return history, getattr(fit, "converged" + suffix), next(names, "objective")


def selection(result: Any, parameter: str | None = None, *, ax: Any = None) -> Any:
    """Draw the criterion of each candidate, and mark the best, collapsed and unconverged ones.

    Parameters
    ----------
    result : Selection
        From `vbcore.select`.
    parameter : str, optional
        The one along the x axis; by default, the one with most values. Each setting of the others
        has a curve.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(result, "best_params"):
        raise TypeError(f"Give the result of vbcore.select, not a {type(result).__name__}.")
    table = result.table
    texts = {name: [_short(row[name]) for row in table] for name in result.best_params}
    if parameter is None:
        parameter = max(texts, key=lambda name: len(set(texts[name])))
    elif parameter not in texts:
        raise ValueError(f"parameter must be one of {list(texts)}, not {parameter!r}.")
    ax = given_or_new(ax)
    x, y = _place(ax, [row[parameter] for row in table]), np.array([row["value"] for row in table])

    others = [name for name in texts if name != parameter and len(set(texts[name])) > 1]
    labels = np.array([", ".join(f"{n}={texts[n][i]}" for n in others) for i in range(len(table))])
    for label in dict.fromkeys(labels.tolist()):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.argsort(x[rows], kind="stable")]
        ax.plot(x[rows], y[rows], marker=".", label=label)
    marks = {
        "best": ("o", [result.best_index]),
        "collapsed": ("x", [i for i, row in enumerate(table) if row["collapsed"]]),
        "not converged": ("s", [i for i, row in enumerate(table) if not row["converged"]]),
    }
    for label, (marker, marked) in marks.items():
        if marked:
            style = {"color": "black", "fillstyle": "none", "markersize": 10}
            ax.plot(x[marked], y[marked], marker, label=label, **style)
    ax.set(xlabel=parameter, ylabel=_CRITERIA[result.criterion])
    add_legend(ax)
    return ax


def _short(value: Any) -> str:
    return " ".join(str(value).split())


def _place(ax: Any, settings: list[Any]) -> Any:
    """Where each setting lies along the x axis, which is scaled and lettered to suit."""
    is_number = (isinstance(v, numbers.Real) and not isinstance(v, bool) for v in settings)
    if all(is_number) and np.isfinite(x := np.array(settings, dtype=np.float64)).all():
        if all(isinstance(value, numbers.Integral) for value in settings):
            whole_ticks(ax.xaxis)
        elif 0 < 100 * x.min() <= x.max():
            ax.set_xscale("log")
        return x
    places = {text: at for at, text in enumerate(dict.fromkeys(map(_short, settings)))}
    ax.set_xticks(range(len(places)), [text[:30] for text in places], **PLAIN_TEXT)
    return np.array([places[_short(value)] for value in settings])
