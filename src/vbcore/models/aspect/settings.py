"""Checks an `AspectModel`'s parameters against the data, and states the problem to be fitted."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from vbcore._blocks import thread_count
from vbcore._validation import (
    check_choice,
    check_integer,
    check_memory,
    check_non_negative,
    check_number,
)
from vbcore.models.aspect.collapsed import DEFAULT_ETA
from vbcore.models.aspect.counts import Array, stride_for, word_totals
from vbcore.models.aspect.problem import Problem

METHODS = ("collapsed", "reverse_em", "joint", "pilla_lindsay", "direct")
#: A responsibility has 15 bits, which more topics would share too coarsely.
MOST_TOPICS = 10_000
SMALLEST_PRIOR, LARGEST_PRIOR = 1e-8, 1e8
FIRST_ALPHA = 0.1


def state_problem(model: Any, matrix: Any, vocabulary: Array | None) -> Problem:
    check_choice(model.method, "method", METHODS)
    n_topics, n_words = check_integer(model.n_components, "n_components"), matrix.shape[1]
    thread_count(model.n_jobs)
    # A fit holds several tables the size of the model at once.
    copies = 6 if model.method == "collapsed" else 24
    purpose = f"A model of {n_topics:,} topics (n_components) and {n_words:,} words"
    check_memory(copies * 8.0 * n_words * stride_for(n_topics), purpose)
    if n_topics > MOST_TOPICS:
        raise ValueError(f"n_components is {n_topics:,}; the limit is {MOST_TOPICS:,}.")

    totals = word_totals(matrix)
    if not totals.any():
        raise ValueError("The corpus is empty: every count in X is zero.")
    fixed = _fixed_topics(model.fixed_topics, n_words)
    boosts = _boosts(model.seed_words, vocabulary, totals)
    boosts *= check_number(model.seed_weight, "seed_weight", low=1e-6, high=1e3)
    if fixed.shape[1] + boosts.shape[1] > n_topics:
        raise ValueError(
            f"There are {fixed.shape[1]} fixed and {boosts.shape[1]} seeded topics, "
            f"but n_components, which counts them too, is {n_topics}."
        )
    if fixed.shape[1] == n_topics and (missing := (totals > 0) & ~fixed.any(axis=1)).any():
        raise ValueError(f"Every topic is fixed, and none can give column {missing.argmax()}.")
    return Problem(
        matrix=matrix,
        word_totals=totals,
        n_topics=n_topics,
        alpha=_alpha(model.doc_topic_prior, n_topics),
        eta=_eta(model.topic_word_prior, model.method),
        learns_alpha=isinstance(model.doc_topic_prior, str),
        learns_eta=isinstance(model.topic_word_prior, str),
        fixed=fixed,
        boosts=boosts,
        budget=check_number(model.working_memory, "working_memory", low=0.01) * 2**20,
        tol=check_number(model.tol, "tol"),
        n_jobs=model.n_jobs,
        verbose=model.verbose,
    )


def check_alpha(prior: Any, name: str, n_topics: int) -> Array:
    alpha = np.asarray(prior)
    if alpha.dtype.kind not in "iuf" or alpha.shape not in ((), (n_topics,)):
        raise ValueError(f"{name} must be 'auto', a number or {n_topics} numbers, not {prior!r}.")
    if not ((alpha >= SMALLEST_PRIOR) & (alpha <= LARGEST_PRIOR)).all():
        raise ValueError(f"{name} must lie from {SMALLEST_PRIOR:g} to {LARGEST_PRIOR:g}: {prior!r}")
    return np.full(n_topics, alpha, np.float64)


def _alpha(prior: Any, n_topics: int) -> Array:
    is_auto = isinstance(prior, str) and prior == "auto"
    return check_alpha(FIRST_ALPHA if is_auto else prior, "doc_topic_prior", n_topics)


def _eta(prior: Any, method: str) -> float:
    if isinstance(prior, str):
        check_choice(prior, "topic_word_prior, if not a number,", ["auto"])
        return DEFAULT_ETA
    if isinstance(prior, numbers.Real) and prior == 0:
        if method == "collapsed":
            raise ValueError(
                "The collapsed method needs topic_word_prior above 0, or a word of one document "
                "has no topic. Use method='reverse_em' for a point estimate of the topics."
            )
        return 0.0
    return check_number(prior, "topic_word_prior", low=SMALLEST_PRIOR, high=LARGEST_PRIOR)


def _fixed_topics(given: Any, n_words: int) -> Array:
    if given is None:
        return np.empty((n_words, 0))
    topics = np.atleast_2d(np.asarray(given, dtype=np.float64))
    if topics.ndim != 2 or topics.shape[1] != n_words:
        raise ValueError(f"fixed_topics has shape {topics.shape}, but X has {n_words} columns.")
    check_non_negative(topics, "fixed_topics")
    if not (sums := topics.sum(axis=1)).all():
        raise ValueError(f"Row {sums.argmin()} of fixed_topics is all zero.")
    return topics.T / sums


def _boosts(groups: Any, vocabulary: Array | None, totals: Array) -> Array:
    """Each seed word's count in the corpus, or at least 1, in the column of its group."""
    if groups is None:
        return np.empty((len(totals), 0))
    if not _is_list(groups) or not all(_is_list(group) and len(group) for group in groups):
        raise ValueError("seed_words must be a list with one non-empty list of words a topic.")
    columns = {word: i for i, word in enumerate(() if vocabulary is None else vocabulary)}
    boosts = np.zeros((len(totals), len(groups)))
    for topic, group in enumerate(groups):
        for word in group:
            if isinstance(word, str) and word not in columns:
                why = "X has no vocabulary; give column numbers, a Corpus or a DataFrame"
                why = why if vocabulary is None else "it is not in the vocabulary"
                raise ValueError(f"The seed word {word!r} cannot be used: {why}.")
            column = columns[word] if isinstance(word, str) else word
            if not isinstance(column, numbers.Integral) or not 0 <= int(column) < len(totals):
                raise ValueError(f"The seed word {word!r} is not a column of X.")
            boosts[int(column), topic] = max(totals[int(column)], 1)
    return boosts


def _is_list(value: Any) -> bool:
    return (
        isinstance(value, Iterable)
        and hasattr(value, "__len__")
        and not isinstance(value, str | dict)
    )
