"""A fitted mixture over one or two columns of its data."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from vbcore import families
from vbcore.plot._canvas import PLAIN_TEXT, add_legend, colours, given_or_new, whole_ticks

_MOST_POINTS = 20_000
_MOST_BINS = 80
#: A Gaussian holds 95% of its mass within this distance, in two dimensions.
_RADIUS = np.sqrt(-2 * np.log(0.05))


class _Column(NamedTuple):
    name: str
    #: Of each row, with labels as their codes.
    values: Any
    labels: Any
    #: The fitted group that it belongs to, that group's number and width, and its place there.
    family: Any
    parameters: Any
    group: int
    width: int
    place: int


def mixture(
    model: Any, X: Any, columns: int | str | Sequence[int | str] | None = None, *, ax: Any = None
) -> Any:
    """Draw a mixture's components over its data.

    One column gives a histogram, split by responsibility, under the fitted density. Two give the
    rows in the colour of their likeliest component and, for Gaussian columns, each component's
    95% ellipse. Under VB, curves are those of the posterior mean. Components are numbered from 1.

    Parameters
    ----------
    model : GaussianMixture or Mixture
        Fitted.
    X : array_like of shape (n_samples, n_features)
    columns : one or two column names or numbers, optional
        By default, the first two.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    from vbcore.models.mixture import GaussianMixture, Mixture

    if not isinstance(model, GaussianMixture | Mixture):
        raise TypeError(f"Give a GaussianMixture or a Mixture, not a {type(model).__name__}.")
    shares = model.predict_proba(X)
    drawn = _columns(model, X, columns)
    if not (is_whole := np.isfinite([column.values for column in drawn]).all(axis=0)).any():
        raise ValueError(f"No row of X has a value for {' and '.join(c.name for c in drawn)}.")
    drawn, shares = [c._replace(values=c.values[is_whole]) for c in drawn], shares[is_whole]

    ax = given_or_new(ax)
    # VB empties the components that the data do not need.
    used = np.flatnonzero(shares.sum(axis=0) >= min(0.5, shares.sum(axis=0).max()))
    palette = dict(zip(used.tolist(), colours(len(used)), strict=True))
    if len(drawn) == 1:
        handles = _histogram(ax, drawn[0], model.weights_, shares, palette)
    else:
        handles = _scatter(ax, drawn[0], drawn[1], model.weights_, shares, palette)
    for column, axis in zip(drawn, (ax.xaxis, ax.yaxis), strict=False):
        axis.set_label_text(column.name, **PLAIN_TEXT)
        if column.labels is not None:
            axis.set_ticks(range(len(column.labels)), list(map(str, column.labels)), **PLAIN_TEXT)
        elif _is_discrete(column):
            whole_ticks(axis)
    if len(handles) <= 16:
        add_legend(ax, handles)
    return ax


def _columns(model: Any, X: Any, columns: Any) -> list[_Column]:
    n_columns = model.n_features_in_
    names = list(getattr(model, "feature_names_in_", []))
    if columns is None:
        columns = range(min(n_columns, 2))
    columns = [columns] if isinstance(columns, str | numbers.Integral) else list(columns)
    if len(columns) not in (1, 2):
        raise ValueError(f"columns must name one or two columns, not {len(columns)}.")
    groups, tables = model._groups(), model._tables(X)
    members = getattr(model, "columns_", [range(n_columns)])
    found = []
    for column in columns:
        at = names.index(column) if column in names else column
        if not isinstance(at, numbers.Integral) or at not in range(n_columns):
            raise ValueError(f"The model has no column {column!r}.")
        group = next(g for g, member in enumerate(members) if at in member)
        place = list(members[group]).index(at)
        values = tables[group][:, [place]]
        found.append(
            _Column(
                names[at] if names else f"column {at}",
                (values.toarray() if sparse.issparse(values) else values)[:, 0],
                model.categories_[at] if hasattr(model, "categories_") else None,
                groups[group].family,
                groups[group].parameters,
                group,
                len(members[group]),
                place,
            )
        )
    return found


