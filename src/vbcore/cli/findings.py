"""What a topic model found, in the one form that the tables, the JSON and the report share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vbcore.cli.choosing import Choice
from vbcore.io.corpus import Corpus
from vbcore.models.aspect.summaries import largest

#: Sievert and Shirley's lambda, at the value under which their readers named topics best.
RELEVANCE = 0.6
N_TYPICAL = 3


class Word(NamedTuple):
    word: str
    probability: float
    #: The part of the word's uses that falls to this topic.
    exclusivity: float


class Example(NamedTuple):
    id: str
    share: float
    excerpt: str


class Topic(NamedTuple):
    #: Counted from 1, largest first.
    topic: int
    share: float
    tokens: float
    coherence: float
    top_words: list[Word]
    distinctive_words: list[Word]
    typical_documents: list[Example]


class Findings(NamedTuple):
    name: str
    corpus: Corpus
    model: Any
    topics: list[Topic]
    choice: Choice | None
    notes: list[str]
    warnings: list[str]


def describe_topics(model: Any, corpus: Corpus, shares: np.ndarray, n_words: int) -> list[Topic]:
    n_words = min(n_words, len(corpus.vocabulary))
    sizes, topics = np.asarray(model.topic_sizes_, dtype=float), model.topics_
    uses = np.maximum(sizes @ topics, np.finfo(float).tiny)
    top, distinctive = (model.top_word_indices(n_words, weight) for weight in (1.0, RELEVANCE))
    used = np.flatnonzero(np.diff(corpus.counts.indptr))
    typical = used[largest(shares[used].T, N_TYPICAL)]
    has_pairs = len(corpus.vocabulary) > 1
    coherence = model.coherence(corpus.counts) if has_pairs else np.full(len(sizes), np.nan)

    def words(k: int, columns: np.ndarray) -> list[Word]:
        return [
            Word(
                corpus.vocabulary[v], float(topics[k, v]), float(sizes[k] * topics[k, v] / uses[v])
            )
            for v in columns
        ]

    return [
        Topic(
            topic=k + 1,
            share=float(sizes[k] / sizes.sum()),
            tokens=float(sizes[k]),
            coherence=float(coherence[k]),
            top_words=words(k, top[k]),
            distinctive_words=words(k, distinctive[k]),
            typical_documents=[
                Example(corpus.ids[d], float(shares[d, k]), _excerpt(corpus, d)) for d in typical[k]
            ],
        )
        for k in range(len(sizes))
    ]


def document_columns(corpus: Corpus, shares: np.ndarray) -> dict[str, Sequence[Any]]:
    """What stands before each document's shares. An empty document has no top topic."""
    tokens = corpus.counts.sum(axis=1)
    return {
        "id": corpus.ids,
        "tokens": tokens.tolist(),
        "top_topic": [k or None for k in ((shares.argmax(axis=1) + 1) * (tokens > 0)).tolist()],
    }


def _excerpt(corpus: Corpus, row: int) -> str:
    """The start of the text, or the commonest words of a row of counts."""
    if corpus.excerpts:
        return corpus.excerpts[row]
    entries = slice(*corpus.counts.indptr[row : row + 2])
    order = np.argsort(-corpus.counts.data[entries], kind="stable")[:15]
    return ", ".join(corpus.vocabulary[v] for v in corpus.counts.indices[entries][order])
