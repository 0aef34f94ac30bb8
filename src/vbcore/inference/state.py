"""A state is an array or number, or a tuple, list or dict of states."""

from collections.abc import Callable, Iterator
from typing import Any


def map_state(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply ``function`` to the matching leaves of states that have one structure."""
    if isinstance(first, dict):
        return {key: map_state(function, first[key], *(o[key] for o in others)) for key in first}
    if isinstance(first, tuple | list):
        parts = (map_state(function, *group) for group in zip(first, *others, strict=True))
        return getattr(first, "_make", type(first))(parts)
    return None if first is None else function(first, *others)


def leaves(state: Any) -> Iterator[Any]:
    """The arrays and numbers of a state, in order."""
    if isinstance(state, dict | tuple | list):
        for part in state.values() if isinstance(state, dict) else state:
            yield from leaves(part)
    elif state is not None:
        yield state
