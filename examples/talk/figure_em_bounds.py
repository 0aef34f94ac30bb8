"""EM fits a lower bound at the current weights, and moves to its peak."""

import numpy as np
from common import COLOURS, POINTS, W, panels, two_gaussians

from vbcore.weights import log_bound, log_integrand


def draw():
    L = two_gaussians(separation=2.0)
    figure, (axis,) = panels(1, width=7)
    likelihood = log_integrand(L, POINTS)
    axis.plot(W, likelihood, color="black", linewidth=2, label="log likelihood")
    at = np.array([0.95, 0.05])
    for step in range(3):
        bound = log_bound(L, POINTS, at)
        height = log_integrand(L, at)
        axis.plot(W, bound, color=COLOURS["em"], label=None if step else "EM's bounds")
        axis.plot(at[0], height, "o", color=COLOURS["em"])
        axis.annotate(step + 1, (at[0], height), xytext=(5, 5), textcoords="offset points")
        at = POINTS[bound.argmax()]
        axis.vlines(at[0], bound.max(), log_integrand(L, at), COLOURS["em"], "dotted")
    axis.set(xlim=(0, 1), ylim=(likelihood.min() - 2, likelihood.max() + 3), xlabel="w")
    axis.set(ylabel="nats", title="Each bound touches at one step and peaks at the next")
    axis.legend(frameon=False, loc="upper right")
    return figure
