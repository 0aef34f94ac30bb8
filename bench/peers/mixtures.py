"""Mixtures against scikit-learn and StepMix, on one thread."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn import mixture
from sklearn.base import clone
from stepmix import StepMix

from bench.harness import data_dir, duration, print_header, print_row, timed
from vbcore import GaussianMixture, Mixture

#: Rows, columns, components, covariance, and the speed-ups that we must reach and aim for.
SHAPES = [
    (200_000, 2, 8, "full", "15x / 40x"),
    (100_000, 10, 16, "full", "8x / 15x"),
    (20_000, 50, 10, "full", "2x / 4x"),
    (100_000, 32, 32, "diag", "3x / 6x"),
]


def clusters(n_rows, width, size, apart, seed=0):
    """Unit Gaussians whose centres have standard deviation ``apart``."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, apart, (size, width))
    return centres[rng.integers(size, size=n_rows)] + rng.normal(size=(n_rows, width))


def classes(family, n_rows, width, size):
    rng = np.random.default_rng(0)
    levels = rng.beta(2, 2, (size, width))[rng.integers(size, size=n_rows)]
    if family == "poisson":
        return rng.poisson(6 * levels)
    return rng.binomial(1 if family == "bernoulli" else 3, levels)


def our_pass(model, X):
    """The time of one step of the driver: an M-step, then a pass over the data."""
    problem = model._problem(*model._training_tables(X, None))
    state = problem.expect(model._components())[1]
    # A copy, or the problem would remember its M-step.
    return timed(lambda: problem.step(state.copy()), 0.25)[0]


def peer_pass(model, X):
    """Likewise, less the bound, which only makes scikit-learn's step longer."""
    return timed(lambda: model._m_step(X, model._e_step(X)[1]), 0.4)[0]


def per_pass():
    print_header(
        "n x d, K, covariance",
        "clusters",
        "method",
        "scikit-learn",
        "vbcore",
        "speed-up",
        "must / aim",
        "mean log density: scikit-learn",
        "vbcore",
    )
    for n_rows, width, size, kind, target in SHAPES:
        for name, apart in ("apart", 3.0), ("overlapping", 0.7):
            X = clusters(n_rows, width, size, apart)
            shared = {"n_components": size, "covariance_type": kind, "random_state": 0}
            for method, peer_class in (
                ("em", mixture.GaussianMixture),
                ("vb", mixture.BayesianGaussianMixture),
            ):
                # Each has taken two steps from its own k-means start.
                ours = GaussianMixture(
                    method=method, max_iter=3, accelerate=False, n_jobs=1, **shared
                ).fit(X)
                peer = peer_class(max_iter=2, **shared).fit(X)
                slow, fast = peer_pass(peer, X), our_pass(ours, X)
                print_row(
                    f"{n_rows:,} x {width}, {size}, {kind}",
                    name,
                    method,
                    duration(slow),
                    duration(fast),
                    f"{slow / fast:.1f}x",
                    target,
                    f"{peer.score(X):.3f}",
                    f"{ours.score(X):.3f}",
                )


def whole_fits():
    """scikit-learn gets the loosest tolerance that brings it within 0.001 nats of vbcore."""
    faithful = pd.read_csv(data_dir() / "tables/faithful.csv")[["eruptions", "waiting"]].to_numpy()
    print_header(
        "whole fit",
        "scikit-learn",
        "vbcore",
        "speed-up",
        "must / aim",
        "log likelihood: scikit-learn",
        "vbcore",
    )
    for name, X, size, kind, target in (
        ("Old Faithful", faithful, 3, "tied", "5x / 20x"),
        ("Old Faithful", faithful, 3, "full", "5x / 20x"),
        ("Old Faithful", faithful, 2, "full", "5x / 20x"),
        ("20,000 x 5", clusters(20_000, 5, 5, 1.5), 5, "full", ""),
    ):
        shared = {"n_components": size, "covariance_type": kind, "random_state": 0}
        fast, ours = timed(partial(GaussianMixture(n_jobs=1, **shared).fit, X), 0.3)
        for tol in 10.0 ** -np.arange(3, 11):
            peer = mixture.GaussianMixture(tol=tol, max_iter=5000, **shared).fit(X)
            if peer.score(X) * len(X) > ours.log_likelihood_ - 1e-3:
                break
        slow, _ = timed(partial(peer.fit, X), 0.3)
        print_row(
            f"{name}, {size}, {kind}",
            duration(slow),
            duration(fast),
            f"{slow / fast:.1f}x",
            target,
            f"{peer.score(X) * len(X):.4f}",
            f"{ours.log_likelihood_:.4f}",
        )


