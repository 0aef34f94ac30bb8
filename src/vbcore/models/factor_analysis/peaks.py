"""Looks for a higher peak of the likelihood than the one that a fit has found."""

import math
from typing import Any

import numpy as np

from vbcore.models.factor_analysis import complete
from vbcore.models.factor_analysis.complete import Factors
from vbcore.models.factor_analysis.sample import Scatter

#: A factor that was left out is a rival if it has this share of the weakest one's strength.
_RIVAL = 0.1
#: The most further starts, and how many returns to the highest peak end the search sooner.
#: With many columns, each start is dear.
_EFFORT, _DEAR_EFFORT = (8, 3), (3, 1)
#: Peaks are ranked to within this many nats, or after this many passes.
_ROUGH_TOL, _ROUGH_PASSES = 0.2, 60


def higher_peak(
    scatter: Scatter, n: int, found: Factors, n_starts: int | None, random_state: Any
) -> Factors | None:
    """A start that already beats ``found``, if any is met. None starts means as many as suit."""
    p, k = found.loadings.shape
    returns_left = math.inf
    if n_starts is None:
        n_starts, returns_left = _EFFORT if p < complete.MANY_COLUMNS else _DEAR_EFFORT
        n_starts *= k < p and _is_contested(scatter, n, found)
    if not n_starts:
        return None
    rng, best = np.random.default_rng(random_state), None
    height = complete.log_likelihood(scatter, n, found)
    for _ in range(n_starts):
        start = complete.first_factors(scatter, 0.02 + 0.98 * rng.random((p,)), k)
        run = complete.maximise(scatter, n, start, "auto", tol=_ROUGH_TOL, max_iter=_ROUGH_PASSES)
        returns_left -= abs(run.objective - height) < 2 * _ROUGH_TOL
        if run.objective > height + _ROUGH_TOL / 10:
            height, best = run.objective, run.state
        if not returns_left:
            break
    return None if best is None else complete.first_factors(scatter, best.noise, k)


def _is_contested(scatter: Scatter, n: int, found: Factors) -> bool:
    """Whether a factor is spent on one column, or one nearly as strong was left out."""
    p, k = found.loadings.shape
    weakest, left_out = scatter.leading(found.noise**-0.5, k + 1)[0][-2:]
    # Noise alone gives eigenvalues up to about this, and peaks that differ by a nat or so.
    is_worthwhile = p < complete.MANY_COLUMNS or left_out > 1.2 * (1 + math.sqrt(p / n)) ** 2
    is_rival = left_out - 1 > _RIVAL * (weakest - 1)
    return bool(is_worthwhile and (is_rival or complete.heywood_cases(scatter, found).any()))
