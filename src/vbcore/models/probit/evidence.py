"""The probit likelihood integrated over a normal prior."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from vbcore.inference.driver import Step, climb
from vbcore.inference.evidence import Evidence
from vbcore.inference.gaussian import Gaussian, laplace_at
from vbcore.inference.importance import importance_sample
from vbcore.inference.newton import Quadratic
from vbcore.models.probit.design import Design
from vbcore.models.probit.fitting import fit_newton

Array = NDArray[np.float64]

_HALVINGS = 30


def integrate(design: Design, method: str, sampling: dict[str, Any], **limits: Any) -> Evidence:
    mode = fit_newton(design, **limits)
    mode = replace(mode, objective=mode.objective + design.log_prior_peak)
    if method == "reverse_em":
        # The bound is Gaussian too, and touches at the mode, but bends as if nothing were hidden.
        hidden = laplace_at(mode, design.gram + np.diag(design.precision))
        return replace(hidden, kind="lower_bound", method=method)
    if method == "laplace":
        return laplace_at(mode, mode.extra.curvature)
    direct = _direct(design, mode.state, mode.extra.curvature, **limits)
    if method == "direct":
        return direct
    return importance_sample(design.log_joints, direct.posterior, **sampling)


class _Trial(NamedTuple):
    """A Gaussian, and the bound that it gives."""

    mean: Array
    precision: Array
    covariance: Array
    bound: float
    expected: Quadratic


def _evaluate(design: Design, mean: Array, precision: Array) -> _Trial:
    root = linalg.lapack.dtrtri(np.linalg.cholesky(precision), lower=True)[0]
    expected = design.expand(mean, design.table.squared_norms(design.widened(root)))
    covariance = root.T @ root
    spread = design.precision @ covariance.diagonal() - len(mean) - np.log(design.precision).sum()
    bound = expected.value - spread / 2 + np.log(root.diagonal()).sum()
    return _Trial(mean, precision, covariance, float(bound), expected)


def _direct(design: Design, mean: Array, precision: Array, **limits: Any) -> Evidence:
    """The best Gaussian, by natural-gradient steps that halve until the bound rises."""

    def step(here: _Trial) -> Step:
        gradient, bend = here.expected.gradient, here.expected.curvature - here.precision
        # What a whole step promises: once that is lost in rounding, no trial can show a gain.
        mismatch = here.covariance @ bend
        promised = gradient @ here.covariance @ gradient / 2 + (mismatch * mismatch.T).sum() / 4
        if promised <= max(limits["tol"], 1e-12 * abs(here.bound)):
            return Step(here.bound, here, 0.0)
        best = here
        for length in 0.5 ** np.arange(_HALVINGS):
            precision = here.precision + length * bend
            mean = here.mean + length * np.linalg.solve(precision, gradient)
            trial = _evaluate(design, mean, precision)
            if trial.bound <= best.bound and best is not here:
                break
            best = trial if trial.bound > best.bound else best
            # A step that overshoots may gain very little, and a shorter one much more.
            if best.bound - here.bound > length * promised / 2:
                break
        return Step(here.bound, best)

    start = _evaluate(design, mean, precision)
    run = climb(step, start, accelerate=False, label="direct", **limits)
    return Evidence(
        run.objective,
        "lower_bound",
        "direct",
        posterior=Gaussian.from_precision(run.state.mean, run.state.precision),
        n_iter=run.n_iter,
        converged=run.converged,
    )
