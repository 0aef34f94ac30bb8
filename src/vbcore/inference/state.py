"""A state is an array or number, or a tuple, list, dict or dataclass of states."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any


def map_state(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply ``function`` to the matching leaves of states that have one structure."""
    if isinstance(first, dict):
        return {key: map_state(function, first[key], *(o[key] for o in others)) for key in first}
    if isinstance(first, tuple | list):
        parts = (map_state(function, *group) for group in zip(first, *others, strict=True))
        return getattr(first, "_make", type(first))(parts)
    if hasattr(first, "__dataclass_fields__"):
        return replace(first, **map_state(function, *map(_fields, (first, *others))))
    return None if first is None else function(first, *others)


def matching_leaves(first: Any, *others: Any) -> Iterator[tuple[Any, ...]]:
    """The arrays and numbers of states that have one structure, side by side and in order."""
    if isinstance(first, dict):
        for key in first:
            yield from matching_leaves(first[key], *(other[key] for other in others))
    elif isinstance(first, tuple | list):
        for group in zip(first, *others, strict=True):
            yield from matching_leaves(*group)
    elif hasattr(first, "__dataclass_fields__"):
        yield from matching_leaves(*map(_fields, (first, *others)))
    elif first is not None:
        yield first, *others


def leaves(state: Any) -> Iterator[Any]:
    """The arrays and numbers of a state, in order."""
    return (leaf for (leaf,) in matching_leaves(state))


def _fields(state: Any) -> dict[str, Any]:
    return {field.name: getattr(state, field.name) for field in fields(state) if field.init}
