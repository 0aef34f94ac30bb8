"""Mean-field inference for a Gaussian of unknown mean and precision, against the exact answer."""

import numpy as np

import vbcore
from vbcore.families import Gaussian, NormalGamma

x = np.random.default_rng(0).normal(3.0, 2.0, size=20)
n = len(x)
prior = NormalGamma(mean=0.0, strength=0.1, shape=1.0, rate=1.0)


def expected_squares(q):
    """The expected squared errors of the data and of the prior's mean."""
    centre, variance = q["mean"]
    data = ((x - centre) ** 2).sum() + n * variance
    return data + prior.strength * ((centre - prior.mean) ** 2 + variance)


def update_mean(q):
    strength = prior.strength + n
    centre = (prior.strength * prior.mean + x.sum()) / strength
    return centre, 1 / (strength * q["precision"].mean())


def update_precision(q):
    return prior.precision.update((n + 1) / 2, expected_squares(q) / 2)


def bound(q):
    mean_log, minus_mean = q["precision"].expectations()
    fit = (n + 1) * mean_log - n * np.log(2 * np.pi) + minus_mean * expected_squares(q)
    entropy = 1 + np.log(prior.strength * q["mean"][1])
    return (fit + entropy) / 2 - q["precision"].kl(prior.precision)


updates = {"mean": update_mean, "precision": update_precision}
run = vbcore.mean_field(updates, bound, start={"precision": prior.precision})

family = Gaussian("diag")
exact = family.update(prior, family.statistics(x))
evidence = family.log_evidence(x, prior)
print(f"bound     {run.objective:.4f} after {run.n_iter} sweeps")
print(f"evidence  {evidence:.4f}")
print(f"precision {run.state['precision'].mean():.4f}, exact {exact.precision.mean()[0]:.4f}")
