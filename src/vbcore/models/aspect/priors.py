"""Learns a Dirichlet prior from the collapsed sweep's uncertain counts.

The Dirichlet-multinomial needs E digamma(n + prior). Putting E n for n overstates it, and the
prior grows several times too large; a leave-one-out estimate drives it to 0. Following Teh,
Kurihara and Welling (2008), n is instead 0 with its proper chance, and otherwise at its mean.
"""

import numpy as np

from vbcore import _kernels
from vbcore.models.aspect.counts import Array
from vbcore.special import digamma

SMALLEST_LEARNED, LARGEST_LEARNED = 1e-4, 1e3


def learn_alpha(alpha: Array, counts: Array, absence: Array, lengths: Array, n_steps: int) -> Array:
    """Minka's fixed point, on padded tables with a row for each document."""
    for _ in range(n_steps):
        slopes = _slopes(counts, absence, alpha)
        alpha = _rescaled(alpha, slopes, _length_slope(lengths, alpha.sum()))
    return alpha


def learn_eta(eta: float, counts: Array, absence: Array, free: slice, n_words: int) -> float:
    """The same for one prior shared by the `free` topics, on tables with a row for each word."""
    sizes = counts[:, free].sum(axis=0, dtype=np.float64)
    for _ in range(4):
        slope = _slopes(counts, absence, np.full(free.stop, eta))[free].sum()
        eta = float(_rescaled(eta, slope, n_words * _length_slope(sizes, n_words * eta)))
    return eta


def _slopes(counts: Array, absence: Array, prior: Array) -> Array:
    slopes, wide_prior = np.zeros(counts.shape[1]), np.ones(counts.shape[1], np.float32)
    wide_prior[: len(prior)] = prior
    _kernels.priors.add_slopes(counts, absence, wide_prior, slopes)
    return slopes[: len(prior)]


def _length_slope(lengths: Array, concentration: float) -> float:
    return float((digamma(lengths + concentration) - digamma(concentration)).sum())


def _rescaled(prior: Array | float, slopes: Array | float, length_slope: float) -> Array:
    ratio = slopes / length_slope if length_slope > 0 else 1.0
    return np.clip(prior * np.clip(ratio, 0.25, 4), SMALLEST_LEARNED, LARGEST_LEARNED)
