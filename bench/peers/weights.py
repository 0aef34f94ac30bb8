"""Mixture weights against mixsqp, scikit-learn, NumPy and quadrature, on one thread."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import integrate, special, stats
from sklearn.decomposition import LatentDirichletAllocation

import vbcore
from bench.harness import data_dir, duration, print_header, print_row, timed

BOUNDS = ("reverse_em", "pilla_lindsay", "direct")
integrate_weights = partial(vbcore.integrate_weights, n_jobs=1)

MIXSQP = """
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[2]); K <- as.integer(arguments[3])
L <- matrix(readBin(arguments[1], "double", n * K), n, K, byrow = TRUE)
library(mixsqp)
seconds <- system.time(fit <- mixsqp(L, control = list(verbose = FALSE)))[["elapsed"]]
cat(seconds, format(sum(log(L %*% fit$x)), digits = 15))
"""


def two_gaussians(n_problems, n, separation):
    rng = np.random.default_rng(0)
    x = rng.normal(separation * (rng.random((n_problems, n)) < rng.random((n_problems, 1))))
    return stats.norm.pdf(x[:, :, None], [0, separation])


def scale_mixture(n, K):
    """Noisy effects, under normal priors of K widths."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, np.hypot(1, rng.choice([0, 1, 3], n, p=[0.5, 0.3, 0.2])))
    widths = np.append(0, np.geomspace(0.1, 2 * np.abs(x).max(), K - 1))
    return stats.norm.pdf(x[:, None], 0, np.hypot(1, widths))


def gaps_for_two_components():
    print_header("mean gap in nats, 200 problems of 100 x 2", *BOUNDS, "laplace (absolute)")
    for separation in (0.3, 1, 3):
        L = two_gaussians(200, 100, separation)
        truth = integrate_weights(L, method="exact").log_evidence
        gaps = (truth - integrate_weights(L, method=m).log_evidence for m in (*BOUNDS, "laplace"))
        print_row(f"{separation} apart", *(f"{np.abs(gap).mean():.4f}" for gap in gaps))


def held_out_articles(n_sampled=20):
    counts = vbcore.read_corpus(data_dir() / "ap" / "ap.dat").counts.astype(np.float64)
    training, held_out = counts[:-500], counts[-500:]
    model = vbcore.AspectModel(20, doc_topic_prior=0.1, n_jobs=1, random_state=0).fit(training)
    L = np.ascontiguousarray(model.topics_.T, dtype=np.float64)
    truth = model.evidence(held_out[:n_sampled], "sampling")

    peer = LatentDirichletAllocation(20, doc_topic_prior=0.1, max_iter=1).fit(training[:50])
    peer.components_, peer.exp_dirichlet_component_ = 1e12 * L.T, L.T.copy()
    peer_time, _ = timed(lambda: peer.score(held_out))
    error = np.linalg.norm(truth.std_error) / n_sampled
    print_header(
        "held-out AP, K = 20",
        f"mean gap to sampling (± {error:.2f}), {n_sampled} articles",
        "share of reverse_em's",
        "time, 500 articles",
        "against scikit-learn",
    )
    print_row("scikit-learn `score`", "", "", duration(peer_time), "")
    gaps = {}
    for method in (*BOUNDS, "laplace"):
        seconds, result = timed(partial(model.evidence, held_out, method))
        gap = gaps[method] = np.abs(truth.log_evidence - result.log_evidence[:n_sampled]).mean()
        share, ratio = gap / gaps["reverse_em"], seconds / peer_time
        print_row(method, f"{gap:.2f}", f"{share:.3f}", duration(seconds), f"{ratio:.2f}x as long")


def mixsqp(L):
    """Its time and log likelihood, or None without R and the package."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        L.tofile(table := Path(folder) / "L")
        (script := Path(folder) / "fit.R").write_text(MIXSQP)
        run = subprocess.run(
            ["Rscript", script, table, *map(str, L.shape)],
            capture_output=True,
            text=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    return None if run.returncode else map(float, run.stdout.split())


def maximum_likelihood():
    print_header("fit_weights", "mixsqp", "vbcore", "speed-up", "vbcore's lead in nats")
    for n, K in ((20_000, 20), (100_000, 100)):
        L = scale_mixture(n, K)
        seconds, fit = timed(partial(vbcore.fit_weights, L, tol=1e-6, n_jobs=1))
        if (peer := mixsqp(L)) is None:
            print_row(f"{n:,} x {K}", "R with mixsqp is absent", duration(seconds), "", "")
            continue
        peer_time, peer_value = peer
        speed_up, lead = f"{peer_time / seconds:.0f}x", f"{fit.log_likelihood - peer_value:.2g}"
        print_row(f"{n:,} x {K}", duration(peer_time), duration(seconds), speed_up, lead)


def numpy_reverse_em(L, tol):
    """The plain update at alpha = 1. A problem leaves when its gains promise less than tol."""
    n_problems, n, K = L.shape
    bounds, active = np.empty(n_problems), np.arange(n_problems)
    a = np.full((n_problems, K), 1 + n / K)
    value, gain = np.full((2, n_problems), np.nan)
    while len(active):
        e = special.digamma(a) - special.digamma(n + K)
        u = np.exp(e)
        z = (L @ u[:, :, None])[:, :, 0]
        prior = special.gammaln(K) - special.gammaln(n + K)
        new = np.log(z).sum(axis=1) + (special.gammaln(a) - (a - 1) * e).sum(axis=1) + prior
        a = 1 + u * ((1 / z)[:, None, :] @ L)[:, 0]
        last_gain, gain, value = gain, new - value, new
        done = (gain <= 0) | (gain**2 < tol * (last_gain - gain))
        if done.any():
            bounds[active[done]] = value[done]
            active, L, a, value, gain = (part[~done] for part in (active, L, a, value, gain))
    return bounds


def many_small_problems():
    L = two_gaussians(100_000, 50, 1.0)
    peer_time, peer = timed(lambda: numpy_reverse_em(L, 1e-6))
    seconds, result = timed(lambda: integrate_weights(L, method="reverse_em", tol=1e-6))
    print_header("reverse_em", "NumPy", "vbcore", "speed-up", "vbcore's lead in nats: mean, least")
    lead = result.log_evidence - peer
    times = (duration(peer_time), duration(seconds), f"{peer_time / seconds:.0f}x")
    print_row("100,000 of 50 x 2", *times, f"{lead.mean():.1e}, {lead.min():.1e}")


def one_small_problem():
    L = two_gaussians(1, 100, 1.0)[0]

    def by_quad():
        first, second = L.T
        slope, scale = first - second, np.log(L.mean(axis=1)).sum()
        area = integrate.quad(lambda w: np.exp(np.log(second + w * slope).sum() - scale), 0, 1)[0]
        return np.log(area) + scale

    peer_time, truth = timed(by_quad)
    print_header("one of 100 x 2, whole call", "quad", "vbcore", "speed-up", "gap in nats")
    for method in ("direct", "exact"):
        seconds, result = timed(partial(integrate_weights, L, method=method))
        times = (duration(peer_time), duration(seconds), f"{peer_time / seconds:.1f}x")
        print_row(method, *times, f"{truth - result.log_evidence:.1e}")


if __name__ == "__main__":
    gaps_for_two_components()
    held_out_articles()
    maximum_likelihood()
    many_small_problems()
    one_small_problem()
