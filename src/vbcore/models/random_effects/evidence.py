"""The random-effects likelihood, integrated over everything.

The coefficients, the group effects and the residual variance integrate exactly, leaving Gamma.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vbcore._validation import check_number
from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.evidence import Evidence, Kind
from vbcore.inference.gaussian import Gaussian, fit_gaussian, laplace, monte_carlo_bound
from vbcore.inference.importance import importance_sample
from vbcore.inference.quadrature import gauss_hermite, integrate_line
from vbcore.models._wishart import InverseWishart, read_matrix
from vbcore.models.random_effects.grouped import Criterion, Grouped, inverse

Array = NDArray[np.float64]

#: By the number of effects, the Gauss-Hermite nodes an axis: to fit the bound, and to evaluate it.
_NODES = {1: (32, 96), 2: (5, 15)}
#: Of reversed EM, where it only finds a start for another method.
_STARTING_PASSES = 100
_KINDS: dict[str, Kind] = {"laplace": "approximation", "sampling": "estimate", "exact": "exact"}


class Settings(NamedTuple):
    """The prior as the user gave it, in the data's units."""

    scale: Any
    df: Any
    noise_shape: Any
    noise_scale: Any
    coef_precision: Any


def integrate(
    grouped: Grouped,
    start: Array,
    settings: Settings,
    method: str,
    sampling: dict[str, Any],
    n_jobs: int | None,
    **limits: Any,
) -> Evidence:
    p = grouped.n_effects
    criterion, constant = _conditional(grouped, settings)
    if np.ndim(settings.scale) == 0 and settings.scale == 0:
        # Every method gives the same number. It keeps its kind, so that it can be ranked.
        value = float(criterion.at(0 * start).value + constant)
        is_drawn = method == "direct" and p not in _NODES
        kind = _KINDS.get(method, "estimate" if is_drawn else "lower_bound")
        return Evidence(value, kind, method, 0.0 if kind == "estimate" else None, n_iter=1)
    if method == "exact" and p > 1:
        raise ValueError(f"method='exact' needs one random effect a group, but Z has {p} columns.")

    z_root: Any = np.linalg.inv(grouped.z_basis)
    default = InverseWishart(p + 1, np.diag(0.25 / np.square(z_root).sum(axis=0)))
    prior = InverseWishart.prior(settings.df, settings.scale, default).mapped(z_root)
    passes = limits["max_iter"] if method == "reverse_em" else _STARTING_PASSES
    run = _reverse_em(criterion, prior, grouped.n_groups, start, tol=limits["tol"], max_iter=passes)
    if method == "reverse_em":
        df = prior.df + grouped.n_groups
        posterior = InverseWishart(df, df * np.eye(p)).mapped(grouped.z_basis @ run.state)
        value, converged = float(run.objective + constant), run.converged
        return Evidence(value, "lower_bound", method, None, posterior, None, run.n_iter, converged)

    joint = _Joint(criterion, prior, run.state, n_jobs)
    found = laplace(joint.at, np.zeros(p * (p + 1) // 2), **limits)
    if method == "sampling":
        found = importance_sample(joint.values, found.posterior, **sampling)
    elif method == "exact":
        centre, sd = found.posterior.mean[0], abs(found.posterior.factor[0, 0])
        value, finished = integrate_line(
            lambda x: joint.values(x[:, None]), centre, min(sd / 2, 0.1)
        )
        found = Evidence(value, "exact", method, n_iter=found.n_iter, converged=finished)
    elif method == "direct":
        found = _direct(joint, found.posterior, sampling, **limits)
        if found.kind == "lower_bound":  # Where the prior dominates, an inverse Wishart fits best.
            found = replace(found, log_evidence=max(found.log_evidence, run.objective))
    return replace(found, log_evidence=float(found.log_evidence + constant), posterior=None)


def _conditional(grouped: Grouped, settings: Settings) -> tuple[Criterion, float]:
    """The log evidence for a given Gamma, as a criterion and the constant to add to it."""
    n, d, raw = grouped.n_rows, grouped.n_fixed, grouped.raw_basis
    unit = raw[-1, -1]
    within, plain = grouped.residual_variances()
    variance = (plain if within is None else within) / unit**2
    shape = check_number(settings.noise_shape, "prior_noise_shape", low=1e-100)
    scale = variance if settings.noise_scale is None else settings.noise_scale
    scale = check_number(scale, "prior_noise_scale", low=1e-150)
    if settings.coef_precision is None:
        # The uncentred response, in the orthonormal basis of which total_root holds coordinates.
        centred = grouped.total_root @ inverse(grouped.basis)
        response = centred[:, -1] + grouped.centre[-1] * centred[:, 0]
        fitted = (grouped.total_root - response[:, None] * raw[-1])[:-1]
        root = fitted * math.sqrt(variance / (response @ response))
    else:
        precision = read_matrix(settings.coef_precision, d, "prior_coef_precision")
        root = np.linalg.cholesky(precision).T @ raw[:-1]
    ridge = root.T @ root
    ridge[-1, -1] += 2 * scale * unit**2
    power = shape + n / 2
    constant = np.log(root.diagonal()).sum() - n / 2 * math.log(2 * math.pi)
    constant += power * math.log(2 * unit**2) + math.lgamma(power)
    constant += shape * math.log(scale) - math.lgamma(shape)
    criterion = grouped.criterion(1, 2 * power, ridge)
    return criterion, constant + criterion.offset


def _reverse_em(
    criterion: Criterion, prior: InverseWishart, n_groups: int, start: Array, **limits: Any
) -> Run:
    """Hide the group effects. The state is the Cholesky factor of Gamma's harmonic mean."""
    df = prior.df + n_groups
    spread, prior_root = prior.spread_terms(n_groups, df)[0], np.linalg.cholesky(prior.scale)

    def step(factor: Array) -> Step:
        point, whitened = criterion.at(factor), inverse(factor.T).T @ prior_root
        penalty = prior.df * np.log(factor.diagonal()).sum() + np.square(whitened).sum() / 2
        # The next scale, in units of this Gamma.
        scale = whitened @ whitened.T + 2 * factor.T @ point.gradient @ factor
        scale += n_groups * np.eye(len(factor))
        return Step(point.value + spread - penalty, factor @ np.linalg.cholesky(scale / df))

    return climb(step, start, label="reverse EM", **limits)


class _Joint:
    """The log joint of a lower triangle L, its diagonal logged, where Gamma = B L L' B'."""

    def __init__(
        self, criterion: Criterion, prior: InverseWishart, base: Array, n_jobs: int | None
    ) -> None:
        self._criterion, self._base, self._n_jobs = criterion, base, n_jobs
        self.p = len(base)
        self._prior_root = inverse(base.T).T @ np.linalg.cholesky(prior.scale)
        self._constant = prior.log_constant + self.p * math.log(2)
        self._constant -= prior.df * np.log(base.diagonal()).sum()
        self._powers = -prior.df - np.arange(self.p)
        self._rows, self._columns = np.tril_indices(self.p)
        self._is_diagonal = self._rows == self._columns

    def __call__(self, x: Array, slopes: bool = True) -> tuple[Array, Array]:
        """Values and gradients at the rows of ``x``."""
        entries, logs = x.copy(), x[:, self._is_diagonal]
        entries[:, self._is_diagonal] = np.exp(logs)
        L = np.zeros((len(x), self.p, self.p))
        L[:, self._rows, self._columns] = entries
        factors, inverses = self._base @ L, _lower_inverses(L)
        values, by_gamma = self._criterion.batch(factors, self._n_jobs, slopes)
        whitened = inverses @ self._prior_root
        values += self._constant + logs @ self._powers - np.square(whitened).sum(axis=(1, 2)) / 2
        if not slopes:
            return values, x
        by_entry = 2 * self._base.T @ by_gamma @ factors + inverses.mT @ whitened @ whitened.mT
        gradients = by_entry[:, self._rows, self._columns]
        gradients[:, self._is_diagonal] *= entries[:, self._is_diagonal]
        gradients[:, self._is_diagonal] += self._powers
        return values, gradients

    def at(self, x: Array) -> tuple[float, Array]:
        values, gradients = self(x[None])
        return values[0], gradients[0]

    def values(self, x: Array) -> Array:
        return self(x, slopes=False)[0]


def _lower_inverses(L: Array) -> Array:
    """By substitution, which unlike LAPACK does not raise on one extreme draw in a batch."""
    inverses = np.zeros_like(L)
    for j, unit in enumerate(np.eye(L.shape[1])):
        inverses[:, j] = (unit - (L[:, j, None] @ inverses)[:, 0]) / L[:, j, j, None]
    return inverses


def _direct(joint: _Joint, start: Gaussian, sampling: dict[str, Any], **limits: Any) -> Evidence:
    """The best Gaussian over the triangle: by quadrature or, past two effects, by Monte Carlo."""
    if joint.p not in _NODES:
        return monte_carlo_bound(joint, joint.values, start, **sampling, **limits)
    coarse, (nodes, weights) = (gauss_hermite(count, len(start.mean)) for count in _NODES[joint.p])
    run = fit_gaussian(joint, start, *coarse, **limits)
    # Nodes this light change next to nothing, and lie far enough out to overflow.
    counts = weights > 1e-15
    value = weights[counts] @ joint.values(run.state.points(nodes[counts])) + run.state.entropy
    return Evidence(value, "lower_bound", "direct", n_iter=run.n_iter, converged=run.converged)
