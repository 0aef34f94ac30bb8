"""Group labels of any kind, as whole-number codes."""

import datetime
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIKE = (
    str,
    bytes,
    tuple,
    (datetime.datetime, np.datetime64),
    (datetime.timedelta, np.timedelta64),
    (numbers.Number, np.bool_),
)


def encode(groups: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The distinct labels, in sorted order if they have one, and each row's place among them."""
    if isinstance(groups, list | tuple):
        # Not np.asarray, which would turn 1 and "1" into one label, and tuples into rows.
        groups = np.fromiter(groups, dtype=object)
    labels = np.asarray(groups)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {labels.shape}, but there are {n_rows} rows.")
    labels = labels.ravel()
    if labels.dtype == object:
        distinct, codes = _encode_objects(labels.tolist())
        is_missing = np.fromiter(map(_is_missing, distinct), dtype=bool)
    elif labels.dtype.kind == "i" and labels.min() >= 0 and labels.max() < 4 * n_rows:
        is_used = np.bincount(labels) > 0
        return np.flatnonzero(is_used), (is_used.cumsum() - 1)[labels]
    else:
        # Rows usually come group by group, and then few labels need sorting.
        starts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
        distinct, codes = np.unique(labels[starts], return_inverse=True)
        codes, is_missing = np.repeat(codes, np.diff(starts, append=n_rows)), distinct != distinct
    if is_missing.any():
        row = is_missing[codes].argmax()
        raise ValueError(f"groups has a missing label, {labels[row]}, at row {row}.")
    return distinct, codes


def _encode_objects(labels: list[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    try:
        distinct = list(dict.fromkeys(labels))
    except TypeError as error:
        raise TypeError(f"groups holds a label that cannot name a group: {error}.") from None
    is_plain = len(set(map(type, distinct))) == 1 and isinstance(
        distinct[0], str | int | float | np.generic
    )
    if is_plain:
        distinct.sort()
    places = {label: place for place, label in enumerate(distinct)}
    codes = np.fromiter(map(places.__getitem__, labels), dtype=np.intp, count=len(labels))
    return np.array(distinct) if is_plain else np.fromiter(distinct, dtype=object), codes


def _is_missing(label: Any) -> bool:
    """None, or a value such as NaN or pandas' NA that does not plainly equal itself."""
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def find(labels: NDArray[Any], known: NDArray[Any]) -> NDArray[np.intp]:
    """The place of each label among the known ones, or -1."""
    if labels.dtype.kind == known.dtype.kind != "O":
        places = np.minimum(np.searchsorted(known, labels), len(known) - 1)
        return np.where(known[places] == labels, places, -1)
    if _sorts(labels).isdisjoint(_sorts(known)):
        raise ValueError(
            f"groups holds labels such as {_example(labels)}, "
            f"but the model was fitted to labels such as {_example(known)}."
        )
    lookup = {label: place for place, label in enumerate(known)}
    return np.array([lookup.get(label, -1) for label in labels], dtype=np.intp)


def _sorts(labels: NDArray[Any]) -> set[Any]:
    """The labels' types, counting as one those whose values can be equal."""
    types = set(map(type, labels if labels.dtype == object else labels[:1]))
    return {next((sort for sort in _ALIKE if issubclass(kind, sort)), kind) for kind in types}


def _example(labels: NDArray[Any]) -> str:
    return repr(labels[0] if labels.dtype.kind in "mM" else labels[:1].tolist()[0])
