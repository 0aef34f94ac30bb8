"""The public face of Poisson imaging."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vbcore._blocks import serial_blas
from vbcore._validation import check_choice
from vbcore.inference.driver import warn_unconverged
from vbcore.inference.evidence import Evidence
from vbcore.inference.importance import DEFAULT_DRAWS
from vbcore.models._estimator import EVIDENCE_ADVICE, EVIDENCE_METHODS, FastEMEstimator
from vbcore.models.poisson_imaging import evidence as integrals
from vbcore.models.poisson_imaging.edges import light_enters
from vbcore.models.poisson_imaging.maximise import maximise
from vbcore.models.poisson_imaging.operators import Array, Blur, Matrix, as_real
from vbcore.models.poisson_imaging.problem import (
    Problem,
    UnlitCountsError,
    checked_background,
    checked_counts,
    checked_psf,
)
from vbcore.models.poisson_imaging.stopping import stop_early


class PoissonImaging(FastEMEstimator):
    """Recover an image from photon counts: ``counts ~ Poisson(A @ intensity + background)``.

    The maximum of the likelihood amplifies noise, so by default the fit stops at the image that
    would best predict a second exposure.

    Parameters
    ----------
    psf : array_like, optional
        A point-spread function with as many dimensions as the counts, 1 to 3. It is centred as by
        ``scipy.signal.convolve(intensity, psf, "same")``, and is not normalised.
    operator : array_like, sparse matrix or LinearOperator of shape (n_bins, n_pixels), optional
        A itself, with no negative entry, in place of ``psf``.
    background : float or array_like
        The expected counts in each bin that come from no pixel.
    method : {"auto", "em", "fast_em"}
        "em" is Richardson-Lucy. "fast_em" is Fessler and Hero's shifted EM, which gains only where
        there is background. "auto" is EM with momentum, finished by Newton's method or L-BFGS-B.
    early_stopping : bool
        Stop by generalised cross-validation. If False, go on to the maximum.
    edges : {"auto", "dark", "open"}
        With a ``psf``: whether all is dark outside the frame, or the scene goes on and is fitted
        there too. "auto" tests the counts when stopping early. Otherwise it means "dark", unless
        some counts can only have come from outside.
    prior_rate : float or array_like, optional
        For `evidence`: the rate of each pixel's exponential prior. By default the prior expects
        as many counts as there are above the background.
    tol : float
        The maximum is reached when at most this many nats are left to gain.
    max_iter : int
        The most passes. A pass is one product with A and one with its transpose, done twice over
        when stopping early.
    n_jobs : int, optional
        Threads; by default every usable core. The result does not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    intensity_ : ndarray
        In the shape of the counts with a ``psf``, and of shape (n_pixels,) with an ``operator``.
    expected_counts_ : ndarray
        The fitted mean of every bin, masked or not.
    log_likelihood_ : float
        Of the bins that are not masked, with every constant.
    stopped_early_ : bool
        Whether the rule chose an image short of the maximum.
    edges_ : {"dark", "open"} or None
        As used. None with an ``operator``.
    n_iter_ : int
    converged_ : bool
        Whether the rule or ``tol``, and not ``max_iter``, ended the fit.
    history_ : ndarray
        The log likelihood after each pass, held level from the chosen image on.
    """

    _evidence_methods = (*EVIDENCE_METHODS, "reverse_fast_em")

    def __init__(
        self,
        psf: ArrayLike | None = None,
        *,
        operator: Any = None,
        background: ArrayLike = 0.0,
        method: str = "auto",
        early_stopping: bool = True,
        edges: str = "auto",
        prior_rate: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.psf = psf
        self.operator = operator
        self.background = background
        self.method = method
        self.early_stopping = early_stopping
        self.edges = edges
        self.prior_rate = prior_rate
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, counts: ArrayLike, y: None = None, *, mask: ArrayLike | None = None) -> Self:
        """Estimate the intensity.

        Parameters
        ----------
        counts : array_like
            Not negative, and possibly fractional. Bins that are NaN, or masked in a masked array,
            are left out. With an ``operator``, any shape that has ``n_bins`` entries.
        y : None
            Unused.
        mask : array_like of bool, optional
            True for each further bin to leave out.

        Returns
        -------
        self
        """
        options = self._fit_options()
        if not isinstance(self.early_stopping, bool | np.bool_):
            raise ValueError(f"early_stopping must be True or False, not {self.early_stopping!r}.")
        with serial_blas():
            problem, is_open = self._edged(checked_counts(counts, mask), bool(self.early_stopping))
            if self.early_stopping:
                run, self.stopped_early_ = stop_early(problem, self.method, **options)
            else:
                run, self.stopped_early_ = maximise(problem, self.method, **options), False
        self._record(run)
        self.edges_ = None if self.psf is None else "open" if is_open else "dark"
        self.intensity_ = problem.operator.frame(run.state.image)
        self.expected_counts_ = run.state.mean.reshape(problem.shape)
        if not run.converged:
            warn_unconverged("PoissonImaging", run.n_iter)
        return self

    def evidence(
        self,
        counts: ArrayLike,
        y: None = None,
        *,
        mask: ArrayLike | None = None,
        method: str = "direct",
        n_draws: int = DEFAULT_DRAWS,
        random_state: Any = None,
    ) -> Evidence:
        """The log marginal likelihood of the counts, with the image integrated out.

        Parameters
        ----------
        counts, y, mask
            As for `fit`, which need not have been called.
        method : {"direct", "reverse_em", "reverse_fast_em", "laplace", "sampling"}
            The first three are lower bounds. The reversed EMs take up to 16,384 pixels, "sampling"
            256, and the others 4,096.
        n_draws : int
            For "sampling".
        random_state : int or Generator, optional
            For "sampling".

        Returns
        -------
        Evidence
            Its ``posterior`` is a `PixelPosterior` for a bound, and otherwise a Gaussian in the
            logs ("laplace") or square roots ("sampling") of the flattened pixels.
        """
        limits = self._evidence_options(method)
        with serial_blas():
            problem = self._edged(checked_counts(counts, mask), tests_rim=False)[0]
            if problem.n_pixels > (limit := integrals.MAX_PIXELS[method]):
                raise ValueError(
                    f"The evidence by {method!r} is limited to {limit:,} pixels, but there are "
                    f"{problem.n_pixels:,}. Crop or bin the image."
                )
            rate = self._prior_rate(problem)
            if method == "direct":
                result = integrals.direct(problem, rate, self.n_jobs, **limits)
            elif method == "laplace":
                result = integrals.laplace(problem, rate, **limits)
            elif method == "sampling":
                result = integrals.sampling(problem, rate, n_draws, random_state, **limits)
            else:
                shift = problem.shift if method == "reverse_fast_em" else 0 * rate
                result = replace(
                    integrals.reverse_em(problem, rate, shift, **limits), method=method
                )
        if not result.converged:
            warn_unconverged(f"The evidence by {method!r}", result.n_iter, EVIDENCE_ADVICE)
        return result

    def _edged(self, counts: Array, tests_rim: bool) -> tuple[Problem, bool]:
        """The problem, and whether its edges are open."""
        check_choice(self.edges, "edges", ("auto", "dark", "open"))
        if self.edges != "auto" or self.psf is None:
            return self._problem(counts, self.edges == "open"), self.edges == "open"
        try:
            dark = self._problem(counts, is_open=False)
        except UnlitCountsError:  # Under an off-centre psf, some bins see only the outside.
            return self._problem(counts, is_open=True), True
        if tests_rim and light_enters(dark, opened := self._problem(counts, is_open=True)):
            return opened, True
        return dark, False

    def _problem(self, counts: Array, is_open: bool) -> Problem:
        if (self.psf is None) == (self.operator is None):
            raise ValueError("Give exactly one of psf and operator.")
        background = checked_background(self.background, counts.shape)
        if self.psf is not None:
            blur = Blur(checked_psf(self.psf, counts.shape), counts.shape, is_open, self.n_jobs)
            return Problem(blur, counts, background)
        if is_open:
            raise ValueError(
                "edges='open' needs a psf: an operator says itself what each bin sees."
            )
        operator = Matrix(self.operator)
        if (n_bins := operator.matrix.shape[0]) != counts.size:
            raise ValueError(f"operator has {n_bins} rows, but counts has {counts.size} entries.")
        return Problem(operator, counts, background)

    def _prior_rate(self, problem: Problem) -> Array:
        if self.prior_rate is None:
            return np.full(problem.n_pixels, integrals.default_rate(problem))
        rate, shape = as_real(self.prior_rate, "prior_rate"), problem.operator.image_shape
        if rate.shape not in ((1,), shape):
            raise ValueError(f"prior_rate has shape {rate.shape}, but the image has shape {shape}.")
        if not (np.isfinite(rate) & (rate > 0)).all():
            raise ValueError("prior_rate must be positive and finite.")
        return np.broadcast_to(rate, shape).ravel()
