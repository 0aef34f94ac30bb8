"""Case 2: the likelihood of (p1, p2) under each treatment, when the two aspects are the same."""

import numpy as np
from common import COLOURS, panels
from two_words import METHODS, log_likelihoods, simulate

P1, P2 = np.meshgrid(*[np.linspace(0.2, 0.8, 61)] * 2)
#: Nats below the maximum.
DROPS = np.array([16, 8, 4, 2, 1, 0.5])


def draw():
    hits = simulate(20, 0.5, 0.5, seed=0)
    figure, axes = panels(len(METHODS), width=2.6, height=3, sharey=True)
    for axis, method in zip(axes, METHODS, strict=True):
        surface = log_likelihoods(hits, P1, P2, method)
        surface -= surface.max()
        colour = COLOURS[method]
        axis.contour(P1, P2, surface, -DROPS, colors=colour, linestyles="solid", linewidths=0.9)
        axis.contourf(P1, P2, surface, [-DROPS[-1], 1], colors=colour, alpha=0.35)
        axis.plot(0.5, 0.5, "+", color="black", markersize=10)
        axis.set(title=method, xlabel="p1", aspect="equal")
    axes[0].set_ylabel("p2")
    return figure
