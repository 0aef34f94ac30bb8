"""What a fit finds, against the truth behind simulated corpora and against closed forms."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import gammaln, logsumexp
from sklearn.exceptions import ConvergenceWarning

import vbcore
from tests.models.aspect.corpora import match, simulate
from vbcore import AspectModel

methods = pytest.mark.parametrize("method", ["collapsed", "reverse_em", "joint"])
X, TOPICS, WEIGHTS = simulate()


def model(n_components=4, **settings):
    return AspectModel(n_components, **{"random_state": 0} | settings)


@methods
def test_topics_and_weights_are_recovered(method, isa):
    fitted = model(method=method, n_init=3).fit(X)
    order, distance = match(fitted.topics_, TOPICS)
    assert fitted.converged_
    assert distance < 0.06
    assert np.abs(fitted.transform(X)[:, order] - WEIGHTS).mean() < 0.04
    assert_allclose(fitted.topics_.sum(axis=1), 1)
    assert (np.diff(fitted.topic_sizes_) <= 0).all()


@pytest.mark.parametrize("method", ["collapsed", "reverse_em"])
def test_both_priors_are_learned(method):
    alpha = np.array([0.8, 0.4, 0.2, 0.1])
    counts, topics, _ = simulate(1500, 400, length=100, alpha=alpha, eta=0.1)
    fitted = model(method=method, topic_word_prior="auto", n_init=3, tol=1e-4).fit(counts)
    order, _ = match(fitted.topics_, topics)
    assert_allclose(fitted.doc_topic_prior_[order], alpha, rtol=0.15, atol=0.03)
    # The collapsed approximation overstates it by about 40%, and the bound understates it by 20%.
    assert 0.07 < fitted.topic_word_prior_ < 0.15


@methods
def test_given_priors_are_kept_and_follow_their_topics(method):
    prior = [0.05, 0.05, 50, 0.05]
    fitted = model(method=method, doc_topic_prior=prior, topic_word_prior=0.3).fit(X)
    assert sorted(fitted.doc_topic_prior_) == sorted(prior)
    assert fitted.doc_topic_prior_[0] == 50 or method == "joint"
    assert fitted.topic_word_prior_ == 0.3


def log_beta(a):
    return gammaln(a).sum(-1) - gammaln(a.sum(-1))


def test_with_one_topic_the_totals_have_closed_forms():
    totals, eta = X.sum(axis=0), np.full(X.shape[1], 0.01)
    bound = model(1, method="reverse_em").fit(X).lower_bound_
    assert bound == pytest.approx(log_beta(totals + eta) - log_beta(eta), rel=1e-9)
    used = totals[totals > 0]
    likelihood = model(1, method="joint", topic_word_prior=0).fit(X).log_likelihood_
    assert likelihood == pytest.approx(used @ np.log(used / used.sum()), rel=1e-9)


@given(arrays(int, (3, 3), elements=st.integers(0, 1)), st.floats(0.05, 5), st.floats(0.05, 5))
def test_the_bound_is_below_the_enumerated_evidence(counts, alpha, eta):
    counts[0, 0] += 1
    documents, words = np.repeat(np.indices((3, 3)).reshape(2, -1), counts.ravel(), axis=1)
    z = np.eye(2)[list(itertools.product(range(2), repeat=len(words))),]
    by_document = np.einsum("nd,snk->sdk", np.eye(3)[documents], z)
    by_topic = np.einsum("nw,snk->skw", np.eye(3)[words], z)
    evidence = logsumexp(
        (log_beta(by_document + alpha) - log_beta(np.full(2, alpha))).sum(1)
        + (log_beta(by_topic + eta) - log_beta(np.full(3, eta))).sum(1)
    )
    fitted = model(2, method="reverse_em", doc_topic_prior=alpha, topic_word_prior=eta).fit(counts)
    assert evidence - 7 < fitted.lower_bound_ <= evidence


@pytest.mark.parametrize("method", ["reverse_em", "joint"])
@pytest.mark.parametrize("eta", [0, 0.01, "auto"])
def test_the_objective_climbs(method, eta):
    fitted = model(6, method=method, topic_word_prior=eta, tol=1e-4).fit(X)
    assert np.diff(fitted.history_).min() > -1e-5 * abs(fitted.history_[-1])
    assert fitted.history_[-1] > fitted.history_[0]
    if method == "reverse_em":
        assert fitted.lower_bound_ == pytest.approx(fitted.history_[-1], rel=1e-4)


def test_the_joint_likelihood_is_that_of_the_returned_topics_and_weights():
    fitted = model(method="joint").fit(X)
    direct = (X.toarray() * np.log(fitted.transform(X) @ fitted.topics_)).sum()
    assert fitted.log_likelihood_ == pytest.approx(direct, rel=1e-5)
    assert not hasattr(fitted.set_params(method="collapsed").fit(X), "log_likelihood_")


@methods
@pytest.mark.parametrize("scale", [1, 0.05, 1e-6, 1e6])
def test_no_token_vanishes(method, scale):
    counts = simulate(300, 3000, 20, length=4)[0].astype(np.float32) * np.float32(scale)
    fitted = model(100, method=method, tol=0.03).fit(counts)
    assert_allclose((fitted.components_ - 0.01).sum(axis=0), counts.sum(axis=0), 1e-5, 1e-12)
    assert_allclose(fitted.transform(counts).sum(axis=1), 1)


@methods
@pytest.mark.parametrize("working_memory", [1024, 5])
def test_threads_change_no_bit(method, working_memory):
    counts = simulate(600, 1000, 10, length=120, eta=0.3)[0]
    one, *others = (
        model(20, method=method, n_jobs=n, tol=0.02, working_memory=working_memory).fit(counts)
        for n in (1, 2, 5)
    )
    for other in others:
        assert_array_equal(other.components_, one.components_)
        assert_array_equal(other.history_, one.history_)
    assert_array_equal(others[1].transform(counts), one.transform(counts))
    assert others[1].score(counts) == one.score(counts)


@methods
def test_a_memory_cap_holds_and_costs_little_quality(method):
    counts = simulate(6000, 300, 12, length=80)[0]
    train, test = counts[:5500], counts[5500:]
    perplexities, peaks = [], []
    for cap in (1024, 3):
        tracemalloc.start()
        fitted = model(16, method=method, working_memory=cap, n_jobs=1).fit(train)
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
        perplexities.append(fitted.perplexity(test))
    assert peaks[1] < 3.5 < peaks[0]
    assert perplexities[1] < 1.02 * perplexities[0]


@methods
def test_seed_words_steer_topics_to_their_places(method):
    telling = np.argsort(TOPICS.sum(axis=0) - 2 * TOPICS, axis=1)[:, :2]
    fitted = model(method=method, seed_words=[telling[3].tolist(), telling[1]]).fit(X)
    order, distance = match(fitted.topics_, TOPICS)
    assert_array_equal(fitted.seeded_topic_indices_, order[[3, 1]])
    assert distance < 0.15


@methods
@pytest.mark.parametrize("n_fixed", [2, 4])
def test_fixed_topics_stay_while_the_rest_are_found(method, n_fixed):
    fitted = model(method=method, fixed_topics=7 * TOPICS[:n_fixed], n_init=2).fit(X)
    assert_allclose(fitted.topics_[fitted.fixed_topic_indices_], TOPICS[:n_fixed], rtol=1e-12)
    order, distance = match(fitted.topics_, TOPICS)
    assert distance < 0.08
    assert_allclose(fitted.topic_sizes_[order], 60 * WEIGHTS.sum(axis=0), rtol=0.05)


@methods
def test_a_warm_start_goes_on_from_the_last_fit(method):
    fitted = model(6, method=method, warm_start=True, fixed_topics=TOPICS[:1], tol=1e-4).fit(X)
    topics, n_iter = fitted.topics_, fitted.n_iter_
    fitted.set_params(random_state=1).fit(X)
    assert fitted.n_iter_ < n_iter
    assert match(fitted.topics_, topics[:3])[1] < 0.05
    assert_allclose(fitted.topics_[fitted.fixed_topic_indices_], TOPICS[:1])


@methods
def test_newly_fixed_topics_take_the_places_of_their_likes_in_a_warm_start(method):
    fitted = model(method=method, warm_start=True, n_init=3).fit(X)
    fitted.set_params(fixed_topics=fitted.topics_[[3, 2]]).fit(X)
    assert match(fitted.topics_, TOPICS)[1] < 0.06


@pytest.mark.parametrize("method", ["reverse_em", "joint"])
def test_a_warm_start_with_no_prior_takes_in_new_words(method):
    fitted = model(method=method, topic_word_prior=0, warm_start=True, n_init=3)
    fitted.fit(X.toarray() * (np.arange(120) < 100)).fit(X)
    assert match(fitted.topics_, TOPICS)[1] < 0.06


def test_a_warm_start_heeds_a_changed_prior():
    fitted = model(warm_start=True, doc_topic_prior=[1, 1, 1, 2]).fit(X)
    fitted.set_params(doc_topic_prior=[1, 2, 2, 2]).fit(X)
    assert sorted(fitted.doc_topic_prior_) == [1, 2, 2, 2]


@pytest.mark.parametrize("warm_start", [False, True])
def test_seed_words_win_topics_for_small_themes_in_news(data_dir, warm_start):
    corpus = vbcore.read_corpus(data_dir / "ap" / "ap.dat")
    fitted = model(20, warm_start=True).fit(corpus) if warm_start else model(20)
    seeds = [["aids", "virus"], ["space", "shuttle"], ["farmers", "drought"]]
    fitted.set_params(seed_words=seeds).fit(corpus)
    tops = fitted.top_words(20)[fitted.seeded_topic_indices_]
    for top, company in zip(tops, ["disease", "nasa", "farm"], strict=True):
        assert company in top


def test_restarts_keep_the_best():
    figures = [model(8, n_init=n).fit(X).history_[-1] for n in (1, 2, 6)]
    assert figures[0] <= figures[1] <= figures[2] > figures[0]


@methods
@pytest.mark.parametrize("max_iter", [1, 3])
@pytest.mark.parametrize("working_memory", [1024, 0.1])
def test_a_fit_that_stopped_early_says_so(method, max_iter, working_memory):
    with pytest.warns(ConvergenceWarning, match="AspectModel stopped"):
        fitted = model(method=method, max_iter=max_iter, working_memory=working_memory).fit(X)
    assert not fitted.converged_
    assert fitted.n_iter_ == max_iter


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 7), st.integers(1, 7)),
        elements=st.sampled_from([0, 0, 1e-3, 0.5, 1, 2, 40, 1e6]),
    ),
    st.integers(1, 11),
    st.sampled_from(["auto", 1e-8, 0.1, 1e8]),
    st.sampled_from(["auto", 1e-8, 0.01, 1e8]),
    st.sampled_from(["collapsed", "reverse_em", "joint"]),
)
@example(np.array([[0, 0, 0, 40], [0.5, 0, 0, 1e-3]]), 2, 1e-8, 0.01, "reverse_em")
@example(np.full((1, 7), 1e-3), 1, 1e8, "auto", "reverse_em")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_any_small_corpus_gives_distributions(counts, k, alpha, eta, method):
    counts = counts.copy()
    counts[0, 0] += 1
    fitted = model(k, method=method, doc_topic_prior=alpha, topic_word_prior=eta, max_iter=60)
    shares = fitted.fit_transform(sparse.csr_array(counts))
    assert_allclose(fitted.topics_.sum(axis=1), 1)
    assert_allclose(shares.sum(axis=1), 1)
    assert shares.min() >= 0
    assert fitted.topic_sizes_.sum() == pytest.approx(counts.sum(), rel=1e-5)
    assert -np.inf < fitted.score(counts) <= 1e-6 * counts.sum()
