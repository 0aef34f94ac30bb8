"""PoissonImaging against scikit-image, and FactorAnalysis against scikit-learn."""

import warnings
from functools import partial

import numpy as np
from scipy import signal, special
from skimage import data, restoration
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

import vbcore
from bench.harness import duration, print_header, print_row, timed

PLAIN_ITERATIONS = 50


def blurs() -> dict[str, np.ndarray]:
    """The cost of a blur depends on its symmetry, so here are all three kinds."""
    down, across = np.mgrid[-7:8, -7:8]
    shapes = {
        "Gaussian (separable)": np.exp(-(down**2 + across**2) / 12.5),
        "Moffat (symmetric)": (1 + (down**2 + across**2) / 9) ** -2.5,
        "random (no structure)": np.random.default_rng(0).random((15, 15)),
    }
    return {name: psf / psf.sum() for name, psf in shapes.items()}


def log_likelihood(image: np.ndarray, psf: np.ndarray, counts: np.ndarray) -> float:
    mean = signal.convolve(image, psf, "same")
    return (special.xlogy(counts, mean) - mean - special.gammaln(counts + 1)).sum()


def compare_imaging() -> None:
    scene = data.camera() + 1.0
    # Until a large block has been freed, malloc maps fresh pages for each of the peer's FFTs.
    np.ones(2**21).sum()
    print_header(
        "512 x 512, 15 x 15 blur", "fit", "time", "speed-up", "must; aim", "passes",
        "log likelihood", "relative error",
    )  # fmt: skip
    for name, psf in blurs().items():
        counts = np.random.default_rng(1).poisson(signal.convolve(scene, psf, "same")).astype(float)
        model = partial(vbcore.PoissonImaging, psf, n_jobs=1)
        # scikit-image mistreats the edges, so our own plain EM sets the higher mark.
        plain = model(method="em", early_stopping=False, max_iter=PLAIN_ITERATIONS + 1)
        mark = plain.fit(counts).log_likelihood_
        peer = partial(restoration.richardson_lucy, counts, psf, PLAIN_ITERATIONS, clip=False)
        peer_time, image = timed(peer, budget=2.5)
        mark = max(mark, log_likelihood(image, psf, counts))
        history = model(early_stopping=False, max_iter=PLAIN_ITERATIONS).fit(counts).history_
        passes = int(np.flatnonzero(history >= mark)[0]) + 1
        rows = [("scikit-image, 50 iterations", peer_time, "", PLAIN_ITERATIONS, image)]
        for label, estimator, target in (
            ("vbcore, 50 plain iterations", plain, ""),
            ("vbcore, to that likelihood", model(early_stopping=False, max_iter=passes), "5x; 15x"),
            ("vbcore, default rule", model(), ""),
        ):
            seconds, fit = timed(partial(estimator.fit, counts), budget=0.7)
            rows.append((label, seconds, target, fit.n_iter_, fit.intensity_))
        for label, seconds, target, n_passes, image in rows:
            error = np.linalg.norm(image - scene) / np.linalg.norm(scene)
            print_row(
                name, label, duration(seconds), f"{peer_time / seconds:.1f}x", target, n_passes,
                f"{log_likelihood(image, psf, counts):,.1f}", f"{error:.3f}",
            )  # fmt: skip


def compare_factor_analysis() -> None:
    print_header(
        "factor analysis", "scikit-learn", "vbcore", "speed-up", "must; aim",
        "log likelihood, scikit-learn", "log likelihood, vbcore",
    )  # fmt: skip
    rng = np.random.default_rng(0)
    for n, p, k, target in (
        (20_000, 50, 5, "5x; 12x"), (300, 12, 3, ""), (5000, 500, 10, ""), (100, 5000, 5, ""),
    ):  # fmt: skip
        X = rng.normal(size=(n, k)) @ rng.normal(size=(k, p))
        X += rng.normal(size=(n, p)) * rng.uniform(0.5, 1.5, p)
        peer_time, peer = timed(partial(decomposition.FactorAnalysis(k).fit, X), budget=1)
        seconds, fit = timed(partial(vbcore.FactorAnalysis(k, n_jobs=1).fit, X), budget=0.5)
        print_row(
            f"{n:,} x {p:,}, {k} factors", duration(peer_time), duration(seconds),
            f"{peer_time / seconds:.1f}x", target, f"{peer.loglike_[-1]:,.4f}",
            f"{fit.log_likelihood_:,.4f}",
        )  # fmt: skip


if __name__ == "__main__":
    # The imaging fits are cut short on purpose.
    warnings.filterwarnings("ignore", "PoissonImaging", ConvergenceWarning)
    compare_imaging()
    compare_factor_analysis()
