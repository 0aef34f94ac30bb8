"""Slow, plain versions of the maths, and data to try them on."""

import itertools

import numpy as np
from scipy import integrate, sparse, special, stats

BOUNDS = ("reverse_em", "pilla_lindsay", "direct")
METHODS = (*BOUNDS, "laplace", "exact", "sampling")


def gaussians(n, K, separation=1.0, seed=0):
    rng = np.random.default_rng(seed)
    centres = separation * np.arange(K)
    x = rng.normal(rng.choice(centres, n, p=rng.dirichlet(np.ones(K))))
    return stats.norm.pdf(x[:, None], centres)


def transcripts(n_reads, n_genes, isoforms=5, seed=0):
    """Reads that each fit a few isoforms of one gene, and sometimes a stray one."""
    rng = np.random.default_rng(seed)
    K = n_genes * isoforms
    source = rng.choice(K, n_reads, p=rng.dirichlet(np.full(K, 0.3)))
    siblings = (source // isoforms * isoforms)[:, None] + np.arange(isoforms)
    columns = np.column_stack([siblings, rng.integers(K, size=n_reads)])
    fits = rng.random(columns.shape) < [*[0.6] * isoforms, 0.05]
    fits |= columns == source[:, None]
    values = 1 / rng.uniform(500, 3000, K)[columns[fits]]
    return sparse.csr_array((values, (fits.nonzero()[0], columns[fits])), shape=(n_reads, K))


def log_beta(a):
    return special.gammaln(a).sum() - special.gammaln(np.sum(a))


def mean_log(a):
    return special.digamma(a) - special.digamma(a.sum())


def divergence(a, alpha):
    return log_beta(alpha) - log_beta(a) + (a - alpha) @ mean_log(a)


def enumerated(L, alpha):
    """The log evidence and the posterior mean, summed over every assignment of rows."""
    n, K = L.shape
    masses, means = [], []
    for labels in itertools.product(range(K), repeat=n):
        a = alpha + np.bincount(labels, minlength=K)
        masses.append(L[np.arange(n), labels].prod() * np.exp(log_beta(a) - log_beta(alpha)))
        means.append(a / a.sum())
    return np.log(sum(masses)), np.average(means, axis=0, weights=masses)


def fixed_point(L, counts, alpha, a, shifted):
    """The bound at a, and the next a."""
    floors = L.min(axis=1, keepdims=True) * shifted
    u = np.exp(mean_log(a))
    z = floors[:, 0] + (L - floors) @ u
    return counts @ np.log(z) - divergence(a, alpha), alpha + u * (counts / z @ (L - floors))


def direct_bound(L, counts, alpha, a):
    """By adaptive quadrature."""

    def integrand(x, p):
        with np.errstate(divide="ignore"):
            return np.exp(-a.sum() * np.logaddexp(0, x)) - np.exp(
                -a @ np.logaddexp(0, x + np.log(p))
            )

    pieces = list(itertools.pairwise([-60, -10, 0, 10, 100, np.inf]))
    means = [
        sum(integrate.quad(integrand, *piece, args=(row / row.max(),))[0] for piece in pieces)
        + np.log(row.max())
        for row in L
    ]
    return counts @ means - divergence(a, alpha)
