"""Finite mixtures of any exponential families, by EM or variational Bayes."""

from vbcore.models.mixture.base import CollapseWarning, Decomposition
from vbcore.models.mixture.gaussian import GaussianMixture
from vbcore.models.mixture.general import Mixture

__all__ = ["CollapseWarning", "Decomposition", "GaussianMixture", "Mixture"]
