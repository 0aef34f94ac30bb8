"""Counts the passes of a run, keeps its history and draws its progress bar."""

from typing import Any, Self

from vbcore._validation import check_integer


class Progress:
    def __init__(self, max_iter: int, verbose: bool, label: str) -> None:
        self.max_iter = check_integer(max_iter, "max_iter")
        self.history: list[float] = []
        self._bar: Any = None
        if verbose:
            from tqdm import tqdm

            self._bar = tqdm(desc=label, unit=" passes", leave=False)

    @property
    def passes_left(self) -> int:
        return self.max_iter - len(self.history)

    def record(self, value: float) -> None:
        """Count one pass."""
        self.history.append(value)
        if self._bar is not None:
            self._bar.set_postfix_str(f"{value:.8g}", refresh=False)
            self._bar.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
