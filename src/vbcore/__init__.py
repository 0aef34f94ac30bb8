"""Latent-variable models by EM and variational inference, and their evidence by EM in reverse."""

import importlib

# Public names load on first use, so that `import vbcore` and `vbcore --help` stay quick.
_HOMES = {
    "show_config": "_config",
    "BoundDecreasedWarning": "inference.driver",
    "Evidence": "inference.evidence",
    "em": "inference.em",
    "mean_field": "inference.mean_field",
    "reverse_em": "inference.reverse_em",
    "fit_weights": "weights",
    "integrate_weights": "weights",
    "AspectModel": "models.aspect",
    "GaussianMixture": "models.mixture",
    "Mixture": "models.mixture",
    "FactorAnalysis": "models.factor_analysis",
    "PoissonImaging": "models.poisson_imaging",
    "Probit": "models.probit",
    "RandomEffects": "models.random_effects",
    "StudentT": "models.student_t",
    "select": "selection",
    "load": "io",
    "read_corpus": "io",
    "save": "io",
}
_SUBMODULES = ("families", "io", "plot", "special", "weights")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
