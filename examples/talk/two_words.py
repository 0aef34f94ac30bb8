"""The talk's experiments: two aspects give the first of two words with chances p1 and p2."""

import numpy as np

import vbcore

METHODS = ("exact", "joint", "reverse_em", "pilla_lindsay", "direct")
LENGTH = 50


def simulate(n_documents, p1, p2, seed):
    """How often each document has the first word. Its weights are uniform."""
    rng = np.random.default_rng(seed)
    w = rng.random(n_documents)
    return rng.binomial(LENGTH, w * p1 + (1 - w) * p2)


def log_likelihoods(hits, p1, p2, method):
    """Of all the documents, at each point of a grid of p1 and p2, from one batch."""
    first_word = np.stack(np.broadcast_arrays(p1, p2), axis=-1)
    topics = np.stack([first_word, 1 - first_word], axis=-2).reshape(-1, 2, 2)
    kinds, repeats = np.unique(hits, return_counts=True)
    L = np.repeat(topics, len(kinds), axis=0)
    counts = np.tile(np.column_stack([kinds, LENGTH - kinds]), (len(topics), 1))
    if method == "joint":
        values = vbcore.fit_weights(L, counts, tol=1e-8).log_likelihood
    else:
        values = vbcore.integrate_weights(L, 1.0, counts, method).log_evidence
    return values.reshape(*first_word.shape[:-1], len(kinds)) @ repeats
