import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from tests.models.poisson_imaging.scenes import (
    blur,
    gaussian_psf,
    log_likelihood,
    relative_error,
    shapes,
    spectrum,
)
from vbcore import PoissonImaging
from vbcore.models.poisson_imaging import maximise

METHODS = ["auto", "em", "fast_em"]
PSF = gaussian_psf(2.0, 11)


def exposure(scene, psf=PSF, background=0.0):
    return np.random.default_rng(0).poisson(blur(scene, psf) + background).astype(float)


def cut_short(counts, passes, **settings):
    with pytest.warns(ConvergenceWarning, match=f"after {passes} passes"):
        fit = PoissonImaging(early_stopping=False, max_iter=passes, **settings).fit(counts)
    assert not fit.converged_
    return fit


def test_plain_em_is_richardson_lucy_with_the_exact_adjoint(isa):
    psf = np.random.default_rng(0).random((4, 5))
    counts = exposure(shapes(20), psf, 2.0)
    A = np.array([blur(unit.reshape(20, 20), psf).ravel() for unit in np.eye(400)]).T
    image = np.full(400, (counts - 2).sum() / A.sum())
    for _ in range(9):
        image *= A.T @ (counts.ravel() / (A @ image + 2)) / A.sum(axis=0)
    fit = cut_short(counts, 10, psf=psf, background=2.0, method="em")
    assert_allclose(fit.intensity_.ravel(), image, rtol=1e-10)


@pytest.mark.parametrize("share", [0.0, 0.35, 0.7])
def test_every_method_reaches_the_same_maximum(share):
    A, background, counts = spectrum(12, share)
    model = PoissonImaging(operator=A, background=background, early_stopping=False)
    auto, plain, fast = (clone(model).set_params(method=m).fit(counts) for m in METHODS)
    for fit in (auto, plain, fast):
        assert fit.converged_
        assert (np.diff(fit.history_) > -1e-9).all()
        assert fit.log_likelihood_ == pytest.approx(auto.log_likelihood_, abs=2e-5)
        mean = A @ fit.intensity_ + background
        assert fit.log_likelihood_ == pytest.approx(log_likelihood(counts, mean), abs=1e-10)
    assert fast.n_iter_ < plain.n_iter_ / 1.5 if share else fast.n_iter_ == plain.n_iter_


@given(seed=st.integers(0, 10**6), shape=st.tuples(st.integers(1, 12), st.integers(1, 12)))
def test_the_maximum_meets_the_optimality_conditions(seed, shape):
    rng = np.random.default_rng(seed)
    A = rng.random(shape) ** 4 * (rng.random(shape) < 0.7)
    A[:, 0] += 0.01
    background = rng.choice([0, 0.1, 5])
    counts = rng.poisson(A @ rng.exponential(rng.choice([1, 1000]), shape[1]) + background)
    model = PoissonImaging(operator=A, background=background, early_stopping=False, tol=1e-10)
    image = model.fit(counts).intensity_
    slope = A.T @ (counts / np.maximum(A @ image + background, 1e-300) - 1)
    assert image.min() >= 0
    assert slope.max() < 1e-4
    assert np.abs(slope * image).max() < 1e-3


def test_quasi_newton_finds_newtons_maximum(monkeypatch):
    psf = gaussian_psf(0.8, 5)
    counts = exposure(shapes(14), psf, 1.0)
    counts[3:9, 3:9] = np.nan
    model = PoissonImaging(psf, background=1.0, early_stopping=False)
    by_newton = model.fit(counts).log_likelihood_
    monkeypatch.setattr(maximise, "NEWTON_PIXELS", 0)
    assert model.fit(counts).log_likelihood_ == pytest.approx(by_newton, abs=1e-4)


def test_momentum_does_the_work_of_fifty_plain_steps_in_fifteen_passes(isa):
    counts = exposure(shapes(160))
    fit = cut_short(counts, 15, psf=PSF)
    assert fit.log_likelihood_ > cut_short(counts, 51, psf=PSF, method="em").log_likelihood_
    # The passes were in single precision; what is reported is not.
    assert fit.intensity_.dtype == np.float64
    exact = log_likelihood(counts.ravel(), blur(fit.intensity_, PSF).ravel())
    assert fit.history_[-1] == fit.log_likelihood_ == pytest.approx(exact, abs=1e-7)


def test_the_change_to_double_precision_loses_no_ground():
    counts = exposure(shapes(160))
    assert (np.diff(cut_short(counts, 70, psf=PSF).history_[40:]) > 0).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("brightness", [0.1, 1, 10])
