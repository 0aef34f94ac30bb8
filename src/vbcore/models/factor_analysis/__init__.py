"""Factor analysis by maximum likelihood, and its evidence."""

from vbcore.models.factor_analysis.estimator import ChiSquareTest, FactorAnalysis
from vbcore.models.factor_analysis.variational import FactorPosterior

__all__ = ["ChiSquareTest", "FactorAnalysis", "FactorPosterior"]
