import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

from tests.models.poisson_imaging.scenes import blur, gaussian_psf, log_likelihood, spectrum
from vbcore import PoissonImaging, select
from vbcore.models.poisson_imaging.evidence import _moments

BOUNDS = ["reverse_em", "reverse_fast_em", "direct"]


def two_pixel_truth(A, background, counts, rate):
    nodes, weights = special.roots_sh_legendre(150)
    top = (3 * counts.sum() + 40) / (A.sum(axis=0) + rate).min()
    line, log_weights = top * nodes, np.log(top * weights * rate) - rate * top * nodes
    images = np.stack(np.meshgrid(line, line), axis=-1)
    values = log_likelihood(counts, images @ A.T + background)
    return special.logsumexp(values + log_weights + log_weights[:, None])


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), share=st.sampled_from([0.0, 0.35, 0.9]))
def test_each_bound_is_below_the_truth_and_the_rest_are_near_it(seed, share):
    A, background, counts = spectrum(2, share, seed)
    truth = two_pixel_truth(A, background, counts, 0.1)
    model = PoissonImaging(operator=A, background=background, prior_rate=0.1)
    plain, fast, direct = (model.evidence(counts, method=method) for method in BOUNDS)
    assert {plain.kind, fast.kind, direct.kind} == {"lower_bound"}
    assert plain.log_evidence - 1e-6 < fast.log_evidence < truth + 1e-9
    assert max(plain.log_evidence - 1e-9, truth - 0.5) < direct.log_evidence < truth + 1e-9
    assert model.evidence(counts, method="laplace").log_evidence == pytest.approx(truth, abs=0.3)
    drawn = model.evidence(counts, method="sampling", random_state=seed)
    assert drawn.kind == "estimate"
    assert abs(drawn.log_evidence - truth) < 4 * drawn.std_error < 0.05


@pytest.mark.parametrize("method", BOUNDS)
@pytest.mark.parametrize("size", [1, 1e6])
def test_without_blur_or_background_every_bound_is_exact(isa, method, size):
    counts = size * np.array([0, 1, 4, 30])
    result = PoissonImaging([1.0], prior_rate=0.2 / size, tol=1e-9).evidence(counts, method=method)
    truth = stats.nbinom.logpmf(counts, 1, 0.2 / (size + 0.2)).sum()
    assert result.log_evidence == pytest.approx(truth, abs=1e-6)
    assert_allclose(result.posterior.mean, (counts + 1) / (1 + 0.2 / size), rtol=1e-4)


def test_without_blur_the_shifted_bound_is_exact_under_a_large_background():
    counts, background, rate = np.array([700, 800, 950]), 800.0, 0.05
    model = PoissonImaging([1.0], background=background, prior_rate=rate, tol=1e-10)
    tails = np.log(special.gammaincc(counts + 1, (1 + rate) * background))
    truth = (np.log(rate) + rate * background - (counts + 1) * np.log1p(rate) + tails).sum()
    assert model.evidence(counts, method="reverse_fast_em").log_evidence == pytest.approx(truth)


@pytest.mark.parametrize("start", [0.0, 1e-6, 3.0, 800.0])
@pytest.mark.parametrize("shape", [1.0, 1.7, 40.0, 900.0])
def test_the_truncated_gamma_integrals_match_mpmath(shape, start):
    def log_area(k):
        return mpmath.log(mpmath.gammainc(k, start)) + start

    with mpmath.workdps(30):
        mean_log = mpmath.diff(log_area, mpmath.mpf(shape) + 1e-14, h=1e-10)
        mean = mpmath.exp(log_area(mpmath.mpf(shape) + 1) - log_area(shape))
        exact = log_area(shape) - (shape - 1) * mean_log, mpmath.exp(mean_log) - start, mean - start
    found = np.ravel(_moments(np.array([shape]), np.array([start])))
    assert_allclose(found, np.array(exact, dtype=float), rtol=1e-9, atol=1e-9)


def test_the_direct_bound_is_that_of_its_posterior(isa):
    A, background, counts = spectrum(8, 0.35)
    result = PoissonImaging(operator=A, background=background, prior_rate=0.1).evidence(counts)
    q = stats.gamma(result.posterior.shape, scale=1 / result.posterior.rate)
    images = q.rvs((100_000, 8), random_state=0)
    terms = log_likelihood(counts, images @ A.T + background)
    terms += (np.log(0.1) - 0.1 * images - q.logpdf(images)).sum(axis=1)
    assert result.log_evidence == pytest.approx(terms.mean(), abs=4 * stats.sem(terms))


@pytest.mark.parametrize("method", BOUNDS)
def test_no_counts_have_a_closed_form(method):
    A = spectrum(3, 0)[0]
    result = PoissonImaging(operator=A, background=2.0).evidence(np.zeros(6), method=method)
    assert result.log_evidence == pytest.approx(np.log(A.sum() / (A.sum() + A.sum(0))).sum() - 12)


@pytest.mark.parametrize("method", [*BOUNDS, "laplace"])
def test_a_masked_bin_and_an_unseen_pixel_change_nothing(method):
    A, background, counts = spectrum(3, 0.3)
    model = PoissonImaging(operator=A, background=background)
    expected = model.evidence(counts, method=method).log_evidence
    model.set_params(operator=np.vstack([np.pad(A, [(0, 0), (0, 1)]), np.ones(4)]))
    result = model.evidence([*counts, np.nan], method=method)
    assert result.log_evidence == pytest.approx(expected, abs=1e-4)


def test_a_bound_cut_short_warns_and_is_still_a_bound():
    A, background, counts = spectrum(2, 0.35)
    model = PoissonImaging(operator=A, background=background, prior_rate=0.1, max_iter=2)
    for method in BOUNDS:
        with pytest.warns(ConvergenceWarning):
            result = model.evidence(counts, method=method)
        assert not result.converged
        assert result.log_evidence < two_pixel_truth(A, background, counts, 0.1)


def test_select_finds_the_width_of_the_blur():
    rng = np.random.default_rng(0)
    psfs = [gaussian_psf(width, 5) for width in (0.3, 0.7, 1.5)]
    counts = rng.poisson(blur(rng.exponential(200, (12, 12)), psfs[1]))
    choice = select(PoissonImaging(), counts, psf=psfs)
    assert (choice.criterion, choice.best_index) == ("evidence", 1)
    assert choice.best.intensity_.shape == (12, 12)


def test_what_is_out_of_range_is_refused():
    with pytest.raises(ValueError, match="limited to 4,096 pixels"):
        PoissonImaging([[1.0]]).evidence(np.ones((100, 100)))
    with pytest.raises(ValueError, match="prior_rate must be positive"):
        PoissonImaging([1.0], prior_rate=0).evidence([1, 2])
    with pytest.raises(ValueError, match="prior_rate has shape"):
        PoissonImaging([1.0], prior_rate=[1, 2, 3]).evidence([1, 2])


@pytest.mark.parametrize("seed", range(3))
def test_rounding_in_huge_counts_is_not_taken_for_a_falling_bound(seed):
    counts = np.random.default_rng(seed).poisson(1e9, 6)
    model = PoissonImaging([0.25, 0.5, 0.25])
    bound = model.evidence(counts, method="reverse_em")
    assert bound.converged
    assert 0 < model.evidence(counts, method="laplace").log_evidence - bound.log_evidence < 8