def test_the_default_is_nearly_the_best_picture_on_the_path(method, brightness):
    scene = brightness * shapes()
    counts = exposure(scene, background=1.0)
    fit = PoissonImaging(PSF, background=1.0, method=method).fit(counts)
    path = [cut_short(counts, n, psf=PSF, background=1.0) for n in (3, 5, 8, 12, 18, 27, 40, 150)]
    errors = [relative_error(point.intensity_, scene) for point in path]
    assert fit.converged_
    assert fit.stopped_early_
    assert fit.history_[-1] == fit.log_likelihood_
    assert relative_error(fit.intensity_, scene) < 1.12 * min(errors) < errors[-1]


def test_a_slight_blur_at_high_counts_is_undone_and_not_smoothed():
    scene, psf = np.random.default_rng(1).gamma(2, 1e4, (48, 48)), gaussian_psf(0.55, 5)
    assert relative_error(PoissonImaging(psf).fit(exposure(scene, psf)).intensity_, scene) < 0.03


def test_a_precise_maximum_is_not_stopped_short():
    rng = np.random.default_rng(0)
    A = rng.random((200, 3))
    for _ in range(10):
        counts = rng.poisson(A @ [50, 52, 48])
        best = PoissonImaging(operator=A, early_stopping=False).fit(counts).log_likelihood_
        assert PoissonImaging(operator=A).fit(counts).log_likelihood_ == pytest.approx(best)


@pytest.mark.parametrize("unit", [1e-30, 1 / 255, 16.0, 1e30])
def test_the_picture_does_not_depend_on_the_unit_of_the_counts(unit):
    counts = exposure(shapes(150))
    expected = PoissonImaging(PSF).fit(counts).intensity_
    assert_allclose(PoissonImaging(PSF).fit(counts * unit).intensity_ / unit, expected, rtol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(40,), (40, 40), (150, 150), (8, 9, 10)])
@pytest.mark.parametrize("edges", ["dark", "open"])
def test_a_flat_scene_comes_back_flat_to_its_edges(method, shape, edges):
    scene, box = np.full(shape, 100.0), np.full((5,) * len(shape), 0.2 ** len(shape))
    fit = PoissonImaging(box, method=method).fit(blur(scene, box) if edges == "dark" else scene)
    assert fit.edges_ == edges
    assert_allclose(fit.intensity_, 100, rtol=1e-6)


@pytest.mark.parametrize("size", [16, 64])
def test_a_point_under_an_even_box_keeps_its_place_and_flux(size):
    scene, box = np.zeros((size, size)), np.ones((4, 4)) / 16
    scene[7, 9] = 100
    image = PoissonImaging(box).fit(signal.fftconvolve(scene, box, "same")).intensity_
    assert image.sum() == pytest.approx(100, rel=1e-3)
    assert image[7, 9] > 99


def test_a_crop_of_a_larger_scene_has_no_bright_rim():
    scene = shapes(96)
    counts, scene = exposure(scene)[25:75, 25:75], scene[25:75, 25:75]
    fit, dark = PoissonImaging(PSF).fit(counts), PoissonImaging(PSF, edges="dark").fit(counts)
    assert fit.edges_ == "open"
    assert relative_error(fit.intensity_, scene) < relative_error(dark.intensity_, scene) / 1.5


def test_a_psf_larger_than_the_image_works():
    line = np.arange(-40, 41)
    psf = 1 / (1 + (line[:, None] - 0.3) ** 2 + line**2) ** 1.5
    counts = exposure(scene := shapes(48), psf)
    fit = PoissonImaging(psf).fit(counts)
    assert_allclose(fit.expected_counts_, blur(fit.intensity_, psf), rtol=1e-9)
    assert relative_error(fit.intensity_, scene) < 0.7 * relative_error(counts / psf.sum(), scene)


