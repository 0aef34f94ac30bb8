"""Chooses the size or a hyperparameter of an estimator."""

import inspect
import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, ShuffleSplit
from sklearn.utils import _safe_indexing

from vbcore._validation import (
    check_choice,
    check_integer,
    check_number,
    check_sample_weight,
    checked_csr,
    is_corpus,
)
from vbcore.families.scalar import is_count
from vbcore.models.mixture import CollapseWarning

CRITERIA = ("bound", "bic", "evidence", "held_out")
MAX_CANDIDATES = 10_000


class EdgeOfRangeWarning(UserWarning):
    """The best candidate lies at an end of the range tried, so a better one may lie beyond."""


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The result of `select`. Printing it shows the table.

    Attributes
    ----------
    best : estimator
        The winner, fitted to all the data.
    best_params : dict
        Its values of the parameters that were varied.
    best_index : int
        Its row in ``table``.
    criterion : {"bound", "bic", "evidence", "held_out"}
        What was compared. Lower is better for "bic", and higher for the others.
    table : list of dict
        One row a candidate, ready for ``pandas.DataFrame``: its parameters, the criterion's
        ``value``, and whether it ``converged`` and whether it ``collapsed``.
    """

    best: Any
    best_params: dict[str, Any]
    best_index: int
    criterion: str
    table: list[dict[str, Any]]

    def __repr__(self) -> str:
        lines = [[*self.best_params, self.criterion, ""]]
        for index, row in enumerate(self.table):
            notes = {
                "best": index == self.best_index,
                "collapsed": row["collapsed"],
                "not converged": not row["converged"],
            }
            settings = (" ".join(str(row[name]).split())[:40] for name in self.best_params)
            lines.append([*settings, f"{row['value']:.3f}", ", ".join(filter(notes.get, notes))])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join([*map(str.rjust, line[:-1], widths), line[-1]]).rstrip() for line in lines
        )


class _Outcome(NamedTuple):
    value: float
    kind: str
    converged: bool
    collapsed: bool = False
    #: The candidate fitted to all the data, if the criterion needed that.
    model: Any = None


@dataclass(frozen=True)
class _Data:
    positional: tuple[Any, ...]
    named: dict[str, Any]

    def give(self, method: Callable[..., Any]) -> Any:
        return method(*self.positional, **self.named)

    def rows(self, index: Any, weights: Any = None) -> "_Data":
        named = {name: _take(value, index) for name, value in self.named.items()}
        named |= {} if weights is None else {"sample_weight": weights}
        return _Data(tuple(_take(value, index) for value in self.positional), named)

    def splittable(self) -> tuple[Any, ...]:
        """The positional data as arrays, where X may be a corpus, or None for a model of y."""
        X, *rest = self.positional
        return (rest[0] if X is None and rest else X.counts if is_corpus(X) else X, *rest)


def _take(value: Any, index: Any) -> Any:
    if is_corpus(value):
        return replace(value, counts=value.counts[index])
    return None if value is None else _safe_indexing(value, index)


def select(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    criterion: str | None = None,
    cv: Any = 3,
    **arguments: Any,
) -> Selection:
    """Try every combination of some parameters of an estimator, and return the best.

    Parameters
    ----------
    estimator : estimator
        Copied for each candidate, and left unchanged.
    X, y : array_like
        The data, as for ``estimator.fit``.
    criterion : {"bound", "bic", "evidence", "held_out"}, optional
        By default, the estimator's ``default_criterion``.
    cv : int, float or splitter
        For "held_out": the number of folds, the share of rows in one held-out set, or a
        scikit-learn splitter. The first two shuffle with a fixed seed and keep ``groups`` whole.
    **arguments
        A parameter of the estimator gives the values to try, as in ``n_components=range(1, 9)``.
        An argument of ``fit``, such as ``sample_weight``, ``groups`` or ``Z``, is data.

    Returns
    -------
    Selection

    Warns
    -----
    EdgeOfRangeWarning
        If the best value of a numeric parameter is the largest or smallest tried.
    """
    if sparse.issparse(X):
        X = checked_csr(X, "X")
    grid, named = _split_arguments(estimator, arguments)
    data = _Data((X,) if y is None else (X, y), named)
    settings = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]

    def candidate(index: int) -> Any:
        return clone(estimator).set_params(**clone(settings[index], safe=False))

    if criterion is None:
        criterion = _shared_criterion(map(candidate, range(len(settings))))
    check_choice(criterion, "criterion", CRITERIA)
    folds = list(_folds(cv, data)) if criterion == "held_out" else []

    def merit(outcome: _Outcome) -> tuple[bool, float]:
        return not outcome.collapsed, -outcome.value if criterion == "bic" else outcome.value

    table: list[dict[str, Any]] = []
    for index, setting in enumerate(settings):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the table says so
            outcome = _judge(candidate(index), criterion, data, folds)
        if math.isnan(outcome.value):
            raise FloatingPointError(f"The criterion {criterion!r} is NaN for {setting}.")
        if index == 0:
            best_index, best = index, outcome
        elif outcome.kind != best.kind:
            raise ValueError(
                f"Cannot rank unlike numbers: {settings[best_index]} gives a {best.kind!r}, "
                f"but {setting} gives a {outcome.kind!r}."
            )
        elif merit(outcome) > merit(best):
            best_index, best = index, outcome
        flags = {"converged": outcome.converged, "collapsed": outcome.collapsed}
        table.append({**setting, "value": outcome.value, **flags})

    if best.collapsed:
        warnings.warn("Every candidate collapsed.", CollapseWarning, stacklevel=2)
    for name, value in settings[best_index].items():
        if edge := _edge(name, value, grid[name]):
            message = f"The best {name}, {value}, is the {edge} tried. Widen the range."
            warnings.warn(message, EdgeOfRangeWarning, stacklevel=2)
    model = data.give(candidate(best_index).fit) if best.model is None else best.model
    return Selection(model, settings[best_index], best_index, criterion, table)


def _split_arguments(
    estimator: Any, arguments: dict[str, Any]
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """The values to try for each parameter, and the further data for ``fit``."""
    parameters, takes = estimator.get_params(), inspect.signature(estimator.fit).parameters
    grid, named = {}, {}
    for name, value in arguments.items():
        if name in parameters:
            is_one = isinstance(value, str) or not isinstance(value, Iterable)
            grid[name] = [value] if is_one else list(itertools.islice(value, MAX_CANDIDATES + 1))
            if not grid[name]:
                raise ValueError(f"{name} lists no value to try.")
        elif name not in takes:
            raise TypeError(
                f"{name!r} is neither a parameter of {type(estimator).__name__} "
                "nor an argument of its fit."
            )
        elif value is not None:
            named[name] = value
    if not grid:
        raise TypeError("Give the values of a parameter to try, such as n_components=range(1, 9).")
    if math.prod(map(len, grid.values())) > MAX_CANDIDATES:
        raise ValueError(f"select tries at most {MAX_CANDIDATES:,} candidates; narrow the ranges.")
    return grid, named


def _shared_criterion(candidates: Iterable[Any]) -> str:
    criteria = sorted({getattr(model, "default_criterion", "held_out") for model in candidates})
    if len(criteria) > 1:
        raise ValueError(
            f"Cannot rank unlike numbers: the candidates are judged by {' and '.join(criteria)}. "
            "Select within each kind, or pass criterion='held_out'."
        )
    return criteria[0]


def _judge(model: Any, criterion: str, data: _Data, folds: list[Any]) -> _Outcome:
    if criterion == "evidence":
        try:
            evidence = data.give(_required(model, "evidence", criterion))
        except NotFittedError:
            raise ValueError(
                f"The evidence of {type(model).__name__} takes fitted parameters as given, so it "
                "cannot compare models. Use criterion='held_out'."
            ) from None
        return _Outcome(float(evidence.log_evidence), evidence.kind, bool(evidence.converged))
    if criterion == "held_out":
        scores, flags = [], []
        for train, test in folds:
            fitted = data.rows(*train).give(clone(model).fit)
            try:
                scores.append(_held_out_score(fitted, data.rows(*test)))
            except ValueError as error:
                error.add_note("This arose in a held-out fold, within which rows are numbered.")
                raise
            flags.append(_flags(fitted))
        converged, collapsed = zip(*flags, strict=True)
        # Accuracy and R^2 are means; log likelihoods are totals.
        combine = np.mean if is_classifier(model) or is_regressor(model) else np.sum
        return _Outcome(float(combine(scores)), criterion, all(converged), any(collapsed))
    data.give(model.fit)
    if criterion == "bic":
        value = data.give(_required(model, "bic", criterion))
    else:
        value = _required(model, "lower_bound_", criterion) + getattr(model, "log_labellings_", 0)
    return _Outcome(float(value), criterion, *_flags(model), model)


def _required(model: Any, name: str, criterion: str) -> Any:
    if (value := getattr(model, name, None)) is None:
        raise ValueError(f"The criterion {criterion!r} needs {name}, which {model!r} lacks.")
    return value


def _flags(model: Any) -> tuple[bool, bool]:
    return bool(getattr(model, "converged_", True)), bool(np.any(getattr(model, "collapsed_", 0)))


def _held_out_score(model: Any, data: _Data) -> float:
    if hasattr(model, "score_samples") and len(data.positional) == 1:
        weights = np.asarray(data.named.get("sample_weight", 1.0))
        return float(
            (np.where(weights > 0, model.score_samples(*data.positional), 0) * weights).sum()
        )
    score = _required(model, "score", "held_out")
    takes = inspect.signature(score).parameters
    return score(*data.positional, **{k: v for k, v in data.named.items() if k in takes})


def _folds(cv: Any, data: _Data) -> Iterator[Any]:
    """For each fold, the arguments of `_Data.rows` for the rows to fit and the rows to score."""
    groups, weights = data.named.get("groups"), np.asarray(data.named.get("sample_weight", 1.0))
    if isinstance(cv, numbers.Integral):
        check_integer(cv, "cv", low=2)
    elif isinstance(cv, numbers.Real):
        check_number(cv, "A share cv", low=1e-9, high=1 - 1e-9)
    elif isinstance(cv, str) or not hasattr(cv, "split"):
        raise ValueError(f"cv must be a number of folds, a share or a splitter, not {cv!r}.")
    if isinstance(cv, numbers.Real) and groups is None and weights.ndim and weights.max() > 1:
        first = data.splittable()[0]
        weights = check_sample_weight(
            weights, first.shape[0] if hasattr(first, "shape") else len(first)
        )
        if np.all(is_count(weights)):
            return _folds_of_copies(cv, weights.astype(np.int64))
    if isinstance(cv, numbers.Integral):
        cv = (KFold if groups is None else GroupKFold)(cv, shuffle=True, random_state=0)
    elif isinstance(cv, numbers.Real):
        splitter = ShuffleSplit if groups is None else GroupShuffleSplit
        cv = splitter(1, test_size=cv, random_state=0)
    return (((train,), (test,)) for train, test in cv.split(*data.splittable(), groups=groups))


def _folds_of_copies(cv: Any, copies: Any) -> Iterator[Any]:
    """Deal out each row's copies. To hold out all the copies of a value would be another test."""
    n_folds, chances = (cv, [1 / cv] * cv) if cv > 1 else (1, [cv, 1 - cv])
    for held in np.random.default_rng(0).multinomial(copies, chances).T[:n_folds]:
        if not (held.any() and (kept := copies - held).any()):
            raise ValueError(f"{copies.sum()} copies of rows are too few for cv={cv}.")
        yield tuple((np.flatnonzero(own), own[own > 0].astype(float)) for own in (kept, held))


def _edge(name: str, best: Any, tried: list[Any]) -> str | None:
    """Which end of a numeric range ``best`` is at, if there is anything beyond that end."""
    values = [v for v in tried if isinstance(v, numbers.Real) and not isinstance(v, bool)]
    if not isinstance(best, numbers.Real) or len(set(values)) < 2:
        return None
    if best == max(values) and best != math.inf:
        return "largest"
    if best == min(values) and best not in (0, 1 if name == "n_components" else 0):
        return "smallest"
    return None
