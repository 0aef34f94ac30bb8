"""Deconvolution and tomography from photon counts."""

from vbcore.models.poisson_imaging.estimator import PoissonImaging
from vbcore.models.poisson_imaging.evidence import PixelPosterior

__all__ = ["PixelPosterior", "PoissonImaging"]