def test_nan_a_mask_and_a_masked_array_all_leave_a_bin_out():
    counts, mask = blur(np.full((40, 40), 100.0), PSF), np.zeros((40, 40), bool)
    mask[5, 5] = mask[20:23] = True
    spoilt = np.where(mask, -1e9, counts)
    for fit in (
        PoissonImaging(PSF).fit(np.where(mask, np.nan, counts)),
        PoissonImaging(PSF).fit(spoilt, mask=mask),
        PoissonImaging(PSF).fit(np.ma.array(spoilt, mask=mask)),
    ):
        assert_allclose(fit.intensity_, 100)
        assert fit.log_likelihood_ == pytest.approx(log_likelihood(counts[~mask], counts[~mask]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", [sparse.coo_matrix, sparse.csc_array, aslinearoperator, list])
def test_every_form_of_operator_gives_the_same_fit(method, form):
    A, background, counts = spectrum(6, 0.3)
    model = PoissonImaging(background=np.full(12, background), method=method, early_stopping=False)
    expected = model.set_params(operator=A).fit(counts).intensity_
    assert_allclose(model.set_params(operator=form(A)).fit(counts).intensity_, expected, atol=0.01)


@pytest.mark.parametrize("edges", ["dark", "open"])
def test_shifted_em_climbs_under_an_uneven_background(edges):
    rng = np.random.default_rng(0)
    psf, background = rng.random((4, 3)), rng.exponential(30, (20, 20))
    counts = exposure(shapes(20) / 30, psf, background)
    fit = cut_short(counts, 40, psf=psf, background=background, method="fast_em", edges=edges)
    assert (np.diff(fit.history_) > 0).all()


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_no_counts_give_a_dark_image(method, early_stopping):
    model = PoissonImaging(PSF, background=0.5, method=method, early_stopping=early_stopping)
    fit = model.fit(np.zeros((40, 40)))
    assert not fit.intensity_.any()
    assert fit.log_likelihood_ == pytest.approx(-800)


def test_threads_change_no_bit():
    counts = exposure(shapes(400), psf := np.random.default_rng(0).random((11, 11)))
    one, three = (cut_short(counts, 5, psf=psf, n_jobs=n).intensity_ for n in (1, 3))
    assert_array_equal(one, three)


WRONG_ADJOINT = LinearOperator((2, 2), matvec=lambda x: x, rmatvec=lambda x: 2 * x)


@pytest.mark.parametrize(
    ("settings", "counts", "message"),
    [
        ({}, [1], "exactly one of psf and operator"),
        ({"psf": [1], "operator": [[1]]}, [1], "exactly one of psf and operator"),
        ({"psf": [[1]]}, [[1, 2], [-3, 4]], "counts holds -3.0 at row 1, column 0"),
        ({"psf": [1]}, [1, np.inf], "counts holds inf at index 1"),
        ({"psf": [1]}, [np.nan], "no bin that is present"),
        ({"psf": [1]}, [], "no bin that is present"),
        ({"psf": [1]}, ["a"], "array of numbers"),
        ({"psf": [1]}, [1j], "must be real"),
        ({"psf": [1]}, [[1]], "psf has 1 dimensions and counts has 2"),
        ({"psf": [1, -1]}, [1], "psf holds -1.0"),
        ({"psf": [0]}, [1], "no positive entry"),
        ({"psf": [1], "background": -1}, [1], "background holds -1.0"),
        ({"psf": [1], "background": [1, 2]}, [1, 2, 3], "background has shape"),
        ({"psf": [1], "edges": "wrap"}, [1], "edges must be one of"),
        ({"psf": [1], "early_stopping": "no"}, [1], "True or False"),
        ({"operator": [[1]], "edges": "open"}, [1], "needs a psf"),
        ({"operator": [[1, -1]]}, [1], "operator holds -1.0 at row 0, column 1"),
        ({"operator": [[1]]}, [1, 2], "1 rows, but counts has 2"),
        ({"operator": [[1], [0]]}, [1, 2], "counts at index 1, where no pixel"),
        ({"operator": [[0]]}, [0], "nothing to fit"),
        ({"operator": WRONG_ADJOINT}, [1, 2], "not the transpose"),
    ],
)
def test_bad_input_is_named(settings, counts, message):
    with pytest.raises(ValueError, match=message):
        PoissonImaging(**settings).fit(counts)


@pytest.mark.parametrize("early_stopping", [True, False])
def test_an_off_centre_psf_opens_the_edges_that_only_the_outside_can_light(early_stopping):
    psf, counts = np.array([0, 0, 0, 0.7, 0.3]), np.full(30, 100.0)
    fit = PoissonImaging(psf, early_stopping=early_stopping).fit(counts)
    assert fit.edges_ == "open"
    assert_allclose(fit.intensity_, 100, rtol=1e-4)
    assert (
        fit.evidence(counts).log_evidence
        == fit.set_params(edges="open").evidence(counts).log_evidence
    )
    with pytest.raises(ValueError, match="counts at index 0"):
        PoissonImaging(psf, edges="dark").fit(counts)


@pytest.mark.parametrize("shape", ["bumps", "steps"])
def test_no_exposure_of_a_spectrum_is_fitted_until_it_is_noise(shape):
    t = np.arange(200)
    scene = {
        "bumps": 20 + 300 * np.exp(-((t - 100) ** 2) / 200) + 150 * np.exp(-((t - 140) ** 2) / 30),
        "steps": np.repeat([50.0, 200, 80, 400, 30], 40),
    }[shape]
    psf = np.exp(-(np.arange(-15, 16) ** 2) / 32)
    psf /= psf.sum()
    for counts in np.random.default_rng(0).poisson(np.convolve(scene, psf, "same"), (40, 200)):
        error = np.linalg.norm(PoissonImaging(psf).fit(counts).intensity_ - scene)
        assert error < 1.25 * np.linalg.norm(counts - scene)
