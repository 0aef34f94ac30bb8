import numpy as np
import pytest
from scipy import sparse

from tests.weights import oracles
from tests.weights.oracles import BOUNDS, METHODS
from vbcore import AspectModel

RNG = np.random.default_rng(0)
#: No topic has the last word.
TOPICS = np.pad(RNG.dirichlet(np.full(6, 0.5), 3), ((0, 0), (0, 1)))
ALPHA = np.array([0.3, 2.0, 0.8])
X = RNG.multinomial(6, RNG.dirichlet(ALPHA, 12) @ TOPICS)


@pytest.fixture(scope="module")
def model():
    return AspectModel(3, fixed_topics=TOPICS, doc_topic_prior=ALPHA, random_state=0).fit(X)


@pytest.fixture(scope="module")
def truth():
    found = [oracles.enumerated(np.repeat(TOPICS.T, row, axis=0), ALPHA) for row in X]
    return [np.array(part) for part in zip(*found, strict=True)]


def test_exact_matches_enumeration_in_the_order_of_the_topics(model, truth):
    result = model.evidence(X, "exact")
    np.testing.assert_allclose(result.log_evidence, truth[0], atol=1e-9)
    np.testing.assert_allclose(result.posterior.mean[:, model.fixed_topic_indices_], truth[1])


def test_the_bounds_come_in_order_below_the_truth(model, truth):
    ladder = [model.evidence(X, method).log_evidence for method in BOUNDS]
    assert (np.diff([*ladder, truth[0]], axis=0) > -1e-9).all()
    assert (model.evidence(X).method, model.evidence(X).kind) == ("direct", "lower_bound")


def test_sampling_follows_the_truth_and_the_seed_of_the_model(model, truth):
    result = model.evidence(X, "sampling", n_particles=512)
    assert (np.abs(result.log_evidence - truth[0]) < 5 * result.std_error).all()
    again = model.evidence(X, "sampling", n_particles=512)
    np.testing.assert_array_equal(again.log_evidence, result.log_evidence)


@pytest.mark.parametrize("method", METHODS[:-1])
def test_a_value_depends_on_its_own_document_alone(model, method):
    together = model.evidence(X, method).log_evidence
    alone = model.evidence(sparse.coo_array(X[[7]].astype(np.float32)), method).log_evidence
    np.testing.assert_array_equal(alone, together[[7]])


@pytest.mark.parametrize("method", [*BOUNDS, "exact", "sampling"])
def test_an_empty_document_is_certain_and_an_unknown_word_impossible(model, method):
    result = model.evidence([[0] * 7, [1] * 7], method)
    np.testing.assert_allclose(result.log_evidence, [0, -np.inf], atol=1e-12)


def test_the_chances_of_all_documents_of_one_length_sum_to_one(model):
    pairs = (np.eye(7)[:, None] + np.eye(7)).reshape(-1, 7)
    assert np.exp(model.evidence(pairs, "exact").log_evidence).sum() == pytest.approx(1)
