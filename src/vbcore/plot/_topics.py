"""Topics as bars of their top words, and as pyLDAvis's page. Both number the topics from 1."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vbcore._validation import check_integer
from vbcore.plot._canvas import PLAIN_TEXT, new_figure, optional_module

_PANELS_ACROSS = 5
_DEFAULT_TOPICS = 30
_LONGEST_WORD = 24


def top_words(
    model: Any,
    n: int = 10,
    *,
    relevance: float = 1.0,
    topics: Iterable[int] | None = None,
    vocabulary: Sequence[str] | None = None,
) -> Any:
    """Draw each topic's top words, with their probabilities.

    Parameters
    ----------
    model : AspectModel
        Fitted.
    n, relevance
        As for `AspectModel.top_words`.
    topics : iterable of int, optional
        The topics to draw, by their numbers from 1; topic 1 is ``model.topics_[0]``. By default,
        the first 30.
    vocabulary : sequence of str, optional
        The word of each column, for a model that was fitted to bare counts.

    Returns
    -------
    matplotlib.figure.Figure
    """
    words = _words(model, vocabulary)
    n_topics = len(model.topics_)
    numbers = range(1, min(n_topics, _DEFAULT_TOPICS) + 1) if topics is None else list(topics)
    if not numbers or max(check_integer(number, "Each of topics") for number in numbers) > n_topics:
        raise ValueError(f"topics must list numbers from 1 to {n_topics}, not {numbers}.")
    indices = model.top_word_indices(n, relevance=relevance)
    shares = model.topic_sizes_ / model.topic_sizes_.sum()

    n_down = -(-len(numbers) // _PANELS_ACROSS)
    n_across = -(-len(numbers) // n_down)
    figure = new_figure(figsize=(2.6 * n_across, (0.75 + 0.19 * len(indices[0])) * n_down + 0.3))
    for panel, number in enumerate(numbers, 1):
        ax, top = figure.add_subplot(n_down, n_across, panel), indices[number - 1]
        ax.barh(range(len(top)), model.topics_[number - 1, top])
        ax.set_yticks(range(len(top)), [_clipped(words[at]) for at in top], **PLAIN_TEXT)
        ax.set_title(f"Topic {number} ({shares[number - 1]:.1%})", loc="left", fontsize="medium")
        ax.set_ylim(len(top) - 0.4, -0.6)
        ax.locator_params("x", nbins=3)
        ax.tick_params(labelsize="small", left=False)
        ax.spines[["top", "right"]].set_visible(False)
    left_out = topics is None and n_topics > len(numbers)
    note = f" (the largest {len(numbers)} of {n_topics} topics)" if left_out else ""
    figure.supxlabel(f"probability in the topic{note}", fontsize="medium")
    return figure


def _clipped(word: str) -> str:
    return word if len(word) <= _LONGEST_WORD else word[: _LONGEST_WORD - 1] + "…"


def _words(model: Any, vocabulary: Any) -> list[str]:
    if not hasattr(model, "topics_"):
        raise TypeError(f"This {type(model).__name__} has no topics. Give a fitted AspectModel.")
    n_words = model.topics_.shape[1]
    choices = vocabulary, model.vocabulary_, getattr(model, "feature_names_in_", range(n_words))
    words = [str(word) for word in next(choice for choice in choices if choice is not None)]
    if len(words) != n_words:
        raise ValueError(f"vocabulary has {len(words)} words, but the model has {n_words}.")
    return words


def to_pyldavis(
    model: Any, X: Any, *, vocabulary: Sequence[str] | None = None, **options: Any
) -> Any:
    """Prepare a model for pyLDAvis, keeping the topics' order: topic 1 is ``model.topics_[0]``.

    Parameters
    ----------
    model : AspectModel
        Fitted.
    X : Corpus, or counts of shape (n_documents, n_words)
        The documents that set the sizes of the circles; usually the training data.
    vocabulary : sequence of str, optional
        The word of each column, for a model that was fitted to bare counts.
    **options
        For ``pyLDAvis.prepare``, such as ``R`` and ``mds``.

    Returns
    -------
    pyLDAvis.PreparedData
        For ``pyLDAvis.save_html`` and ``pyLDAvis.display``.
    """
    viewer = optional_module("pyLDAvis")
    from scipy import sparse

    words = _words(model, vocabulary)
    proportions = np.asarray(model.transform(X), dtype=np.float64)
    counts = sparse.csr_array(X.counts if hasattr(X, "excerpts") else X, dtype=np.float64)
    if not counts.sum():
        raise ValueError("X holds no word that the model knows.")

    def coordinates(topics: Any) -> Any:
        # pyLDAvis's own can be complex, which JSON refuses, and has one column for one topic.
        found = np.real(viewer.js_PCoA(topics))
        return np.pad(found, [(0, 0), (0, 2 - found.shape[1])])

    prepared = viewer.prepare(
        # It takes the logs of these.
        np.maximum(model.topics_.astype(np.float64), 1e-100),
        np.maximum(proportions, 1e-100),
        counts.sum(axis=1),
        words,
        counts.sum(axis=0),
        sort_topics=False,
        **{"mds": coordinates, "n_jobs": 1, **options},
    )
    return _escaping(*prepared)


def _escaping(*fields: Any) -> Any:
    return _escaping_class()(*fields)


@functools.cache
def _escaping_class() -> Any:
    class PreparedData(optional_module("pyLDAvis").PreparedData):  # type: ignore[misc]
        def to_json(self) -> str:
            """It goes inside a script element, which a word such as ``</script>`` would end."""
            return super().to_json().replace("<", "\\u003c")

        def __reduce__(self) -> Any:
            return _escaping, tuple(self)

    return PreparedData
