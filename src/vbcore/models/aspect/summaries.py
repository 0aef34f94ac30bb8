"""What people read from fitted topics: their words, their documents and their coherence."""

from typing import Any

import numpy as np
from scipy import sparse

from vbcore.models.aspect.counts import Array, in_pieces


def largest(values: Array, n: int) -> Array:
    """The columns of each row's n largest values, largest first. The earlier wins a tie."""
    n = min(n, values.shape[1])
    result = np.empty((len(values), n), np.intp)
    for row, out in zip(values, result, strict=True):
        candidates = np.flatnonzero(row >= np.partition(row, -n)[-n])
        out[:] = candidates[np.argsort(-row[candidates], kind="stable")[:n]]
    return result


def relevances(topics: Array, sizes: Array, relevance: float) -> Array:
    """Ranks words as Sievert and Shirley (2014) do: 1 is by probability, and 0 by lift."""
    if relevance == 1:
        return topics
    overall = np.einsum("k,kv->v", sizes / sizes.sum(), topics)
    return topics / np.where(overall > 0, overall, 1) ** (1 - relevance)


def npmi_coherence(matrix: Any, top_words: Array) -> Array:
    """Each topic's mean normalised mutual information between pairs of its words, by document.

    Words that never meet score -1, and words that never part score 1.
    """
    n_topics, n_words = top_words.shape
    together = np.zeros((n_topics, n_words, n_words))
    for rows in in_pieces(matrix):
        shape = (rows.n_documents, matrix.shape[1])
        present = sparse.csr_array(((rows.counts > 0) * 1.0, rows.words, rows.indptr), shape)
        columns = present[:, top_words.ravel()].tocsc()
        for topic in range(n_topics):
            own = columns[:, topic * n_words : (topic + 1) * n_words]
            together[topic] += (own.T @ own).toarray()
    first, second = np.triu_indices(n_words, 1)
    together /= matrix.shape[0]
    joint = together[:, first, second]
    apart = together[:, first, first] * together[:, second, second]
    with np.errstate(divide="ignore", invalid="ignore"):
        npmi = np.log(joint / apart) / -np.log(joint)
    return np.where(joint == 0, -1, np.where(joint == 1, 1, npmi)).mean(axis=1)
