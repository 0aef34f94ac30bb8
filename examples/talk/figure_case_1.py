"""Case 1: the likelihood of p1 under each treatment of the weights, when p2 is known."""

import numpy as np
from common import COLOURS, panels
from two_words import METHODS, log_likelihoods, simulate

TRUE_P1, P2 = 0.25, 0.5
P1 = np.linspace(0, 0.4, 401)


def draw():
    figure, axes = panels(2, width=5.6, sharey=True)
    for axis, n_documents in zip(axes, (30, 3000), strict=True):
        hits = simulate(n_documents, TRUE_P1, P2, seed=0)
        for method in METHODS:
            curve = log_likelihoods(hits, P1, P2, method)
            style = "dashed" if method == "direct" else "solid"
            axis.plot(
                P1, np.exp(curve - curve.max()), color=COLOURS[method], ls=style, label=method
            )
        axis.axvline(TRUE_P1, color="black", linewidth=0.8, linestyle="dotted", label="true p1")
        axis.set(title=f"{n_documents:,} documents", xlabel="p1", xlim=(0, 0.4))
    axes[0].set(ylabel="likelihood / its maximum", ylim=(0, 1.05))
    axes[1].legend(frameon=False, loc="upper right")
    return figure
