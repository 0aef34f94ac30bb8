"""When to stop: at the image that would best predict a second exposure.

The rule is generalised cross-validation. A twin run on slightly disturbed counts shows what share
of the noise has leaked into the fitted means, and the risk is the squared residual divided by
(1 - leak)**2. It needs no noise level, so it holds for counts in any unit.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from vbcore import _kernels
from vbcore.inference.driver import Run
from vbcore.models.poisson_imaging.ascent import Ascent
from vbcore.models.poisson_imaging.maximise import curvature, ending_at, finish, follow, is_small
from vbcore.models.poisson_imaging.problem import Problem

#: The size of the disturbance, relative to a typical count. Single precision must resolve it.
_NUDGE = 3e-4
#: Means that match the counts to this relative error leave nothing for a picture to gain.
_MATCHED = 1e-4
#: Past this leak the residual is too small a sample to tell noise from fine detail, so Mallows'
#: estimate, which takes the noise to be Poisson's, caps the risk.
_SHARP = 0.6
#: A fit of so few pixels goes on to the maximum if that has at most this relative standard error.
_FEW_PIXELS, _PRECISE = 128, 0.15
#: With few bright bins the risk drifts down by chance while the image fills with noise. So above
#: `_QUIET`, each factor e in the image's relative variance costs as much as this many bins' risk.
_NOISE_COST, _QUIET = 6.0, 3e-4


def stop_early(problem: Problem, method: str, **options: Any) -> tuple[Run, bool]:
    """The run up to the least risk, and whether that came before the maximum."""
    # In small units every gain is small, and must not pass for convergence.
    unit = min(problem.total / problem.n_observed, 1.0)
    options["tol"] *= unit
    rule = _Rule(problem, method)
    run = follow(rule.ascent, rule.is_done, noise=1e-12 * unit, **options)
    if run.converged and not rule.has_fired:
        return (finish(problem, run, **options) if method == "auto" else run), False
    return ending_at(rule.best, problem, run), rule.has_fired


class _Rule:
    def __init__(self, problem: Problem, method: str) -> None:
        counts = np.maximum(problem.counts, 0)
        squares = float(counts @ counts)
        self._matched = _MATCHED**2 * squares
        # Bright bins rule the residual, so in effect there are total**2 / squares of them.
        self._caution = _NOISE_COST * squares / problem.total / problem.total if squares else 0.0
        # Random signs with Poisson's spread. The seed is fixed, so that fits repeat.
        nudged = np.sqrt(counts * (_NUDGE**2 * problem.total / problem.n_observed))
        np.minimum(nudged, counts / 2, out=nudged)
        nudged *= np.random.default_rng(0).integers(0, 2, len(counts), dtype=np.int8) * 2 - 1
        nudged += problem.counts
        self._problem = problem
        # Where the maximum is wanted after all, EM runs on, and momentum hands over to Newton.
        self._hands_over = method == "auto"
        self.ascent = Ascent(method, problem, problem.with_counts(nudged))
        self.best = self.ascent.points[0]
        self.has_fired = False
        self._noisiness = 1.0
        self._least = self._milestone = math.inf
        self._pass = self._best_pass = self._milestone_pass = 0

    def is_done(self) -> bool:
        """Weigh the latest pass."""
        self._pass += 1
        point, twin = self.ascent.points
        misfit, response, size = _kernels.photons.misfit(
            point.problem.counts, point.mean, twin.problem.counts, twin.mean
        )
        leak = response / size if size else 0.0
        kept = max(1 - leak, 1e-9)
        risk = misfit / kept**2
        if leak > _SHARP:
            risk = min(risk, misfit + 2 * leak * self._problem.total)
        elif self._caution > 1e-3 and size and (power := float(point.image @ point.image)):
            change = twin.image - point.image
            variance = float(change @ change) / size * misfit / kept
            self._noisiness = (1 + variance / (_QUIET * power)) ** self._caution
        risk *= self._noisiness
        if risk <= self._least:
            self.best, self._least, self._best_pass = point, risk, self._pass
        if risk < 0.999 * self._milestone:
            self._milestone, self._milestone_pass = risk, self._pass
        # A rise of 4 / n is that of two idle parameters: anything less may be chance.
        has_risen = risk > self._least * (1 + 4 / self._problem.n_observed)
        has_risen = has_risen and self._pass >= 1.25 * self._best_pass + 3
        has_levelled = self._pass >= 2 * self._milestone_pass + 20
        is_matched = misfit <= self._matched
        if not (has_risen or has_levelled or is_matched):
            return False
        if is_small(self._problem) and (is_matched or self._maximum_is_precise):
            return self._hands_over
        self.has_fired = True
        return True

    @cached_property
    def _maximum_is_precise(self) -> bool:
        """With few pixels the risk is a noisy guide, but the maximum's own error is at hand."""
        problem, image, mean = self._problem, self.best.image, self.best.mean
        if problem.n_pixels > _FEW_PIXELS:
            return False
        seen = problem.sensitivity > 0
        information = curvature(problem.matrix()[:, seen], mean * problem.observed, mean)
        precisions = np.linalg.eigvalsh(information)
        return precisions[0] > 0 and (1 / precisions).sum() < _PRECISE**2 * (image @ image)
