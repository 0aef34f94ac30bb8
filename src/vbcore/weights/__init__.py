"""Mixtures of fixed components: maximise the weights, or integrate them out."""

from vbcore.weights.curves import log_bound, log_integrand
from vbcore.weights.fit import WeightsFit, fit_weights
from vbcore.weights.integrate import integrate_weights
from vbcore.weights.posterior import DirichletPosterior

__all__ = [
    "DirichletPosterior",
    "WeightsFit",
    "fit_weights",
    "integrate_weights",
    "log_bound",
    "log_integrand",
]
