"""Exponential families and their conjugate priors."""

from vbcore.families.dirichlet import DirichletFit, fit_dirichlet, fit_dirichlet_multinomial

__all__ = ["DirichletFit", "fit_dirichlet", "fit_dirichlet_multinomial"]
