"""The `AspectModel` estimator."""

import dataclasses
import os
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from vbcore._validation import (
    check_choice,
    check_integer,
    check_memory,
    check_number,
    checked_csr,
    is_corpus,
)
from vbcore.inference.driver import warn_unconverged
from vbcore.inference.evidence import Evidence
from vbcore.models.aspect import documents, summaries
from vbcore.models.aspect.counts import Array, as_counts, count_empty
from vbcore.models.aspect.fitting import Start, fit_topics
from vbcore.models.aspect.guides import nearest_order
from vbcore.models.aspect.problem import Fit, Problem
from vbcore.models.aspect.settings import METHODS, check_alpha, state_problem


class AspectModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A topic model: each document mixes K distributions over words with its own weights.

    With Dirichlet priors on both, this is latent Dirichlet allocation. ``X`` is always a matrix
    of documents by words, dense or sparse, whose counts may be fractional, or a ``Corpus``.

    Parameters
    ----------
    n_components : int
        The number of topics, fixed and seeded ones included. At most 10,000.
    method : {"collapsed", "reverse_em", "joint", "pilla_lindsay", "direct"}
        "collapsed" (CVB0) gives the best topics soonest, and the others start from it. "joint"
        maximises the weights (PLSA). The rest integrate them out under the bound that they name.
    doc_topic_prior : "auto", float or array_like of shape (n_components,)
        The Dirichlet prior on a document's weights. "auto" learns one value a topic.
    topic_word_prior : "auto" or float
        The symmetric Dirichlet prior on a topic. "auto" learns it. 0 asks for a point estimate
        of the topics, which "collapsed" cannot give.
    seed_words : list of lists, optional
        For each seeded topic, the words or column numbers that it should be about. Such a topic
        is held at the company that its seeds keep until the others have settled.
    seed_weight : float
        A seed word's prior in its topic grows by this share of its count in the corpus.
    fixed_topics : array_like of shape (n_fixed, n_words), optional
        Topics that stay as they are, once normalised, while the rest are fitted.
    tol : float
        In nats a token. "collapsed" stops when the leave-one-out log likelihood moves by less
        than this a sweep; the other methods, when about a tenth of it is left to gain.
    max_iter : int
        The most passes over the data. A collapsed start takes at most half.
    n_init : int
        Random starts. The one with the best final entry of ``history_`` is kept.
    warm_start : bool
        Start from the last fit, if there is one.
    working_memory : float
        The most mebibytes that a fit holds beyond its input, as a sorted CSR matrix, and a few
        tables the size of the model.
    n_jobs : int or None
        Threads; None uses every core. No result depends on it.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        Seeds the start.
    verbose : bool
        Draw a progress bar.

    Attributes
    ----------
    topics_ : ndarray of shape (n_components, n_words)
        Each row sums to 1. The largest topic is first, and everything else follows this order.
    components_ : ndarray of shape (n_components, n_words)
        The prior plus the expected counts, as in scikit-learn.
    topic_sizes_ : ndarray of shape (n_components,)
        The expected tokens of each topic. They add up to the tokens of ``X``.
    doc_topic_prior_ : ndarray of shape (n_components,)
    topic_word_prior_ : float
    fixed_topic_indices_, seeded_topic_indices_ : ndarray of int
        Where each row of ``fixed_topics`` and each list of ``seed_words`` is in ``topics_``.
    lower_bound_ : float
        For "reverse_em", "pilla_lindsay" and "direct": a bound on the log likelihood of the
        training tokens given ``topics_``. For "reverse_em" with a ``topic_word_prior`` above 0,
        the topics are integrated out too.
    log_likelihood_ : float
        For "joint": at the fitted topics and weights.
    history_ : ndarray
        After each pass of the method, the leave-one-out log likelihood ("collapsed") or the
        objective.
    n_iter_ : int
        Passes over the data, with those of a collapsed or seeded start.
    converged_ : bool
    n_empty_documents_ : int
        Training documents with no tokens.
    vocabulary_ : ndarray of str or None
        From a ``Corpus``, or the columns of a DataFrame.
    tokenizer_ : Tokenizer or None
        From a ``Corpus`` of text.
    """

    default_criterion = "held_out"

    def __init__(
        self,
        n_components: int = 10,
        *,
        method: str = "collapsed",
        doc_topic_prior: Any = "auto",
        topic_word_prior: float | str = 0.01,
        seed_words: Any = None,
        seed_weight: float = 0.25,
        fixed_topics: Any = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        n_init: int = 1,
        warm_start: bool = False,
        working_memory: float = 1024,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.seed_words = seed_words
        self.seed_weight = seed_weight
        self.fixed_topics = fixed_topics
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.warm_start = warm_start
        self.working_memory = working_memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the topics. ``y`` is ignored."""
        is_warm = self.warm_start and hasattr(self, "topics_")
        # A fit that is refused or interrupted must leave the last one whole.
        checker = self if is_warm else type(self)()
        matrix = checker._counts(X, reset=not is_warm)
        names = getattr(checker, "feature_names_in_", None)
        vocabulary = self.vocabulary_ if is_warm else _vocabulary(X, names)
        problem, start = state_problem(self, matrix, vocabulary), None
        if is_warm:
            problem, start = self._warm_start(problem)
        fit, n_iter = fit_topics(
            problem,
            self.method,
            start,
            check_integer(self.max_iter, "max_iter"),
            check_integer(self.n_init, "n_init"),
            self.random_state,
        )

        for name in ("lower_bound_", "log_likelihood_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._record(problem, fit)
        self.n_iter_, self.n_features_in_ = n_iter, matrix.shape[1]
        self.vocabulary_: Array | None = vocabulary
        self.tokenizer_: Any = self.tokenizer_ if is_warm else getattr(X, "tokenizer", None)
        if names is not None:
            self.feature_names_in_, self.tokenizer_ = names, None
        if not self.converged_:
            warn_unconverged("AspectModel", n_iter)
        return self

    def transform(self, X: Any) -> Array:
        """Each document's share of each topic, of shape (n_documents, n_components).

        A row depends on the model and its own document alone, and sums to 1. An empty document
        gets the mean of the prior.
        """
        return self._proportions(self._counts(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The log likelihood of half of each document's tokens, given the other half.

        It adds over documents, and compares models of any size and method. ``y`` is ignored.
        """
        return float(self._complete(X)[0].sum())

    def perplexity(self, X: Any) -> float:
        """``exp(-score(X) / tokens scored)``. Lower is better."""
        scores, n_tokens = self._complete(X)
        if n_tokens == 0:
            raise ValueError("X has too few tokens for any to be held out.")
        with np.errstate(over="ignore"):
            return float(np.exp(-scores.sum() / n_tokens))

    def evidence(self, X: Any, method: str = "direct", **options: Any) -> Evidence:
        """Each document's log likelihood under ``topics_``, with its weights integrated out.

        ``method`` and ``options`` are those of :func:`vbcore.integrate_weights`.
        """
        return self._evidence(self._counts(X), method, options)

    def top_word_indices(self, n: int = 10, relevance: float = 1.0) -> Array:
        """The columns of each topic's n best words, best first.

        ``relevance=1`` ranks by probability. Lower values, such as 0.6, favour words that are
        particular to the topic.
        """
        topics, relevance = self._topics(), check_number(relevance, "relevance", high=1)
        ranks = summaries.relevances(topics, self.topic_sizes_, relevance)
        return summaries.largest(ranks, check_integer(n, "n"))

    def top_words(self, n: int = 10, relevance: float = 1.0, vocabulary: Any = None) -> Array:
        """`top_word_indices` as words, if the model has a vocabulary or is given one."""
        columns = self.top_word_indices(n, relevance)
        words = self.vocabulary_ if vocabulary is None else np.asarray(vocabulary, dtype=object)
        if words is None:
            return columns
        if np.shape(words) != (self.n_features_in_,):
            raise ValueError(f"The vocabulary must list {self.n_features_in_} words.")
        return words[columns]

    def typical_documents(self, X: Any, n: int = 3) -> Array:
        """For each topic, the rows of X that have the largest share of it, largest first.

        Empty documents come last.
        """
        matrix = self._counts(X)
        shares = self._proportions(matrix)
        shares[matrix.sum(axis=1) == 0] = -1
        return summaries.largest(shares.T, check_integer(n, "n"))

    def coherence(self, X: Any, n_words: int = 10) -> Array:
        """For each topic, how much its top words occur together in X: mean NPMI, from -1 to 1."""
        matrix = self._counts(X)
        if check_integer(n_words, "n_words", low=2) > 1000 or matrix.shape[1] < 2:
            raise ValueError("Coherence takes from 2 to 1,000 words.")
        return summaries.npmi_coherence(matrix, self.top_word_indices(n_words))

    def _counts(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self, "topics_")
        if is_corpus(X):
            if not reset and self.vocabulary_ is not None:
                _check_same_words(X.vocabulary, self.vocabulary_)
                if X.counts.shape[1] == self.n_features_in_:
                    # The words match, so scikit-learn need not ask for column names.
                    return type(self)()._counts(X, reset=True)
            X = X.counts
        if sparse.issparse(X):
            X = checked_csr(X, "X")
        elif _is_text(X):
            raise ValueError("X is text. Count its words with read_corpus or CountVectorizer.")
        elif isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
            raise ValueError("X has masked entries. Counts cannot be missing; try X.filled(0).")
        if getattr(X, "shape", (1,))[:1] == (0,):
            raise ValueError("The corpus is empty: X has 0 samples, and at least 1 is required.")
        if sparse.issparse(X) and X.dtype.kind in "biuf" and X.shape[1]:
            return as_counts(validate_data(self, X, reset=reset, skip_check_array=True))
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        # A DataFrame of sparse columns has only now become a sparse matrix.
        return as_counts(checked_csr(X, "X") if sparse.issparse(X) else X)

    def _topics(self) -> Array:
        """``topics_``, checked in case a user or a damaged file has changed it."""
        check_is_fitted(self, "topics_")
        topics = np.asarray(self.topics_, dtype=np.float64)
        if topics.ndim != 2 or not topics.size or topics.shape[1] != self.n_features_in_:
            raise ValueError(f"topics_ has shape {topics.shape}, for {self.n_features_in_} words.")
        return topics

    def _prior(self) -> Array:
        return check_alpha(self.doc_topic_prior_, "doc_topic_prior_", len(self._topics()))

    def _proportions(self, matrix: Any) -> Array:
        check_choice(self.method, "method", METHODS)
        topics, alpha = self._topics(), self._prior()
        check_memory(8.0 * matrix.shape[0] * len(topics), "The table of topics by document")
        if self.method in ("pilla_lindsay", "direct"):
            return self._evidence(matrix, self.method, {}).posterior.mean
        if self.method == "joint":
            alpha = alpha / alpha.mean() * documents.NO_PRIOR
        rule = documents.Rule(alpha, maximises=self.method != "reverse_em")
        shares, n_unconverged = documents.proportions(matrix, topics, rule, self.n_jobs)
        if n_unconverged:
            label = f"The search for the weights of {n_unconverged} documents"
            warn_unconverged(label, rule.max_iter, "Their topics are hard to tell apart.")
        return shares

    def _complete(self, X: Any) -> tuple[Array, float]:
        rule = documents.Rule(self._prior(), maximises=True)
        return documents.complete(self._counts(X), self._topics(), rule, self.n_jobs)

    def _evidence(self, matrix: Any, method: str, options: dict[str, Any]) -> Evidence:
        options = {"n_jobs": self.n_jobs, "random_state": self.random_state} | options
        return documents.integrate(matrix, self._topics(), self._prior(), method, options)

    def _warm_start(self, problem: Problem) -> tuple[Problem, Start]:
        """The problem with the priors learned so far, and the counts in the order of a fit."""
        topics = self._topics()
        if len(topics) != problem.n_topics:
            raise ValueError(
                f"A warm start has {len(topics)} topics, but n_components is {problem.n_topics}."
            )
        if np.shape(self.components_) != topics.shape:
            raise ValueError(f"components_ must have the shape of topics_, {topics.shape}.")
        order = nearest_order(problem, topics)
        # A prior that the user gave follows the order of the fit that it was given for.
        alpha = self._prior()[order]
        if not problem.learns_alpha and sorted(alpha) != sorted(problem.alpha):
            alpha = problem.alpha
        eta = (problem.learns_eta and self.topic_word_prior_) or problem.eta
        counts = np.maximum(self.components_[order].T - self.topic_word_prior_, 0)
        were_seeded = np.isin(order[problem.seeded], self.seeded_topic_indices_)
        boosts = problem.boosts * were_seeded
        counts[:, problem.seeded] = np.maximum(counts[:, problem.seeded] - boosts, 0)
        start = Start(counts, has_new_seeds=not were_seeded.all())
        return dataclasses.replace(problem, alpha=alpha, eta=eta), start

    def _record(self, problem: Problem, fit: Fit) -> None:
        sizes = fit.counts.sum(axis=0)
        order = np.argsort(-sizes, kind="stable")
        places = np.argsort(order)
        self.topics_ = fit.topics.T[order]
        self.components_ = problem.with_prior(fit.counts, fit.eta).T[order]
        self.topic_sizes_ = sizes[order]
        self.doc_topic_prior_, self.topic_word_prior_ = fit.alpha[order], fit.eta
        self.fixed_topic_indices_ = places[: problem.free.start]
        self.seeded_topic_indices_ = places[problem.seeded]
        self.history_, self.converged_ = fit.run.history, bool(fit.run.converged)
        self.n_empty_documents_ = count_empty(problem.matrix)
        if self.method == "joint":
            self.log_likelihood_ = fit.total
        elif self.method != "collapsed":
            self.lower_bound_ = fit.total

    @property
    def _n_features_out(self) -> int:
        return len(self.topics_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


def _is_text(X: Any) -> bool:
    """A string, a path, or a list, vector or Series of strings."""
    if isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1:
        X = next(iter(X), None)
    return isinstance(X, str | os.PathLike)


def _vocabulary(X: Any, column_names: Array | None) -> Array | None:
    return np.array(X.vocabulary, dtype=object) if is_corpus(X) else column_names


def _check_same_words(given: Any, fitted: Array) -> None:
    if list(given) != fitted.tolist():
        raise ValueError(
            "The corpus has another vocabulary than the model. Read it with "
            "read_corpus(path, vocabulary=model.vocabulary_, tokenizer=model.tokenizer_)."
        )
