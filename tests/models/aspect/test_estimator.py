"""AspectModel as scikit-learn's users meet it, and bad input."""

import pickle
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import vbcore
from tests.models.aspect.corpora import simulate
from vbcore import AspectModel
from vbcore.models.aspect.counts import as_counts

X, TOPICS, _ = simulate()
TEXTS = ["cat dog pet vet", "dog pet cat", "tax bank loan", "loan bank tax debt"] * 10


@pytest.fixture(scope="module")
def fitted():
    return AspectModel(4, random_state=0, n_init=3).fit(X)


@parametrize_with_checks([AspectModel(3, method=m) for m in ("collapsed", "reverse_em", "joint")])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_finds_the_two_themes():
    pipeline = make_pipeline(CountVectorizer(), AspectModel(random_state=0, n_init=2))
    search = GridSearchCV(pipeline, {"aspectmodel__n_components": [1, 2]}, cv=2).fit(TEXTS)
    vectorizer, best = search.best_estimator_
    words = best.top_words(3, vocabulary=vectorizer.get_feature_names_out())
    assert {frozenset(row) for row in words} == {
        frozenset(["cat", "dog", "pet"]),
        frozenset(["tax", "bank", "loan"]),
    }


def test_a_pickled_model_gives_the_same_bits(fitted):
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(X), fitted.transform(X))


def wide_indices(matrix):
    matrix = matrix.copy()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def shuffled_with_duplicates(matrix):
    halves = sparse.csr_array(
        (np.repeat(matrix.data / 2, 2), np.repeat(matrix.indices, 2), 2 * matrix.indptr),
        matrix.shape,
    )
    for start, stop in zip(halves.indptr, halves.indptr[1:], strict=False):
        halves.indices[start:stop] = halves.indices[start:stop][::-1].copy()
        halves.data[start:stop] = halves.data[start:stop][::-1].copy()
    return halves


def with_stored_zeros(matrix):
    full = sparse.csr_array(np.ones(matrix.shape))
    full.data = matrix.toarray().ravel()
    return full


@pytest.mark.parametrize(
    "convert",
    [
        lambda m: m.toarray(),
        lambda m: np.asfortranarray(m.toarray().astype(np.uint8)),
        lambda m: m.toarray().tolist(),
        lambda m: m.astype(np.float32).tocsc(),
        lambda m: sparse.coo_matrix(m.astype(int)),
        sparse.lil_array,
        lambda m: m.toarray().astype(np.float16),
        lambda m: m.toarray().astype(">i4"),
        lambda m: m.tobsr((2, 2)),
        with_stored_zeros,
        wide_indices,
        shuffled_with_duplicates,
    ],
)
def test_every_form_of_the_same_counts_gives_the_same_bits(fitted, convert):
    other = AspectModel(4, random_state=0, n_init=3).fit(convert(X))
    assert_array_equal(other.topics_, fitted.topics_)
    assert other.score(convert(X)) == fitted.score(X)


