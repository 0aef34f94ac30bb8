"""Prints the tables of docs/fast-em.md: ``python -m bench.fast_em``. Each row is one data set."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import vbcore
from bench.harness import print_header, print_row

MAX_PASSES = 20_000
WITHIN = 1e-6
DRAWS = 200_000

#: A description, an estimator, and the arguments of its ``fit`` and ``evidence``.
Case = tuple[str, Any, tuple[Any, ...]]


def student_t(n: int, p: int, df: float) -> Case:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) / np.sqrt(rng.chisquare(df, (n, 1)) / df)
    return f"Student-t, {n} x {p}, {df} d.f.", vbcore.StudentT(df=df), (X,)


def imaging(n_pixels: int, share: float) -> Case:
    rng = np.random.default_rng(0)
    A = np.exp(-0.5 * np.square(np.arange(2 * n_pixels)[:, None] / 2 - np.arange(n_pixels)))
    mean = A @ rng.exponential(5, n_pixels)
    background = mean.mean() * share / (1 - share)
    model = vbcore.PoissonImaging(operator=A, background=background, early_stopping=False)
    name = f"Poisson imaging, {n_pixels} pixels, {share:.0%} background"
    return name, model, (rng.poisson(mean + background),)


def random_effects(n_groups: int, n_effects: int, ratio: float) -> Case:
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(n_groups), 5)
    X = rng.normal(size=(len(groups), 1))
    Z = np.column_stack([np.ones(len(groups)), X])[:, :n_effects]
    effects = ratio * rng.normal(size=(n_groups, n_effects))
    y = 1 + X[:, 0] + (Z * effects[groups]).sum(axis=1) + rng.normal(size=len(groups))
    kind = "intercepts" if n_effects == 1 else "slopes"
    name = f"random {kind}, {n_groups} groups of 5, sd ratio {ratio}"
    return name, vbcore.RandomEffects(), (X, y, groups, Z)


def factors(n: int, p: int, k: int, noise: float) -> Case:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, k)) @ rng.normal(size=(k, p)) + noise * rng.normal(size=(n, p))
    return f"factor analysis, {n} x {p}, k = {k}, noise sd {noise}", vbcore.FactorAnalysis(k), (X,)


def probit(n: int, norm: float) -> Case:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    y = X.sum(axis=1) * norm / 2 + rng.normal(size=n) > 0
    return f"probit, {n} x 4, coefficient norm {norm}", vbcore.Probit(), (X, y)


def fitting_cases() -> Iterator[Case]:
    yield from (student_t(200, 2, 3), student_t(200, 10, 1))
    yield from (imaging(32, share) for share in (0, 0.35, 0.7))
    yield from (random_effects(100, *case) for case in ((1, 1), (1, 0.2), (2, 0.2)))
    yield from (factors(500, 20, 3, noise) for noise in (1, 0.3, 0.1))
    yield from (probit(500, norm) for norm in (1, 3))


def evidence_cases() -> Iterator[Case]:
    yield from (student_t(50, 1, 3), student_t(50, 4, 1))
    yield from (imaging(8, share) for share in (0, 0.35, 0.7))
    yield from (random_effects(20, 1, 1), random_effects(20, 2, 0.5))
    yield from (factors(100, 6, 1, 1), factors(100, 8, 3, 1))
    yield from (probit(100, norm) for norm in (1, 3))


def print_passes() -> None:
    print_header("data", '`"em"`', '`"fast_em"`', "ratio", '`"auto"`')
    for name, model, data in fitting_cases():
        model.set_params(tol=WITHIN / 1000, max_iter=MAX_PASSES)
        fits = [clone(model).set_params(method=m).fit(*data) for m in ("em", "fast_em", "auto")]
        mark = max(fit.log_likelihood_ for fit in fits) - WITHIN
        plain, fast, auto = (int(np.sum(fit.history_ < mark)) + 1 for fit in fits)
        cells = [f"{n:,}" if n <= MAX_PASSES else f"over {MAX_PASSES:,}" for n in (plain, fast)]
        ratio = f"{'over ' if plain > MAX_PASSES else ''}{plain / fast:.1f}"
        print_row(name, *cells, ratio, auto)


def print_gaps() -> None:
    methods = ["reverse_em", "reverse_fast_em", "direct", "laplace"]
    print_header("data", *(f'`"{method}"`' for method in methods), "error of the truth")
    for name, model, data in evidence_cases():
        truth = model.evidence(*data, method="sampling", n_draws=DRAWS, random_state=0)
        differs = isinstance(model, vbcore.StudentT | vbcore.PoissonImaging)
        gaps = []
        for method in methods:
            if method == "reverse_fast_em" and not differs:
                gaps.append("the same")
            else:
                result = model.evidence(*data, method=method, random_state=1)
                gaps.append(f"{truth.log_evidence - result.log_evidence:.2f}")
        print_row(name, *gaps, f"{truth.std_error:.3f}")


if __name__ == "__main__":
    with warnings.catch_warnings():
        # The table marks each fit that ran out of passes.
        warnings.simplefilter("ignore", ConvergenceWarning)
        print_passes()
    print_gaps()
