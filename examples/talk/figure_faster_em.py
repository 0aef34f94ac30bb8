"""The faster EM has the less curved bound, and so the greater area."""

import numpy as np
from common import COLOURS, panels, two_gaussians
from matplotlib.ticker import PercentFormatter

import vbcore

SEPARATIONS = np.linspace(0.3, 3, 19)


def draw():
    batches = [np.stack([two_gaussians(s, 100, seed=i) for i in range(200)]) for s in SEPARATIONS]
    truth = [vbcore.integrate_weights(L, method="exact").log_evidence for L in batches]
    figure, (speed, area) = panels(2)
    for method in ("em", "pilla_lindsay"):
        fits = [vbcore.fit_weights(L, method=method, max_iter=10**6) for L in batches]
        passes = [np.median(fit.n_iter) for fit in fits]
        speed.semilogy(SEPARATIONS, passes, color=COLOURS[method], label=method)
    for method in ("reverse_em", "pilla_lindsay", "direct"):
        bounds = [vbcore.integrate_weights(L, method=method).log_evidence for L in batches]
        shares = np.median(np.exp(np.subtract(bounds, truth)), axis=1)
        area.plot(SEPARATIONS, shares, color=COLOURS[method], label=method)
    speed.set(title="Iterations to the maximum")
    area.set(title="Share of the area under the bound", ylim=(0, 1.03))
    area.yaxis.set_major_formatter(PercentFormatter(1))
    for axis in (speed, area):
        axis.set_xlabel("distance between the components")
        axis.legend(frameon=False)
    return figure
