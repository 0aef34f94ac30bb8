import numpy as np
import pytest
from scipy import optimize, special
from sklearn.exceptions import ConvergenceWarning

from vbcore import AspectModel, integrate_weights

pytestmark = pytest.mark.parametrize("method", ["pilla_lindsay", "direct"])
POINT = {"topic_word_prior": 0, "doc_topic_prior": 1.0, "random_state": 0}


def two_words(n_documents, p1, p2):
    rng = np.random.default_rng(0)
    w = rng.random(n_documents)
    hits = rng.binomial(50, w * p1 + (1 - w) * p2)
    return np.column_stack([hits, 50 - hits])


def simulated(n_documents=80, alpha=0.3, K=3, V=30):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(V, 0.3), K)
    return rng.multinomial(60, rng.dirichlet(np.full(K, alpha), n_documents) @ topics), topics


def total(X, p, method, alpha=1.0):
    return integrate_weights([p, 1 - np.array(p)], alpha, X, method).log_evidence.sum()


@pytest.mark.parametrize("eta", [0, 20.0])
def test_a_free_aspect_reaches_the_peak_of_its_curve(method, eta):
    X = two_words(30, 0.25, 0.5)
    peak = optimize.minimize_scalar(
        lambda p: -total(X, [p, 0.5], method) - eta * np.log(p * (1 - p)), bounds=(0.01, 0.4)
    ).x
    options = POINT | {"topic_word_prior": eta}
    model = AspectModel(2, method=method, fixed_topics=[1, 1], tol=1e-6, **options).fit(X)
    fixed = model.fixed_topic_indices_[0]
    np.testing.assert_array_equal(model.topics_[fixed], 0.5)
    assert model.topics_[1 - fixed, 0] == pytest.approx(peak, abs=1e-3)
    assert model.lower_bound_ == pytest.approx(total(X, model.topics_[:, 0], method), abs=1e-4)
    assert model.lower_bound_ < total(X, model.topics_[:, 0], "exact")


def test_aspects_that_start_as_twins_are_parted(method):
    X = two_words(300, 0.35, 0.65)
    model = AspectModel(2, method=method, random_state=0).fit(X)
    assert model.lower_bound_ > total(X, [0.5, 0.5], "exact") + 50


def test_aspects_that_are_twins_stay_together(method):
    model = AspectModel(2, method=method, **POINT).fit(two_words(200, 0.5, 0.5))
    np.testing.assert_allclose(model.topics_, 0.5, atol=0.05)


def test_the_learned_prior_is_at_the_peak_of_the_bound(method):
    X, topics = simulated(alpha=1.5)
    model = AspectModel(3, method=method, fixed_topics=topics, tol=1e-6).fit(X)
    for factors in np.vstack([1 + 0.05 * np.eye(3), 1 - 0.05 * np.eye(3)]):
        other = integrate_weights(model.topics_.T, model.doc_topic_prior_ * factors, X, method)
        assert other.log_evidence.sum() < model.lower_bound_


def test_topics_are_recovered_and_the_history_climbs(method):
    X, topics = simulated(300)
    model = AspectModel(3, method=method, random_state=0).fit(X)
    distances = np.abs(model.topics_[:, None] - topics).sum(axis=2)
    assert distances.min(axis=0).max() < 0.2
    assert (np.diff(model.history_) >= 0).all()
    objective = model.lower_bound_ + 0.01 * np.log(model.topics_).sum()
    assert model.history_[-1] == pytest.approx(objective, abs=1e-6)


def test_the_bound_lies_between_a_fresh_one_and_the_truth_among_local_optima(method):
    X, _ = simulated(40)
    model = AspectModel(4, method=method, doc_topic_prior=0.02, random_state=0).fit(X)
    fresh, truth = (model.evidence(X, m).log_evidence.sum() for m in (method, "exact"))
    assert fresh - 1e-3 <= model.lower_bound_ < truth


def test_topic_sizes_are_the_expected_counts(method):
    X, topics = simulated(alpha=0.5)
    alpha = np.array([8.0, 1.0, 1.0])
    model = AspectModel(3, method=method, fixed_topics=topics, doc_topic_prior=alpha).fit(X)
    means = integrate_weights(topics.T, alpha, X, "exact").posterior.mean
    sizes = (means * (60 + alpha.sum()) - alpha).sum(axis=0)
    np.testing.assert_allclose(model.topic_sizes_[model.fixed_topic_indices_], sizes, rtol=0.03)
    np.testing.assert_allclose((model.components_ - 0.01).sum(axis=0), X.sum(axis=0), atol=1e-9)


def test_one_topic_is_the_word_frequencies(method):
    X, _ = simulated()
    model = AspectModel(1, method=method, tol=1e-8, **POINT).fit(X)
    words = X.sum(axis=0)
    assert model.lower_bound_ == pytest.approx(special.xlogy(words, words / X.sum()).sum())


def test_empty_documents_and_unused_words_change_nothing(method):
    X, _ = simulated()
    plain, padded = (
        AspectModel(3, method=method, **POINT).fit(Y) for Y in (X, np.pad(X, ((0, 5), (0, 2))))
    )
    assert padded.lower_bound_ == pytest.approx(plain.lower_bound_, abs=1.5)
    assert padded.topics_[:, -2:].max() < 1e-4


def test_a_warm_start_resumes_and_more_starts_do_no_harm(method):
    X, _ = simulated()
    model = AspectModel(3, method=method, warm_start=True, **POINT).fit(X)
    bound = model.lower_bound_
    topics = model.topics_
    assert model.set_params(random_state=1).fit(X).lower_bound_ > bound - 1
    assert model.n_iter_ == len(model.history_)
    np.testing.assert_allclose(model.topics_, topics, atol=0.02)
    assert AspectModel(3, method=method, n_init=2, **POINT).fit(X).lower_bound_ >= bound


def test_threads_change_no_bit_and_little_memory_next_to_nothing(method):
    X, _ = simulated(300)
    one, three, small = (
        AspectModel(3, method=method, **POINT, **options).fit(X)
        for options in ({"n_jobs": 1}, {"n_jobs": 3}, {"working_memory": 0.1})
    )
    np.testing.assert_array_equal(one.topics_, three.topics_)
    assert small.lower_bound_ == pytest.approx(one.lower_bound_, abs=2)


def test_a_fit_cut_short_says_so_and_is_still_a_bound(method):
    X, _ = simulated()
    with pytest.warns(ConvergenceWarning):
        model = AspectModel(3, method=method, max_iter=6, random_state=0).fit(X)
    assert (model.converged_, model.n_iter_) == (False, 6)
    assert model.lower_bound_ < model.evidence(X, "exact").log_evidence.sum()


def test_surplus_topics_converge_under_the_defaults(method):
    X, _ = simulated(100, 0.2, 4, 40)
    assert AspectModel(6, method=method, random_state=1).fit(X).converged_
