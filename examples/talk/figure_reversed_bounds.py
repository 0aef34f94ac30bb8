"""Each reversed bound, and Laplace's approximation, against the true integrand."""

import numpy as np
from common import COLOURS, POINTS, W, panels, two_gaussians

import vbcore
from vbcore.weights import log_bound, log_integrand


def draw():
    L = two_gaussians()
    truth = vbcore.integrate_weights(L, method="exact").log_evidence
    figure, axes = panels(4, width=3, sharey=True)
    methods = ["reverse_em", "pilla_lindsay", "direct", "laplace"]
    for axis, method in zip(axes, methods, strict=True):
        evidence = vbcore.integrate_weights(L, method=method)
        if method in ("reverse_em", "pilla_lindsay"):
            curve = log_bound(L, POINTS, evidence.posterior, method=method)
        else:
            curve = evidence.log_evidence + evidence.posterior.log_density(POINTS)
        axis.plot(W, np.exp(log_integrand(L, POINTS) - truth), color="black")
        axis.fill_between(W, np.exp(curve - truth), color=COLOURS[method], alpha=0.6)
        share = np.exp(evidence.log_evidence - truth)
        axis.set(title=f"{method}\n{share:.1%} of the area", xlabel="w", xlim=(0, 1))
    axes[0].set(ylabel="integrand / evidence", ylim=(0, None))
    return figure
