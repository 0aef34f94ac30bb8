"""Fits a model at the size that -k gives, or at the best of the sizes that it allows."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from vbcore.cli.console import Console, aligned, counted

#: What ``-k auto`` tries. It goes on to the next stage while the best is one of the last two.
AUTO_STAGES = ((1, 2, 3, 4, 5, 6), (7, 8, 10, 12), (15, 20, 25, 30), (40, 50, 70, 100))
CRITERIA = {"held_out": "held-out log likelihood", "bic": "BIC", "bound": "lower bound"}


class Choice(NamedTuple):
    """The sizes that were compared. ``candidates`` are rows of the table of `vbcore.select`."""

    criterion: str
    best: int
    candidates: list[dict[str, Any]]

    def lines(self) -> list[str]:
        rows = [["k", CRITERIA[self.criterion], ""]]
        for row in self.candidates:
            marks = ["best"] * (row["n_components"] == self.best) + ["collapsed"] * row["collapsed"]
            marks += ["not converged"] * (not row["converged"])
            rows.append([row["n_components"], f"{row['value']:.2f}", ", ".join(marks)])
        return [*aligned(rows, left=[2]), ""]


def fit_best(
    model: Any,
    data: Any,
    sizes: Sequence[int] | None,
    console: Console,
    *,
    auto: range,
    cv: float = 3,
    **fit_arguments: Any,
) -> tuple[Any, Choice | None]:
    """The fitted model, and how its size was chosen. With no ``sizes``, it lies in ``auto``."""
    stages = [sizes] if sizes else [[k for k in stage if k in auto] for stage in AUTO_STAGES]
    stages = [stage for stage in stages if stage] or [[auto.start]]
    if sum(map(len, stages)) == 1:
        return model.set_params(n_components=stages[0][0]).fit(data, **fit_arguments), None

    from sklearn.exceptions import ConvergenceWarning

    from vbcore.selection import EdgeOfRangeWarning, select

    rows: dict[int, dict[str, Any]] = {}
    winner: list[int] = []
    for stage in stages:
        console.say(f"Trying k = {', '.join(map(str, stage))}.")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("ignore", EdgeOfRangeWarning)
            result = select(model, data, cv=cv, n_components=[*winner, *stage], **fit_arguments)
        rows |= {row["n_components"]: row for row in result.table}
        winner = [result.best_params["n_components"]]
        if winner[0] not in stage[-2:]:
            break
    # The table marks each candidate that fell short, so warn only if the winner is one.
    fell_short = not result.best.converged_
    for warning in caught:
        if fell_short or not issubclass(warning.category, ConvergenceWarning):
            console.warn(str(warning.message))
    choice = Choice(result.criterion, winner[0], list(rows.values()))
    criterion = CRITERIA[choice.criterion]
    console.say(f"Chose k = {choice.best} of {counted(len(rows), 'size')}, by {criterion}.")
    for end, size in (("largest", max(rows)), ("smallest", min(rows))):
        if choice.best == size > (1 if sizes else auto.start):
            console.warn(f"The best k, {size}, is the {end} tried. Give -k a wider range.")
    return result.best, choice
