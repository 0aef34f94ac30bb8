"""Exponential families and their conjugate priors."""

from vbcore.families.base import Family
from vbcore.families.conjugate import Beta, Conjugate, Dirichlet, Gamma, SimpleConjugate
from vbcore.families.dirichlet import DirichletFit, fit_dirichlet, fit_dirichlet_multinomial
from vbcore.families.gaussian import Gaussian, Normal
from vbcore.families.linear import ColumnFamily, LinearFamily
from vbcore.families.normal_priors import NormalGamma, NormalWishart
from vbcore.families.scalar import Bernoulli, Binomial, Exponential, Poisson
from vbcore.families.terms import Moments, Statistics
from vbcore.families.vector import Categorical, Multinomial

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "ColumnFamily",
    "Conjugate",
    "Dirichlet",
    "DirichletFit",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "LinearFamily",
    "Moments",
    "Multinomial",
    "Normal",
    "NormalGamma",
    "NormalWishart",
    "Poisson",
    "SimpleConjugate",
    "Statistics",
    "fit_dirichlet",
    "fit_dirichlet_multinomial",
]
