"""Documents under fixed topics: their weights, and the likelihood of their held-out words."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from vbcore import _kernels
from vbcore._blocks import map_blocks, sparse_row_blocks, sum_blocks
from vbcore.inference.evidence import Evidence
from vbcore.models.aspect.counts import Array, Rows, aligned_zeros, padded, stride_for, take_rows
from vbcore.weights import integrate_weights

#: Stands in for no prior, and lets a topic that has lost its weight regain it.
NO_PRIOR = 1e-10


class Table(NamedTuple):
    """Topics as the kernels take them: a padded row for each word, scaled to maximum 1."""

    rows: Array
    log_peaks: Array

    @classmethod
    def of(cls, topics: Array, dtype: Any = np.float32) -> Self:
        """From word-major probabilities. A word that no topic has says nothing of the weights."""
        peaks = topics.max(axis=1)
        possible = peaks > 0
        rows = aligned_zeros((len(topics), stride_for(topics.shape[1])), dtype)
        used = rows[:, : topics.shape[1]]
        np.divide(topics, np.where(possible, peaks, 1)[:, None], out=used, casting="same_kind")
        used[~possible] = 1
        return cls(rows, np.log(peaks, out=np.full(len(peaks), -np.inf), where=possible))


class Rule(NamedTuple):
    """How one document's weights are fitted."""

    alpha: Array
    #: Plain EM, smoothed by alpha. Otherwise reverse EM.
    maximises: bool
    #: Nats left to gain, for each document.
    tol: float = 1e-4
    max_iter: int = 2000


class Weights(NamedTuple):
    """A padded row for each document."""

    #: alpha plus the expected counts.
    posteriors: Array
    #: What multiplies the topics in a responsibility.
    weights: Array
    #: The bound or penalised likelihood, less the log peaks of the table.
    objectives: Array
    n_unconverged: int


def document_blocks(matrix: Any, n_topics: int) -> list[slice]:
    return sparse_row_blocks(matrix.indptr, 10 + 1.5 * n_topics, 1000)


def fit_weights(
    rows: Rows, table: Table, rule: Rule, n_jobs: int | None, start: Array | None = None
) -> Weights:
    """Fit each document alone. ``start`` holds earlier posteriors, and is overwritten."""
    shape, dtype = (rows.n_documents, table.rows.shape[1]), table.rows.dtype
    posteriors = aligned_zeros(shape, dtype) if start is None else start
    weights, objectives = aligned_zeros(shape, dtype), np.empty(rows.n_documents)
    n_topics, alpha = len(rule.alpha), padded(rule.alpha, dtype)
    log_beta = gammaln(rule.alpha).sum() - gammaln(rule.alpha.sum())

    def work(block: slice) -> int:
        prior = (n_topics, alpha, log_beta)
        outputs = (posteriors[block], weights[block], objectives[block])
        settings = (rule.maximises, start is not None, rule.tol, rule.max_iter)
        return _kernels.documents.fit(
            *take_rows(rows, block), table.rows, *prior, *outputs, *settings
        )

    n_unconverged = sum_blocks(work, document_blocks(rows, n_topics), n_jobs)
    return Weights(posteriors, weights, objectives, n_unconverged)


def for_words_used(matrix: Any, topics: Array) -> tuple[Any, Table]:
    """The counts and the table of (K, V) topics. A small input pays only for its own words."""
    counts, topics = _narrowed(matrix, topics)
    return counts, Table.of(topics.T)


def _narrowed(matrix: Any, topics: Array) -> tuple[Any, Array]:
    if matrix.nnz >= matrix.shape[1]:
        return matrix, topics
    rows = take_rows(matrix)
    used, words = np.unique(rows.words, return_inverse=True)
    # A table needs a row, even if every document is empty.
    return rows._replace(words=words.astype(np.intc)), topics[:, used if len(used) else [0]]


def proportions(matrix: Any, topics: Array, rule: Rule, n_jobs: int | None) -> tuple[Array, int]:
    """Each document's share of each topic, and how many documents did not converge."""
    result = np.empty((matrix.shape[0], len(topics)))
    counts, table = for_words_used(matrix, topics)

    def work(block: slice) -> int:
        fit = fit_weights(take_rows(counts, block), table, rule, 1)
        result[block] = fit.posteriors[:, : len(topics)]
        result[block] /= result[block].sum(axis=1, keepdims=True)
        return fit.n_unconverged

    return result, sum_blocks(work, document_blocks(counts, len(topics)), n_jobs)


def complete(matrix: Any, topics: Array, rule: Rule, n_jobs: int | None) -> tuple[Array, float]:
    """Fit each document on half its tokens; give the log likelihood and number of the rest."""
    counts, table = for_words_used(matrix, topics)

    def work(block: slice) -> tuple[Array, float]:
        rows = take_rows(counts, block)
        held_out, scores = np.empty_like(rows.counts), np.empty(rows.n_documents)
        # The split sees the true columns, so that it does not depend on the other rows.
        _kernels.topics.split(*take_rows(matrix, block), held_out)
        fit = fit_weights(rows._replace(counts=rows.counts - held_out), table, rule, 1)
        _kernels.topics.log_likelihoods(*rows[:2], held_out, *table, fit.weights, scores)
        return scores, held_out.sum()

    scores, tokens = zip(
        *map_blocks(work, document_blocks(counts, len(topics)), n_jobs), strict=True
    )
    return np.concatenate(scores), float(sum(tokens))


def integrate(
    matrix: Any, topics: Array, alpha: Array, method: str, options: dict[str, Any]
) -> Evidence:
    """Each document's evidence. A word that no topic has makes it -inf, and is otherwise idle."""
    matrix, topics = _narrowed(matrix, topics)
    if isinstance(matrix, Rows):
        shape = (matrix.n_documents, topics.shape[1])
        matrix = sparse.csr_array((matrix.counts, matrix.words, matrix.indptr), shape)
    impossible = ~topics.any(axis=0)
    likelihoods = np.where(impossible, 1.0, topics).T
    evidence = integrate_weights(likelihoods, alpha, matrix, method, **options)
    if not impossible.any():
        return evidence
    values = np.where(matrix @ (impossible * 1.0) > 0, -np.inf, evidence.log_evidence)
    return dataclasses.replace(evidence, log_evidence=values)
