"""What each kind of saved estimator must hold."""

from typing import Any

ESTIMATORS = (
    "AspectModel",
    "FactorAnalysis",
    "GaussianMixture",
    "Mixture",
    "PoissonImaging",
    "Probit",
    "RandomEffects",
    "StudentT",
)


def check_contents(model: Any) -> None:
    for name in ("n_iter_", "converged_", "history_"):
        if name not in vars(model):
            raise ValueError(f"{name} is missing")
