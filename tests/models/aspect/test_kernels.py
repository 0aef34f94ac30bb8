"""Each kernel against plain NumPy, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import digamma, gammaln, logsumexp, softmax

from vbcore import _kernels
from vbcore.models.aspect.counts import aligned_zeros, padded, take_rows, word_totals
from vbcore.models.aspect.documents import Rule, Table, fit_weights
from vbcore.models.aspect.shard import Shard, WordLayout

pytestmark = pytest.mark.usefixtures("isa")
sizes = pytest.mark.parametrize("k", [1, 2, 7, 8, 19])
precisions = pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-5), (np.float64, 1e-11)])


def problem(k, n_documents=24, n_words=90):
    """Fractional counts in documents of every length from 0 up."""
    rng = np.random.default_rng(k)
    kept = rng.random((n_documents, n_words)) < np.linspace(0, 1, n_documents)[:, None]
    counts = sparse.csr_array(kept * rng.gamma(2, 1, kept.shape))
    return counts, rng.dirichlet(np.full(n_words, 0.3), k).T, rng.uniform(0.2, 2, k)


def log_beta(a):
    return gammaln(a).sum(-1) - gammaln(a.sum(-1))


def document_step(counts, topics, alpha, a, maximises):
    """The objective at a, and the next a."""
    total = a.sum(1, keepdims=True)
    logs = np.log(a / total) if maximises else digamma(a) - digamma(total)
    normalisers = np.exp(logs) @ topics.T
    objective = (counts * np.log(normalisers)).sum(1) + logs @ alpha
    if not maximises:
        objective += log_beta(a) - log_beta(alpha) - (a * logs).sum(1)
    return objective, alpha + np.exp(logs) * (counts / normalisers @ topics)


@sizes
@precisions
@pytest.mark.parametrize("maximises", [False, True])
def test_documents_reach_the_fixed_point_and_report_its_objective(k, dtype, rtol, maximises):
    counts, topics, alpha = problem(k)
    table = Table.of(topics, dtype)
    fit = fit_weights(take_rows(counts), table, Rule(alpha, maximises, tol=1e-12), 1)
    a = fit.posteriors[:, :k].astype(float)
    objective, after = document_step(counts.toarray(), topics, alpha, a, maximises)
    assert fit.n_unconverged == 0
    assert_allclose(after, a, rtol=max(100 * rtol, 1e-5))
    assert_allclose(fit.objectives + counts @ table.log_peaks, objective, rtol, atol=5 * rtol)
    assert not fit.posteriors[:, k:].any()


@pytest.mark.parametrize("maximises", [False, True])
def test_a_warm_start_is_never_made_worse_and_a_cut_short_search_says_so(maximises):
    counts, topics, alpha = problem(7)
    start = alpha + np.random.default_rng(0).gamma(1, 5, (24, 7))
    before, _ = document_step(counts.toarray(), topics, alpha, start, maximises)
    table, rule = Table.of(topics, float), Rule(alpha, maximises, 1e-9, max_iter=4)
    fit = fit_weights(take_rows(counts), table, rule, 1, padded(start, float))
    assert (fit.objectives + counts @ table.log_peaks > before).all()
    assert fit.n_unconverged >= 20


def topic_update(counts, topics, a, dtype, ranges):
    weights = np.exp(digamma(a) - digamma(a.sum(1, keepdims=True)))
    tables = [padded(values, dtype) for values in (topics, weights, a)]
    expected = np.zeros(tables[0].shape)
    for words in ranges:
        _kernels.topics.add_expected_counts(*take_rows(counts), *tables, expected, *words)
    return expected[:, : a.shape[1]]


@sizes
@precisions
def test_the_topic_update_adds_up_each_word_s_responsibilities(k, dtype, rtol):
    counts, topics, alpha = problem(k)
    a = alpha + np.random.default_rng(0).gamma(1, 5, (24, k))
    responsibilities = softmax(np.log(topics) + digamma(a)[:, None], axis=2)
    whole = topic_update(counts, topics, a, dtype, [(0, 90)])
    assert_allclose(whole, np.einsum("dw,dwk->wk", counts.toarray(), responsibilities), rtol, 1e-20)
    assert_array_equal(whole, topic_update(counts, topics, a, dtype, [(31, 90), (0, 31)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_word_keeps_its_tokens_when_every_weight_that_it_needs_underflows(dtype):
    topics, a = np.array([[1.0, 0, 0], [0, 1, 0.5]]), np.array([[5, 1e-3, 1e-3]])
    expected = topic_update(sparse.csr_array([[5, 3e-4]]), topics, a, dtype, [(0, 2)])
    assert_allclose(expected, [[5, 0, 0], [0, 2e-4, 1e-4]], rtol=1e-4)


@sizes
def test_held_out_log_likelihoods(k):
    counts, topics, alpha = problem(k)
    weights, out = np.random.default_rng(0).dirichlet(alpha, 24), np.empty(24)
    _kernels.topics.log_likelihoods(*take_rows(counts), *Table.of(topics), padded(weights), out)
    logs = logsumexp(np.log(topics) + np.log(weights)[:, None], axis=2)
    assert_allclose(out, (counts.toarray() * logs).sum(1), rtol=1e-6)


@pytest.mark.parametrize("count", [1, 3, 64, 65, 1000])
def test_the_split_tosses_a_fair_coin_for_each_token(count):
    rows = take_rows(sparse.csr_array(np.full((1, 20_000), count)))
    held_out = np.empty(20_000)
    _kernels.topics.split(*rows, held_out)
    assert held_out.mean() == pytest.approx(count / 2, abs=4 * np.sqrt(count / 4 / 20_000))
    assert held_out.var() == pytest.approx(count / 4, rel=0.05)


def test_a_fractional_remainder_goes_whole_to_one_half():
    held_out = np.empty(200)
    _kernels.topics.split(*take_rows(sparse.csr_array(np.full((1, 200), 1.25))), held_out)
    assert set(held_out) == {0, 0.25, 1, 1.25}


class Sweeps:
    """A shard beside dense responsibilities, from the same start."""

    eta = 0.05

    def __init__(self, counts, topics, alpha):
        (n_documents, _), k = counts.shape, len(alpha)
        self.counts, self.alpha = counts.toarray(), alpha
        self.layout = layout = WordLayout(word_totals(counts), counts.nnz, k)
        topics = topics + 1e-3
        weights = np.random.default_rng(1).uniform(0.1, 1, (n_documents, k))
        self.r = softmax(np.log(topics) + np.log(weights)[:, None], axis=2)
        self.shard = Shard(take_rows(counts), layout, alpha, self.eta, 1)
        prior = padded(np.full(topics.shape, self.eta))
        self.shard.seed(padded(topics[layout.words]), padded(weights), prior, np.zeros(k))
        self.document_bands = counts.indptr[:-1] * layout.n_bands // counts.nnz

    def plain_sweep(self, relaxation):
        """Turn by turn, count by count. Returns the leave-one-out log likelihood."""
        counts, r, n_bands, total = self.counts, self.r, self.layout.n_bands, 0.0
        turns = (self.layout.bands - self.document_bands[:, None]) % n_bands
        for turn in range(n_bands):
            sizes = np.einsum("dw,dwk->k", counts, r) + counts.shape[1] * self.eta
            for d, w in np.argwhere((turns == turn) & (counts > 0)):
                own = counts[d, w] * r[d, w]
                word = np.maximum(counts[:, w] @ r[:, w] - own, 0) + self.eta
                product = word * (counts[d] @ r[d] - own + self.alpha) / sizes
                rest = counts[d].sum() - counts[d, w] + self.alpha.sum()
                total += counts[d, w] * np.log(product.sum() / rest)
                r[d, w] += relaxation * (product / product.sum() - r[d, w])
                r[d, w] = np.maximum(r[d, w], 0)
        return total

    def both_counts(self):
        table = aligned_zeros(padded(self.r[0]).shape)
        self.shard.tally(table)
        plain = np.einsum("dw,dwk->wk", self.counts, self.r)
        return table[self.layout.rows, : len(self.alpha)], plain


@sizes
@pytest.mark.parametrize("relaxation", [1.0, 1.7])
def test_sweeps_equal_the_sequential_ones_where_no_group_shares_a_row(k, relaxation):
    # With 8 documents and 8 words, each cell holds one count.
    rng = np.random.default_rng(k)
    counts = sparse.csr_array(rng.gamma(2, 1, (8, 8)))
    sweeps = Sweeps(counts, rng.dirichlet(np.ones(8), k).T, rng.uniform(0.2, 2, k))
    assert_allclose(*sweeps.both_counts(), atol=1e-3)
    for _ in range(3):
        assert sweeps.shard.sweep(relaxation) == pytest.approx(sweeps.plain_sweep(relaxation), 1e-3)
        assert_allclose(*sweeps.both_counts(), atol=3e-3)


@sizes
def test_sweeps_end_at_a_fixed_point_of_the_plain_update(k):
    sweeps = Sweeps(*problem(k))
    figures = [sweeps.shard.sweep(1.5) for _ in range(600)]
    # Recover the responsibilities from the two tables, each of which includes its own share.
    found, _ = sweeps.both_counts()
    assert_allclose(found.sum(1), sweeps.counts.sum(0), rtol=3e-3)
    words = found + sweeps.eta
    documents = sweeps.shard._documents[:, :k].astype(float)
    for _ in range(300):
        own = sweeps.counts[..., None] * sweeps.r
        product = np.maximum(words - own, sweeps.eta) / words.sum(0)
        product *= np.maximum(documents[:, None] - own, sweeps.alpha)
        sweeps.r += 0.2 * (product / product.sum(2, keepdims=True) - sweeps.r)
    assert_allclose(*sweeps.both_counts(), atol=0.05)
    assert sweeps.plain_sweep(1.0) == pytest.approx(figures[-1], rel=1e-4)


@sizes
def test_the_sums_that_priors_are_learned_from(k):
    counts, topics, alpha = problem(k)
    sweeps = Sweeps(counts, topics, alpha)
    absence = padded(np.ones((24, k)))
    sweeps.shard._grid.absence(False, np.arange(24, dtype=np.intc), absence)
    plain = ((1 - sweeps.r) ** sweeps.counts[..., None]).prod(axis=1)
    assert_allclose(absence[:, :k], plain, atol=3e-4)

    means, slopes = np.einsum("dw,dwk->dk", sweeps.counts, sweeps.r), np.zeros(absence.shape[1])
    _kernels.priors.add_slopes(padded(means), padded(plain), padded(alpha) + 1e-9, slopes)
    presence = (1 - plain)[1:]
    truth = presence * (digamma(means[1:] / presence.clip(1e-300) + alpha) - digamma(alpha))
    assert_allclose(slopes[:k], truth.sum(0), rtol=1e-5)