def _is_discrete(column: _Column) -> bool:
    is_continuous = isinstance(column.family, families.Gaussian | families.Exponential)
    return not is_continuous and bool((column.values % 1 == 0).all())


def _label(weights: Any, k: int) -> str:
    return f"component {k + 1} ({weights[k]:.0%})"


def _histogram(
    ax: Any, column: _Column, weights: Any, shares: Any, palette: dict[int, Any]
) -> list[Any]:
    values, is_discrete = column.values, _is_discrete(column)
    low, high = values.min(), values.max()
    n_bins = int(np.clip(2 * np.sqrt(len(values)), 10, _MOST_BINS))
    if is_discrete:
        step = 1 if column.labels is not None else (high - low) // _MOST_BINS + 1
        edges = np.arange(low, high + step + 1, step) - 0.5
        edges = edges[: np.searchsorted(edges, high) + 1]
        grid = np.unique(np.linspace(low, high, 400).round())
    else:
        edges = np.histogram_bin_edges(values, n_bins)
        grid = np.linspace(edges[0] if low < high else low, edges[-1], 400)
    widths, below, handles = np.diff(edges), np.zeros(len(edges) - 1), []
    for k, colour in palette.items():
        heights = np.histogram(values, edges, weights=shares[:, k])[0] / len(values) / widths
        style = {"color": colour, "alpha": 0.55, "linewidth": 0, "label": _label(weights, k)}
        handles.append(ax.stairs(below + heights, edges, baseline=below, fill=True, **style))
        below = below + heights
    # A multinomial's column has no density of its own, since each row's total is given.
    if column.family.allows_missing:
        style = {"marker": "o", "linestyle": ""} if is_discrete and len(grid) <= _MOST_BINS else {}
        density = _densities(column, grid) @ weights
        handles += ax.plot(grid, density, color="black", label="fit", markersize=4, **style)
    ax.set_ylabel("probability" if is_discrete else "density")
    return handles


def _densities(column: _Column, grid: Any) -> Any:
    """Each component's density of one column, with the others integrated out."""
    table = np.full((len(grid), column.width), np.nan)
    table[:, column.place] = grid
    return np.exp(column.family.log_density(table, column.parameters))


def _scatter(
    ax: Any, across: _Column, up: _Column, weights: Any, shares: Any, palette: dict[int, Any]
) -> list[Any]:
    rng = np.random.default_rng(0)
    rows = rng.choice(len(shares), min(len(shares), _MOST_POINTS), replace=False)
    # Without jitter, all the rows that share a value would show as one.
    x, y = (
        c.values[rows] + _is_discrete(c) * rng.uniform(-0.25, 0.25, len(rows)) for c in (across, up)
    )
    likeliest = np.array(list(palette))[shares[rows][:, list(palette)].argmax(axis=1)]
    size, handles = np.clip(150 / np.sqrt(len(rows)), 2, 6), []
    for k, colour in palette.items():
        style = {"color": colour, "markersize": size, "alpha": 0.7, "markeredgewidth": 0}
        own = likeliest == k
        handles += ax.plot(x[own], y[own], "o", label=_label(weights, k), **style)
        if all(isinstance(column.family, families.Gaussian) for column in (across, up)):
            ax.plot(*_ellipse(across, up, k), color=colour, zorder=3)
    return handles


def _ellipse(across: _Column, up: _Column, k: int) -> Any:
    angles = np.linspace(0, 2 * np.pi, 121)
    across_sd, up_sd = (np.sqrt(_covariance(c, c, k)) for c in (across, up))
    phase = np.arccos(np.clip(_covariance(across, up, k) / across_sd / up_sd, -1, 1))
    return (
        across.parameters.mean[k, across.place] + _RADIUS * across_sd * np.cos(angles),
        up.parameters.mean[k, up.place] + _RADIUS * up_sd * np.cos(angles + phase),
    )


def _covariance(first: _Column, second: _Column, k: int) -> Any:
    covariance = first.family.component(first.parameters, k).covariance
    if first.group != second.group:
        return 0.0
    if first.family.is_full:
        return covariance[first.place, second.place]
    return np.full(first.width, covariance)[first.place] * (first.place == second.place)