def test_a_dense_input_is_held_once_more_at_most():
    counts = np.random.default_rng(0).poisson(2, (4000, 2000)).astype(np.float32)
    tracemalloc.start()
    matrix = as_counts(counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * (matrix.data.nbytes + matrix.indices.nbytes)
    assert_array_equal(matrix.toarray(), counts)


def test_a_frame_of_sparse_columns_has_typical_documents(fitted):
    frame = pd.DataFrame.sparse.from_spmatrix(X.astype(int))
    assert_array_equal(fitted.typical_documents(frame), fitted.typical_documents(X))


@pytest.mark.parametrize("method", ["collapsed", "reverse_em", "joint"])
def test_empty_documents_keep_their_rows_and_get_the_prior_mean(method):
    counts = X[:20].toarray()
    counts[[0, 3, 19]] = 0
    model = AspectModel(3, method=method, random_state=0)
    shares = model.fit_transform(counts)
    mean = model.doc_topic_prior_ / model.doc_topic_prior_.sum()
    assert model.n_empty_documents_ == 3
    assert_allclose(shares[[0, 3, 19]], [mean] * 3, rtol=1e-6)
    assert_allclose(model.transform(0 * counts[:1]), [mean], rtol=1e-6)
    assert not {0, 3, 19} & set(model.typical_documents(counts, 17).ravel())


def test_a_row_s_result_depends_on_no_other_row(fitted):
    shares = fitted.transform(X)
    for row in (0, 7, 299):
        assert_array_equal(fitted.transform(X[[row]]), shares[[row]])
    scores = [fitted.score(X[[row]]) for row in range(40)]
    assert sum(scores) == pytest.approx(fitted.score(X[:40][::-1]), rel=1e-12)


@pytest.mark.parametrize("method", ["direct", "reverse_em", "pilla_lindsay"])
def test_a_row_s_evidence_is_the_same_alone(fitted, method):
    together = fitted.evidence(X[:40], method).log_evidence
    assert fitted.evidence(X[[7]], method).log_evidence == together[7]
    assert fitted.evidence(np.zeros((1, 120)), method).log_evidence == pytest.approx(0, abs=1e-9)


def test_the_held_out_score_peaks_near_the_true_size():
    counts = simulate(700, n_topics=5, length=100)[0]
    sizes = [1, 2, 3, 5, 6, 12, 40]
    models = [AspectModel(k, random_state=0, n_init=3).fit(counts[:200]) for k in sizes]
    assert sizes[np.argmax([model.score(counts[200:]) for model in models])] in (5, 6)


def test_uniform_topics_have_the_perplexity_of_the_vocabulary_s_size():
    model = AspectModel(1, fixed_topics=np.ones(120)).fit(X)
    assert model.perplexity(X) == pytest.approx(120)


def test_perplexity_on_news_falls_as_topics_are_added(data_dir):
    counts = vbcore.read_corpus(data_dir / "ap" / "ap.dat").counts
    models = [AspectModel(k, random_state=0).fit(counts[:1800]) for k in (1, 5, 20, 40)]
    perplexities = [model.perplexity(counts[1800:]) for model in models]
    assert perplexities == sorted(perplexities, reverse=True)
    assert perplexities[2] < 2900


def test_a_word_that_no_topic_has_leaves_the_weights_alone_and_cannot_be_scored():
    counts = np.c_[X[:50].toarray(), np.zeros(50)]
    model = AspectModel(3, method="joint", topic_word_prior=0, random_state=0).fit(counts)
    shares = model.transform(counts[:1])
    counts[0, -1] = 30
    assert_allclose(model.transform(counts[:1]), shares, atol=5e-3)
    assert model.score(counts[:1]) == -np.inf


def test_top_words_and_typical_documents_are_the_largest(fitted):
    assert_array_equal(fitted.top_words(5), np.argsort(-fitted.topics_)[:, :5])
    lift = fitted.topics_ / (fitted.topic_sizes_ @ fitted.topics_)
    relevance = 0.6 * np.log(fitted.topics_) + 0.4 * np.log(lift)
    assert_array_equal(fitted.top_word_indices(5, 0.6), np.argsort(-relevance)[:, :5])
    assert fitted.top_words(999).shape == (4, 120)
    best = np.argsort(-fitted.transform(X).T, kind="stable")[:, :3]
    assert_array_equal(fitted.typical_documents(X), best)


def test_coherence_is_the_mean_npmi_of_the_top_words():
    counts = np.array([[2, 1, 0, 0], [1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 5]])
    model = AspectModel(2, fixed_topics=[[4, 3, 2, 1], [1, 2, 3, 4]]).fit(counts)
    pairs = [
        np.log(0.4 / (0.6 * 0.4)) / -np.log(0.4),
        np.log(0.2 / (0.6 * 0.4)) / -np.log(0.2),
        np.log(0.2 / (0.4 * 0.4)) / -np.log(0.2),
    ]
    expected = [np.mean(pairs), np.mean([-1, -1, pairs[2]])]
    assert_allclose(model.coherence(counts, 3)[model.fixed_topic_indices_], expected)


def test_words_come_from_a_data_frame_or_a_corpus(tmp_path):
    path = tmp_path / "texts.txt"
    path.write_text("\n".join(TEXTS))
    corpus = vbcore.read_corpus(path)
    frame = pd.DataFrame(corpus.counts.toarray(), columns=corpus.vocabulary)
    for data in (frame, corpus):
        model = AspectModel(2, seed_words=[["tax"]], random_state=0).fit(data)
        assert set(model.top_words(3)[model.seeded_topic_indices_[0]]) == {"tax", "bank", "loan"}
        assert model.transform(corpus).shape == (40, 2)
    path.write_text("\n".join(TEXTS).replace("cat", "cow"))
    with pytest.raises(ValueError, match="another vocabulary"):
        model.transform(vbcore.read_corpus(path))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(("value", "name"), [(-1, "Negative"), (np.nan, "NaN"), (np.inf, "Inf")])
def test_a_bad_count_is_named_with_its_place(fitted, form, value, name):
    counts = X.toarray()
    counts[17, 5] = value
    for call in (AspectModel().fit, fitted.transform, fitted.score):
        with pytest.raises(ValueError, match=f"{name}.*row 17, column 5"):
            call(form(counts))


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "at", "value"),
    [("indices", 9, -1), ("indices", 9, 10**8), ("indptr", 3, 10**8), ("indptr", -1, 10**8)],
)
def test_a_malformed_sparse_matrix_is_refused(fitted, form, part, at, value):
    broken = X.asformat(form, copy=True)
    getattr(broken, part)[at] = value
    for call in (AspectModel().fit, fitted.transform):
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            call(broken)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (np.zeros((3, 4)), "corpus is empty"),
        (np.zeros((0, 4)), "corpus is empty"),
        (sparse.csr_array((3, 4)), "corpus is empty"),
        (np.full((2, 2), 1e200), "the limit is 1e"),
        (["some text", "more text"], "text.*CountVectorizer"),
        (pd.Series(["some text"], index=[7]), "text.*CountVectorizer"),
        (np.ma.masked_equal([[1, 2], [3, 99]], 99), "masked entries"),
        (np.ones((2, 2), "m8[s]"), "must hold counts"),
    ],
)
def test_counts_that_cannot_be_fitted_are_refused(counts, message):
    with pytest.raises(ValueError, match=message):
        AspectModel().fit(counts)


