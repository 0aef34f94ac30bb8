"""Corpora drawn from the model itself."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment


def simulate(n_documents=300, n_words=120, n_topics=4, length=60, alpha=0.3, eta=0.05, seed=0):
    """Counts, and the topics and weights behind them."""
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(n_words, eta), n_topics)
    weights = rng.dirichlet(np.full(n_topics, alpha), n_documents)
    counts = rng.multinomial(length, weights @ topics)
    return sparse.csr_array(counts.astype(float)), topics, weights


def match(found, truth):
    """Which found topic each true one is, and the largest total variation between such a pair."""
    distances = np.abs(truth[:, None] - found).sum(axis=2) / 2
    rows, columns = linear_sum_assignment(distances)
    return columns, distances[rows, columns].max()
