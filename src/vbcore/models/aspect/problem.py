"""What a fit is asked to do, and what it finds.

Inside a fit, fixed topics come first, then seeded ones, then the rest, and tables are word-major.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vbcore.inference.driver import Run
from vbcore.models.aspect.counts import Array


@dataclass(frozen=True)
class Problem:
    matrix: Any
    word_totals: Array
    n_topics: int
    #: The priors, or where their search starts.
    alpha: Array
    eta: float
    learns_alpha: bool
    learns_eta: bool
    #: (V, F): topics that are given.
    fixed: Array
    #: (V, S): what seed words add to the prior of their topics.
    boosts: Array
    #: Bytes of working memory.
    budget: float
    tol: float
    n_jobs: int | None
    verbose: bool

    @property
    def n_tokens(self) -> float:
        return float(self.word_totals.sum())

    @property
    def free(self) -> slice:
        """The topics that are fitted."""
        return slice(self.fixed.shape[1], self.n_topics)

    @property
    def seeded(self) -> slice:
        return slice(self.free.start, self.free.start + self.boosts.shape[1])

    def with_prior(self, counts: Array, eta: float) -> Array:
        """Expected counts plus their prior."""
        result = counts + eta
        result[:, self.seeded] += self.boosts
        return result

    def topics(self, counts: Array, eta: float) -> Array:
        """The posterior mean of the topics. A topic with no tokens and no prior is uniform."""
        result = self.with_prior(counts, eta)
        totals = result.sum(axis=0)
        result[:, totals == 0] = 1
        result /= np.where(totals == 0, len(result), totals)
        result[:, : self.free.start] = self.fixed
        return result


@dataclass(frozen=True)
class Fit:
    #: (V, K): how many tokens of each word each topic is expected to have given.
    counts: Array
    topics: Array
    alpha: Array
    eta: float
    run: Run
    #: The final `lower_bound_` or `log_likelihood_`, if the method has one.
    total: float | None = None