def variational_fit():
    """Both have the same prior and the same tolerance."""
    X = pd.read_csv(data_dir() / "tables/faithful.csv")[["eruptions", "waiting"]].to_numpy()
    print_header("whole VB fit", "scikit-learn", "vbcore", "speed-up", "largest gap in the means")
    for size in 2, 3:
        model = GaussianMixture(size, method="vb", n_jobs=1, random_state=0)
        fast, ours = timed(partial(model.fit, X), 0.3)
        peer = mixture.BayesianGaussianMixture(
            n_components=size,
            weight_concentration_prior_type="dirichlet_distribution",
            weight_concentration_prior=1.0,
            mean_prior=ours.prior_.mean,
            mean_precision_prior=float(ours.prior_.strength),
            degrees_of_freedom_prior=float(ours.prior_.dof),
            covariance_prior=ours.prior_.scatter,
            tol=ours.tol,
            max_iter=5000,
            random_state=0,
        )
        slow, _ = timed(partial(peer.fit, X), 0.3)
        gap = abs(peer.means_[np.argsort(-peer.weights_)] - ours.means_).max()
        row = duration(slow), duration(fast), f"{slow / fast:.1f}x", f"{gap:.1g}"
        print_row(f"Old Faithful, {size}, full", *row)


def acceleration():
    deaths = pd.read_csv(data_dir() / "tables/deaths.csv")
    print_header(
        "passes to within 0.001 nats of the lower end",
        "plain",
        "accelerated",
        "ratio (must: 3x)",
        "passes to stop: plain",
        "accelerated",
    )
    cases = [
        (
            "death notices (at most 100)",
            Mixture(2, family="poisson", tol=1e-8),
            deaths[["deaths"]],
            deaths["days"],
        )
    ]
    X = np.random.default_rng(0).normal(np.repeat([0, 2], [1700, 300]))[:, None]
    cases.append(("1,700 N(0, 1) with 300 N(2, 1)", GaussianMixture(2), X, None))
    for width, size, apart in (2, 3, 1.5), (2, 4, 2.0), (5, 5, 1.0):
        X = clusters(5000, width, size, apart, seed=3)
        cases.append((f"5,000 x {width}, {size} overlapping", GaussianMixture(size), X, None))
    for name, model, X, weights in cases:
        model.set_params(random_state=0, max_iter=20_000)
        plain, fast = (
            clone(model).set_params(accelerate=a).fit(X, sample_weight=weights).history_
            for a in (False, True)
        )
        goal = min(plain[-1], fast[-1]) - 1e-3
        slow, quick = (1 + np.argmax(history >= goal) for history in (plain, fast))
        print_row(name, slow, quick, f"{slow / quick:.1f}x", len(plain), len(fast))


def count_families():
    print_header(
        "whole fit, 20,000 x 30, K = 6",
        "StepMix",
        "vbcore",
        "speed-up",
        "mean log likelihood: StepMix",
        "vbcore",
    )
    for family in "bernoulli", "categorical", "poisson":
        X = classes(family, 20_000, 30, 6)
        fast, ours = timed(partial(Mixture(6, family=family, n_jobs=1, random_state=0).fit, X), 0.3)
        try:
            peer = StepMix(6, measurement=family, abs_tol=1e-8, random_state=0, progress_bar=0)
            slow, _ = timed(partial(peer.fit, X), 0.3)
        except ValueError:
            print_row(family, "not offered", duration(fast), "", "", f"{ours.score(X):.5f}")
            continue
        quality = (f"{model.score(X):.5f}" for model in (peer, ours))
        print_row(family, duration(slow), duration(fast), f"{slow / fast:.1f}x", *quality)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    per_pass()
    whole_fits()
    variational_fit()
    acceleration()
    count_families()
