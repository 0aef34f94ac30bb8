"""A pass over the rows. Nothing else in the mixtures maps over blocks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vbcore import _kernels
from vbcore._blocks import BLOCK_NS, map_blocks, row_blocks, sum_blocks
from vbcore.families.terms import Array, FullTerm, Rows, Term, bind

_TILE_ROWS = 256


class Components(NamedTuple):
    """What the E-step needs: component k gives a row the score ``offsets[k] + sum of terms``."""

    offsets: Array
    terms: Sequence[Term]

    @classmethod
    def of(cls, log_weights: Array, terms: Sequence[Term]) -> "Components":
        for term in terms:
            if term.offsets.shape != log_weights.shape:
                raise ValueError(
                    f"There are {log_weights.size} weights, but {term.offsets.size} components."
                )
            log_weights = log_weights + term.offsets
        return cls(log_weights, terms)


def dense_ns(width: int, is_full: bool) -> float:
    """Roughly what one row of a dense term costs for one component."""
    return 2 + 0.1 * width * (2 + width / 2 * is_full)


def cut_blocks(components: Components, data: Sequence[Rows]) -> list[slice]:
    """Blocks of about a millisecond, but long enough to outweigh the making of their sums."""
    n_rows, n_components = data[0].values.shape[0], len(components.offsets)
    per_component, fewest_rows = 0.0, float(_TILE_ROWS)
    for term, (values, _) in zip(components.terms, data, strict=True):
        if isinstance(values, np.ndarray):
            per_component += dense_ns(term.width, isinstance(term, FullTerm))
        else:
            per_component += 2 + 0.4 * values.nnz / n_rows
            fewest_rows = max(fewest_rows, 8 * term.width * n_rows / max(values.nnz, 1))
    return row_blocks(n_rows, min(n_components * per_component, BLOCK_NS / fewest_rows))


def block_sums(
    components: Components, data: Sequence[Rows], weights: Array, block: slice
) -> tuple[Any, ...]:
    """The log density of a block, each component's share of its weight, and each term's sums."""
    bound = [term.bind(rows, block) for term, rows in zip(components.terms, data, strict=True)]
    kernels, sums = zip(*bound, strict=True)
    counts = np.zeros(len(components.offsets))
    log_density = _kernels.mixture.accumulate(kernels, components.offsets, weights[block], counts)
    return log_density, counts, *sums


def total_sums(
    components: Components,
    data: Sequence[Rows],
    weights: Array,
    blocks: Sequence[slice],
    n_jobs: int | None,
) -> tuple[Any, ...]:
    """`block_sums`, added over the blocks."""
    if len(blocks) == 1:
        return block_sums(components, data, weights, blocks[0])
    return sum_blocks(lambda block: block_sums(components, data, weights, block), blocks, n_jobs)


def evaluate(components: Components, data: Sequence[Rows], result: str, n_jobs: int | None) -> Any:
    """Each row's "log_density" or "labels", or its "log_joint" or "shares" for each component."""
    n_rows = data[0].values.shape[0]
    shape = (n_rows, len(components.offsets)) if result in ("log_joint", "shares") else n_rows
    out = np.empty(shape, dtype=np.longlong if result == "labels" else np.float64)

    def work(block: slice) -> None:
        terms = [bind(*pair, block) for pair in zip(components.terms, data, strict=True)]
        _kernels.mixture.evaluate(
            terms, components.offsets, len(out[block]), **{result: out[block]}
        )

    map_blocks(work, cut_blocks(components, data), n_jobs)
    return out


def map_rows(
    work: Callable[[list[Any]], Array], tables: Sequence[Any], n_components: int, n_jobs: int | None
) -> Array:
    """Join the results of NumPy code that takes a few rows of each table."""
    n_rows = tables[0].shape[0]
    cells = sum(table.size for table in tables) / n_rows
    blocks = row_blocks(n_rows, min(10 * (cells + n_components), BLOCK_NS / (4 * _TILE_ROWS)))
    return np.concatenate(map_blocks(lambda rows: work([t[rows] for t in tables]), blocks, n_jobs))
