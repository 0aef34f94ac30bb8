"""StudentT, RandomEffects and Probit against SciPy, lme4 and statsmodels, on one thread."""

import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import stats

import vbcore
from bench.harness import duration, print_header, print_row, timed

# Times lmer alone, not R's start or the reading of the file.
LME4 = """
suppressMessages(library(lme4))
rows <- read.csv(commandArgs(TRUE)[1]); rows$g <- factor(rows$g)
times <- numeric()
for (i in 1:5) times[i] <- system.time(fit <- lmer(y ~ x + (x | g), rows, REML = FALSE))[[3]]
cat(min(times), format(as.numeric(logLik(fit)), digits = 15))
"""


def t_draws(n, p=1):
    rng = np.random.default_rng(0)
    return 3 + 2 * rng.standard_normal((n, p)) / np.sqrt(rng.chisquare(4, (n, 1)) / 4)


def random_slopes(n_groups, size=10):
    """X, y, groups and Z."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(n_groups), size)
    Z = np.column_stack([np.ones(len(groups)), rng.standard_normal(len(groups))])
    effects = [1, 2] + rng.standard_normal((n_groups, 2)) @ [[1, 0.2], [0, 0.5]]
    y = (Z * effects[groups]).sum(axis=1) + rng.standard_normal(len(groups))
    return Z[:, 1:].copy(), y, groups, Z


def binary_outcomes(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, (0.3 + X @ rng.standard_normal(d) / np.sqrt(d) > rng.standard_normal(n)).astype(int)


def report(case, peer, target, theirs, ours):
    """Each side is its time and its log likelihood."""
    ratio = f"{theirs[0] / ours[0]:,.1f}x"
    likelihoods = (f"{side[1]:.6f}" for side in (theirs, ours))
    print_row(case, peer, duration(theirs[0]), duration(ours[0]), ratio, target, *likelihoods)


def student_t():
    X = t_draws(100_000)
    seconds, fitted = timed(lambda: stats.t.fit(X[:, 0]))
    theirs = seconds, stats.t.logpdf(X, *fitted).sum()
    ours = timed(lambda: vbcore.StudentT(n_jobs=1).fit(X).log_likelihood_)
    report("t, 100,000 x 1, d.f. unknown", "scipy.stats.t.fit", "50x, 150x", theirs, ours)


def lme4(X, y, groups):
    """Its time and log likelihood, or None if R or lme4 is absent."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(folder, "fit.R"), Path(folder, "rows.csv")
        script.write_text(LME4)
        np.savetxt(
            rows, np.column_stack([X, y, groups]), delimiter=",", header="x,y,g", comments=""
        )
        done = subprocess.run(["Rscript", script, rows], capture_output=True, text=True)
    if "no package called" in done.stderr:
        return None
    done.check_returncode()
    return tuple(map(float, done.stdout.split()))


def random_effects():
    from statsmodels.regression.mixed_linear_model import MixedLM

    case, (X, y, groups, Z) = "random slope, 2,000 groups of 10", random_slopes(2000)
    ours = timed(lambda: vbcore.RandomEffects(n_jobs=1).fit(X, y, groups, Z).log_likelihood_)
    if theirs := lme4(X, y, groups):
        report(case, "lme4", "20x, 60x", theirs, ours)
    else:
        print_row(case, "lme4", "not run: R with lme4 is absent", duration(ours[0]), *"----")
    with warnings.catch_warnings(action="ignore"):
        theirs = timed(lambda: MixedLM(y, Z, groups, exog_re=Z).fit(reml=False).llf)
    report(case, "statsmodels", "200x", theirs, ours)


def probit(n, d, target):
    from statsmodels.discrete.discrete_model import Probit

    X, y = binary_outcomes(n, d)
    design = np.column_stack([np.ones(n), X])
    seconds, fitted = timed(lambda: Probit(y, design).fit(disp=0))
    ours = timed(lambda: vbcore.Probit(n_jobs=1).fit(X, y).log_likelihood_)
    report(f"probit, {n:,} x {d}", "statsmodels", target, (seconds, fitted.llf), ours)


def main():
    quality = "peer's log likelihood", "vbcore's log likelihood"
    print_header("model, size", "peer", "peer's time", "vbcore", "ratio", "must, aim", *quality)
    student_t()
    random_effects()
    probit(200_000, 20, "6x, 12x")
    probit(500, 5, "2x")


if __name__ == "__main__":
    main()