def test_a_wrong_width_is_refused(fitted):
    with pytest.raises(ValueError, match=r"119 features.*expecting 120"):
        fitted.transform(X[:, 1:])


def test_a_model_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"10,000,000,000 topics .* needs .* GiB"):
        AspectModel(10**10).fit(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 10_001}, "limit is 10,000"),
        ({"method": "gibbs"}, "method must be one of"),
        ({"doc_topic_prior": 0}, "doc_topic_prior"),
        ({"doc_topic_prior": [1, 2]}, "4 numbers"),
        ({"topic_word_prior": 0}, "collapsed method needs"),
        ({"topic_word_prior": np.nan}, "topic_word_prior"),
        ({"seed_words": [["cat"]]}, "no vocabulary"),
        ({"seed_words": [[-1]]}, "not a column"),
        ({"seed_words": ["cat"]}, "list of words a topic"),
        ({"seed_words": [[0]] * 5}, "5 seeded topics"),
        ({"fixed_topics": np.ones((1, 7))}, "120 columns"),
        ({"fixed_topics": np.eye(4, 120)}, "none can give column"),
        ({"max_iter": 0}, "max_iter"),
        ({"tol": -1}, "tol"),
    ],
)
def test_a_bad_setting_is_named_and_leaves_the_last_fit_whole(fitted, settings, message):
    model = pickle.loads(pickle.dumps(fitted)).set_params(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert_array_equal(model.topics_, fitted.topics_)


def test_ctrl_c_stops_a_threaded_fit_that_would_not_end():
    script = """if True:
        import numpy as np, vbcore
        counts = np.random.default_rng(0).poisson(0.3, (2000, 1000))
        vbcore.AspectModel(50, tol=0, max_iter=10**9, n_jobs=2, verbose=True).fit(counts)
    """
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as child:
        try:
            shown = b""
            while b"passes" not in shown and child.poll() is None:
                shown += child.stderr.read1()
            time.sleep(0.1)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()
