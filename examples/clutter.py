"""The evidence for the mean of a Gaussian in clutter, by reverse EM on a bound written here.

Each point is the signal N(theta, 1) or, with probability 0.3, clutter from N(0, 10).
The prior is theta ~ N(0, 100).
"""

import numpy as np
from scipy import integrate, special, stats

import vbcore

CLUTTER, PRIOR_VARIANCE = 0.3, 100.0
rng = np.random.default_rng(0)
x = np.where(rng.random(30) < CLUTTER, rng.normal(0, np.sqrt(10), 30), rng.normal(2, 1, 30))
log_clutter = np.log(CLUTTER) + stats.norm.logpdf(x, 0, np.sqrt(10))


def log_signal(theta):
    return np.log(1 - CLUTTER) + stats.norm.logpdf(x, theta)


def fit_bound(q):
    """Jensen's bound is set by each point's chance of being signal."""
    mean, variance = q
    return special.expit(log_signal(mean) - variance / 2 - log_clutter)


def area(signal):
    """The bound is a Gaussian in theta, so its area is its peak times its width."""
    variance = 1 / (1 / PRIOR_VARIANCE + signal.sum())
    mean = variance * (signal @ x)
    log_peak = (
        stats.norm.logpdf(mean, 0, np.sqrt(PRIOR_VARIANCE))
        + signal @ log_signal(mean)
        + (1 - signal) @ log_clutter
        + (special.entr(signal) + special.entr(1 - signal)).sum()
    )
    return (mean, variance), log_peak + np.log(2 * np.pi * variance) / 2


def integrand(theta):
    prior = stats.norm.pdf(theta, 0, np.sqrt(PRIOR_VARIANCE))
    return prior * np.exp(np.logaddexp(log_signal(theta), log_clutter).sum())


evidence = vbcore.reverse_em(fit_bound, area, start=(np.median(x), 1.0))
mean, variance = evidence.posterior
truth = np.log(integrate.quad(integrand, -60, 60, points=[mean - 2, mean + 2], epsabs=0)[0])
print(f"lower bound {evidence.log_evidence:.4f} after {evidence.n_iter} passes")
print(f"quadrature  {truth:.4f}")
print(f"theta is about {mean:.2f} +- {np.sqrt(variance):.2f}")
