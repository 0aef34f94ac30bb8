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


def leaves(state: Any) -> Iterator[Any]:
    """The arrays and numbers of a state, in order."""
    if isinstance(state, dict | tuple | list):
        for part in state.values() if isinstance(state, dict) else state:
            yield from leaves(part)
    elif hasattr(state, "__dataclass_fields__"):
        yield from leaves(_fields(state))
    elif state is not None:
        yield state


def _fields(state: Any) -> dict[str, Any]:
    return {field.name: getattr(state, field.name) for field in fields(state) if field.init}
