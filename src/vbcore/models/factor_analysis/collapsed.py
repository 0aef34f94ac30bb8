"""The evidence with the factors and their rotation integrated out exactly.

What is left is the noise and a lower-triangular loading matrix with a positive diagonal. A point
holds the loadings on and below the diagonal, those on it logged, and then the log noise.
"""

import math
from typing import Any

import numpy as np
from scipy import linalg, special

from vbcore.inference.evidence import Evidence
from vbcore.inference.gaussian import laplace, monte_carlo_bound
from vbcore.inference.importance import importance_sample
from vbcore.models.factor_analysis import complete
from vbcore.models.factor_analysis.complete import Factors
from vbcore.models.factor_analysis.peaks import higher_peak
from vbcore.models.factor_analysis.sample import Array, Sample, Scatter
from vbcore.models.factor_analysis.variational import FactorPrior, reverse_em, shared_constant

#: The most parameters, about n_features * (n_components + 1), that these methods take.
MAX_PARAMETERS = 1000
_BATCH_SIZE = 30_000


class Joint:
    """The log joint density, with the columns ordered so that the diagonal is well determined."""

    def __init__(self, scatter: Scatter, n: int, prior: FactorPrior, near: Factors) -> None:
        (p, k), noise = near.loadings.shape, near.noise
        _, upper, order = linalg.qr(
            near.loadings.T / np.sqrt(noise), mode="economic", pivoting=True
        )
        self._covariance = scatter.times(np.eye(p))[np.ix_(order, order)]
        self._n, self._prior, self._k = n, prior, k
        self._rows, self._columns = np.tril_indices(p, 0, k)
        self._diagonal = np.flatnonzero(self._rows == self._columns)
        self._freedom = np.arange(k, 0, -1)
        spheres = math.log(2) + self._freedom / 2 * math.log(math.pi)
        self._constant = (
            shared_constant(prior, n, p)
            + p * k / 2 * math.log(prior.loading_precision / (2 * math.pi))
            + (spheres - special.gammaln(self._freedom / 2)).sum()
        )
        loadings = upper.T * np.copysign(1, upper.diagonal()) * np.sqrt(noise[order, None])
        self.start = np.concatenate([loadings[self._rows, self._columns], np.log(noise[order])])
        self.start[self._diagonal] = np.log(np.maximum(self.start[self._diagonal], n**-0.5))

    def values(self, points: Array) -> Array:
        return np.concatenate([self._batch(part, False)[0] for part in self._parts(points)])

    def with_gradients(self, points: Array) -> tuple[Array, Array]:
        values, gradients = zip(*(self._batch(x, True) for x in self._parts(points)), strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def at(self, point: Array) -> tuple[float, Array]:
        values, gradients = self._batch(point[None], True)
        return float(values[0]), gradients[0]

    def _parts(self, points: Array) -> list[Array]:
        return np.array_split(points, 1 + points.size // _BATCH_SIZE)

    def _batch(self, points: Array, with_gradient: bool) -> tuple[Array, Any]:
        n, k, p, prior = self._n, self._k, len(self._covariance), self._prior
        logs, log_noise, index = points[:, self._diagonal], points[:, -p:], np.arange(k)
        components = np.zeros((len(points), k, p))
        components[:, self._columns, self._rows] = points[:, :-p]
        components[:, index, index] = np.exp(logs)
        precision = np.exp(-log_noise)
        weighted = components * precision[:, None]
        inner = np.eye(k) + weighted @ components.mT
        sign, log_inner = np.linalg.slogdet(inner)
        # Far out in the tails, where the density is 0, the matrix may overflow or lose its rank.
        is_lost = ~((sign > 0) & (log_inner < np.inf))
        inner[is_lost] = np.eye(k)
        weights = np.linalg.inv(inner) @ weighted
        cross = (weights.reshape(-1, p) @ self._covariance).reshape(weights.shape)
        residual = self._covariance.diagonal() - np.einsum("bkp,bkp->bp", components, cross)
        sizes = np.einsum("bkp,bkp->bp", components, components)
        scales = (n * residual + prior.loading_precision * sizes) / 2 + prior.noise_scale
        shape = prior.noise_shape + (n + k) / 2
        values = self._constant - n / 2 * log_inner + logs @ self._freedom
        values -= (shape * log_noise + scales * precision).sum(axis=1)
        values[is_lost] = -np.inf
        if not with_gradient:
            return values, None
        unexplained = cross - (cross @ weights.mT) @ components
        slope = (
            n * (unexplained * precision[:, None] - weights) - prior.loading_precision * weighted
        )
        by_loading = slope[:, self._columns, self._rows]
        by_loading[:, self._diagonal] = by_loading[:, self._diagonal] * np.exp(logs) + self._freedom
        explained = np.einsum("bkp,bkp->bp", components, weights - unexplained * precision[:, None])
        return values, np.hstack([by_loading, scales * precision - shape + n / 2 * explained])


def evidence(
    sample: Sample,
    k: int,
    prior: FactorPrior,
    method: str,
    n_draws: int,
    random_state: Any,
    **limits: Any,
) -> Evidence:
    """By any method, in standard units. Each starts near the maximum of the likelihood."""
    scatter, n = sample.scatter, sample.n
    size = len(sample.scale) * (k + 1) - k * (k - 1) // 2
    if method != "reverse_em" and size > MAX_PARAMETERS:
        raise ValueError(
            f"The evidence by {method!r} is limited to {MAX_PARAMETERS:,} parameters, but this "
            f"model has {size:,}. Use method='reverse_em', or compare fits by bic."
        )
    peak = complete.first_factors(scatter, complete.first_noise(scatter, k), k)
    peak = complete.profile(scatter, n, peak, tol=0.1, max_iter=50).state
    starts = [
        complete.first_factors(scatter, found.noise + 2 * prior.noise_scale / n, k)
        for found in (peak, higher_peak(scatter, n, peak, None, 0))
        if found is not None
    ]
    # The higher peak need not be the one with more mass, so both are weighed.
    if method == "reverse_em":
        return max((reverse_em(scatter, n, start, prior, **limits) for start in starts), key=_value)
    joints = [Joint(scatter, n, prior, start) for start in starts]
    modes = [laplace(joint.at, joint.start, **limits) for joint in joints]
    near = max(modes, key=_value)
    joint = joints[modes.index(near)]
    if method == "laplace":
        return near
    draws: dict[str, Any] = {
        "n_draws": n_draws,
        "random_state": np.random.default_rng(random_state),
    }
    # Sampling wants only the direct bound's Gaussian, which fits better than Laplace's.
    options = limits | draws | ({} if method == "direct" else {"n_draws": 100})
    direct = monte_carlo_bound(joint.with_gradients, joint.values, near.posterior, **options)
    if method == "direct":
        return direct
    return importance_sample(joint.values, direct.posterior, **draws)


def _value(found: Evidence) -> float:
    return found.log_evidence
