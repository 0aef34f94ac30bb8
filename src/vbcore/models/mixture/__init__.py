"""Finite mixtures of any exponential families, by EM or variational Bayes."""

from vbcore.models.mixture.base import CollapseWarning
from vbcore.models.mixture.density import Decomposition
from vbcore.models.mixture.gaussian import GaussianMixture
from vbcore.models.mixture.general import Mixture

__all__ = ["CollapseWarning", "Decomposition", "GaussianMixture", "Mixture"]
