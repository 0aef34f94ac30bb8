"""The data and the look that the figures share."""

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

COLOURS = {
    "exact": "black",
    "em": "#D55E00",
    "reverse_em": "#D55E00",
    "pilla_lindsay": "#0072B2",
    "direct": "#009E73",
    "laplace": "#CC79A7",
    "joint": "#7F7F7F",
}
#: The first of two weights, and both.
W = np.linspace(0, 1, 801)
POINTS = np.column_stack([W, 1 - W])


def two_gaussians(separation=1.0, n=40, weight=0.35, seed=3):
    """The likelihoods of n draws from a mixture of two unit Gaussians."""
    rng = np.random.default_rng(seed)
    x = rng.normal(separation * (rng.random(n) >= weight))
    return stats.norm.pdf(x[:, None], [0, separation])


def panels(n_columns, width=4.6, height=3.8, **options):
    """A figure and its row of axes."""
    figure = Figure(figsize=(width * n_columns, height), layout="constrained")
    axes = figure.subplots(1, n_columns, squeeze=False, **options)[0]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes
