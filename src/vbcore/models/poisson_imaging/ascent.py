"""The EM iterations: plain, shifted, and plain with momentum."""

import numpy as np

from vbcore import _kernels
from vbcore.models.poisson_imaging.problem import Point, Problem

#: The order of Brakhage's nu-method. Lower is a little quicker, and overshoots on point sources.
_NU = 1.5
#: A step with momentum keeps at least this share of each pixel, since EM cannot leave 0.
_FLOOR = 0.5
#: Momentum piles up rounding errors, so single precision serves for only this many passes.
_ROUGH_PASSES = 50


class Ascent:
    """Climbs a problem's likelihood from a flat image, one pass at a time.

    Twins are problems with slightly different counts that take the very same kind of steps.
    With momentum, the first passes may be in single precision.
    """

    def __init__(self, method: str, problem: Problem, *twins: Problem) -> None:
        self._exact = problem, *twins
        self._has_momentum = method == "auto"
        self._shift = problem.shift if method == "fast_em" else np.empty(0)
        self._age, self._n_passes = 1, 0
        #: Where the problem and its twins stand.
        self.points = [(p.rough() if self._has_momentum else p).start() for p in self._exact]
        self._previous = [point.image for point in self.points]
        self._value = self.points[0].log_likelihood

    def advance(self) -> float:
        """Make a pass, and give the log likelihood. A step that overshoots is taken back."""
        self._n_passes += 1
        if self._n_passes == 1:
            return self._value
        if self._n_passes > _ROUGH_PASSES:
            self._sharpen()
        trial = self._step(0)
        is_rough = trial.problem is not self._exact[0]
        if trial.log_likelihood > self.points[0].log_likelihood or not (self._age > 1 or is_rough):
            moved = [trial, *map(self._step, range(1, len(self.points)))]
            self._previous, self.points = [point.image for point in self.points], moved
            self._age += self._has_momentum
        elif self._age > 1:
            self._age = 1
        else:
            self._sharpen()
        if self._has_momentum:  # The change of precision is no fall.
            self._value = max(self._value, self.points[0].log_likelihood)
            return self._value
        return trial.log_likelihood

    def _sharpen(self) -> None:
        if self.points[0].problem is not self._exact[0]:
            pairs = zip(self._exact, self.points, strict=True)
            self.points = [problem.at(point.image) for problem, point in pairs]
            self._previous = [image.astype(np.float64) for image in self._previous]

    def _step(self, index: int) -> Point:
        point = self.points[index]
        problem, image = point.problem, np.empty_like(point.image)
        _kernels.photons.update(
            point.image,
            self._previous[index],
            point.back,
            problem.sensitivity,
            self._shift.astype(image.dtype, copy=False),
            *_schedule(self._age),
            image,
        )
        return problem.at(image)


def _schedule(k: int) -> tuple[float, float, float]:
    """Length, momentum and floor of step k, such that k steps do the work of about k**2 / 3.

    The first is a plain EM step. The rest suit any map whose rates lie in [0, 1], as EM's do.
    """
    if k == 1:
        return 1.0, 0.0, 0.0
    odd = 2 * k + 2 * _NU - 1
    common = odd / ((k + 2 * _NU - 1) * (odd + 2 * _NU))
    return 4 * common * (k + _NU - 1), common * (k - 1) * (2 * k - 3) / (odd - 2), _FLOOR
