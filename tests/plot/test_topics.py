import json
import pickle
import warnings

import numpy as np
import pytest

import vbcore
from tests.io.saving.cases import fitted
from vbcore import plot


@pytest.fixture(scope="module")
def viewer():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("pyLDAvis")


def words_of(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_each_panel_shows_a_topics_words_and_probabilities_from_the_top_down():
    model = fitted("aspect_text")[0]
    figure = plot.top_words(model, 4, relevance=0.3, topics=[3, 1])
    for ax, number in zip(figure.axes, [3, 1], strict=True):
        assert ax.get_title("left").startswith(f"Topic {number} (")
        assert words_of(ax) == model.top_words(4, 0.3)[number - 1].tolist()
        probability = dict(zip(model.vocabulary_, model.topics_[number - 1], strict=True))
        assert [bar.get_width() for bar in ax.patches] == [probability[w] for w in words_of(ax)]
        assert ax.yaxis_inverted()
        ax.set_yticks([])  # the default font has no Devanagari


def test_bare_counts_take_a_vocabulary_whose_words_stay_text():
    model, words = fitted("aspect_counts")[0], [rf"$\word{i}^$" for i in range(12)]
    assert sorted(words_of(plot.top_words(model, 99, vocabulary=words).axes[0])) == sorted(words)
    assert words_of(plot.top_words(model, 1).axes[0]) == [str(model.topics_[0].argmax())]
    with pytest.raises(ValueError, match="vocabulary has 2 words"):
        plot.top_words(model, vocabulary=["a", "b"])


@pytest.mark.parametrize("topics", [[0], [4], []])
def test_topics_are_numbered_from_one(topics):
    with pytest.raises(ValueError, match="topics must"):
        plot.top_words(fitted("aspect_text")[0], topics=topics)


def test_pyldavis_keeps_the_topic_numbers_even_where_the_sizes_differ(viewer):
    model, data = fitted("aspect_text")
    mostly_smallest = data["X"].counts[[0, 3, 4, *range(5, 60, 6)]]
    prepared = plot.to_pyldavis(model, mostly_smallest, lambda_step=0.5)
    assert prepared.topic_order == [1, 2, 3]
    assert prepared.topic_coordinates["Freq"].argmax() == 2
    for number, words in enumerate(model.top_words(1), 1):
        assert prepared.sorted_terms(number)["Term"].iloc[0] == words[0]


def test_a_corpus_gives_pyldavis_the_models_own_sizes(viewer):
    model, data = fitted("aspect_text")
    sizes = plot.to_pyldavis(model, data["X"], lambda_step=0.5).topic_coordinates["Freq"]
    np.testing.assert_allclose(
        sizes / 100, model.topic_sizes_ / model.topic_sizes_.sum(), atol=0.02
    )


@pytest.mark.parametrize("n_topics", [1, 2])
def test_few_topics_unused_words_and_empty_documents_give_valid_json(viewer, n_topics):
    X = np.array([[3, 1, 0, 0], [0, 0, 0, 0], [0, 1, 4, 0]])
    model = vbcore.AspectModel(n_topics, method="joint", topic_word_prior=0, random_state=0).fit(X)
    text = plot.to_pyldavis(model, X, lambda_step=0.5).to_json()
    assert len(json.loads(text, parse_constant=pytest.fail)["mdsDat"]["y"]) == n_topics


def test_a_word_cannot_end_the_pages_script(viewer):
    model, data = fitted("aspect_counts")
    words = [f"</script><b>{i}" for i in range(12)]
    prepared = plot.to_pyldavis(model, data["X"], vocabulary=words, lambda_step=0.5)
    prepared = pickle.loads(pickle.dumps(prepared))
    assert "<b>" not in viewer.prepared_data_to_html(prepared)
    assert set(json.loads(prepared.to_json())["tinfo"]["Term"]) == set(words)
