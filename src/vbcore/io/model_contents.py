"""What each kind of saved estimator must hold, checked on both saving and loading.

The attributes named here are part of the file format. A rule is a type and then a size for each
axis; a letter stands for one size throughout a model. "?" allows None.
"""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from vbcore import families
from vbcore.io.tokenizer import Tokenizer

_DTYPE_KINDS = {"float": "f", "int": "i", "bool": "b", "text": "UO", "label": "biufSUMmO"}
_SCALARS: dict[str, Any] = {
    "float": numbers.Real,
    "int": numbers.Integral,
    "bool": bool | np.bool_,
    "text": str,
}


class _Contents:
    """A model's attributes, and the sizes that they have shown so far."""

    def __init__(self, model: Any) -> None:
        self.values = vars(model)
        self.sizes: dict[str, int] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            raise ValueError(f"{name} is missing")
        return self.values[name]

    def require(self, **rules: str) -> None:
        for name, rule in rules.items():
            if self[name] is not None or "?" not in rule:
                self.check(name, self[name], *rule.replace("?", "").split())

    def require_features(self) -> int:
        """Set the size D, the number of columns."""
        self.require(n_features_in_="int")
        self.sizes["D"] = self["n_features_in_"]
        if "feature_names_in_" in self.values:
            self.require(feature_names_in_="text D")
        return self.sizes["D"]

    def check(self, name: str, value: Any, kind: str, *axes: str | int) -> None:
        if not axes and isinstance(value, _SCALARS[kind]):
            return
        if not isinstance(value, np.ndarray) or value.dtype.kind not in _DTYPE_KINDS[kind]:
            wanted = f"an array of {kind}" if axes else kind
            found = getattr(value, "dtype", type(value).__name__)
            raise ValueError(f"{name} must be {wanted}, not {found}")
        for axis, size in zip(axes, value.shape, strict=False):
            if str(axis).isalpha() and size > 0:
                self.sizes.setdefault(str(axis), size)
        shape = ", ".join(str(self.sizes.get(str(axis), axis)) for axis in axes)
        if shape != ", ".join(map(str, value.shape)):
            raise ValueError(f"{name} has shape {value.shape}, but this model needs ({shape})")
        if kind == "text" and value.dtype == object:
            for item in value.flat:
                _check_class(f"each of {name}", item, str)


def _check_class(name: str, value: Any, kind: type, length: int | None = None) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    if length is not None and (found := len(value)) != length:  # type: ignore[arg-type]
        raise ValueError(f"{name} has {found} entries, but this model needs {length}")


def _aspect_model(has: _Contents) -> None:
    has.require_features()
    has.require(topics_="float K D", components_="float K D", topic_sizes_="float K")
    has.require(doc_topic_prior_="float K", topic_word_prior_="float")
    has.require(vocabulary_="text? D", n_empty_documents_="int")
    for name in ("fixed_topic_indices_", "seeded_topic_indices_"):
        has.check(name, has[name], "int", np.size(has[name]))
        if not np.isin(has[name], range(has.sizes["K"])).all():
            raise ValueError(f"{name} names a topic that the model does not have")
    if has["tokenizer_"] is not None:
        _check_class("tokenizer_", has["tokenizer_"], Tokenizer)


def _factor_analysis(has: _Contents) -> None:
    has.require_features()
    has.require(components_="float K D", loadings_="float D K", mean_="float D")
    has.require(noise_variance_="float D", uniquenesses_="float D", heywood_="bool D")
    has.require(n_samples_="float", _discrepancy="float?", log_likelihood_="float")


def _student_t(has: _Contents) -> None:
    has.require_features()
    has.require(location_="float D", scale_="float D D", df_="float")
    has.require(collapsed_="bool", log_likelihood_="float")
    if not has["df_"] > 0:
        raise ValueError(f"df_ must be above 0, not {has['df_']}")


def _poisson_imaging(has: _Contents) -> None:
    for name in ("intensity_", "expected_counts_"):
        axes = getattr(has[name], "shape", ()) or ["N"]
        has.check(name, has[name], "float", *axes)
    has.require(stopped_early_="bool", edges_="text?", log_likelihood_="float")


def _regression(has: _Contents) -> None:
    has.sizes["C"] = has.require_features() + 1
    has.require(coef_covariance_="float C C", collinear_="bool D", log_likelihood_="float")


def _probit(has: _Contents) -> None:
    _regression(has)
    has.require(coef_="float 1 D", coef_std_error_="float 1 D", centre_="float D")
    has.require(intercept_="float 1", intercept_std_error_="float 1", classes_="label 2")
    has.require(predictive_factor_="float? C R", separated_="bool")


def _random_effects(has: _Contents) -> None:
    _regression(has)
    has.require(coef_="float D", coef_std_error_="float D", noise_variance_="float")
    has.require(intercept_="float", intercept_std_error_="float", singular_="bool")
    has.require(groups_="label G", covariance_="float Q Q", covariance_factor_="float Q Q")
    has.require(group_effects_="float G Q", group_effects_std_error_="float G Q")
    if has["effect_names_"] is not None:
        _check_class("effect_names_", has["effect_names_"], list, has.sizes["Q"])


def _any_mixture(has: _Contents) -> bool:
    """Check what all mixtures hold, and say whether the fit was by VB."""
    has.require_features()
    has.require(weights_="float K", collapsed_="bool K", n_occupied_="int")
    if is_vb := "lower_bound_" in has.values or "weight_concentration_" in has.values:
        has.require(weight_concentration_="float K", lower_bound_="float")
        has.require(parameter_kl_="float", log_labellings_="float")
    else:
        has.require(log_likelihood_="float")
    return is_vb


def _gaussian_mixture(has: _Contents) -> None:
    is_vb, family = _any_mixture(has), has["family_"]
    _check_class("family_", family, families.Gaussian)
    has.require(means_="float K D")
    shape = family.covariance_shape((has.sizes["K"],), has.sizes["D"])
    for name in ("covariances_", "precisions_", "precisions_cholesky_"):
        has.check(name, has[name], "float", *shape)
    _conjugates(has, family, has.sizes["D"], is_vb, has["prior_"], has["posterior_"])


def _mixture(has: _Contents) -> None:
    is_vb = _any_mixture(has)
    _check_class("families_", has["families_"], list)
    n_groups = len(has["families_"])
    _check_class("categories_", has["categories_"], list, has.sizes["D"])
    groups = [has["families_"]]
    for name in ("columns_", "parameters_", "prior_", "posterior_"):
        groups.append([has[name]] if n_groups == 1 and name != "columns_" else has[name])
        _check_class(name, groups[-1], list, n_groups)
    for columns in has["columns_"]:
        has.check("columns_", columns, "int", np.size(columns) or 1)
    used = np.sort(np.concatenate([np.empty(0, int), *has["columns_"]]))
    if not n_groups or not np.array_equal(used, np.arange(has.sizes["D"])):
        raise ValueError("columns_ must name each column once")

    for family, columns, parameters, prior, posterior in zip(*groups, strict=True):
        _check_class("each of families_", family, families.Family)
        width = len(columns)
        if isinstance(family, families.Gaussian):
            spread = family.covariance_shape((has.sizes["K"],), width)
            _fields(has, "parameters_", parameters, families.Normal, [("K", width), spread, spread])
        else:
            has.check("parameters_", parameters, "float", "K", *family.parameter_shape(width))
        _conjugates(has, family, width, is_vb, prior, posterior)
        _labels(has, family, [has["categories_"][at] for at in columns])


def _labels(has: _Contents, family: Any, categories: list[Any]) -> None:
    if all(labels is None for labels in categories):
        return
    _check_class("the family of a column with categories_", family, families.Categorical)
    for labels, n in zip(categories, np.full(len(categories), family.n_levels), strict=True):
        has.check("categories_", labels, "label", int(n))


def _conjugates(
    has: _Contents, family: Any, width: int, is_vb: bool, prior: Any, posterior: Any
) -> None:
    if not is_vb:
        if prior is not None or posterior is not None:
            raise ValueError("prior_ and posterior_ must be None in a fit by EM")
        return
    shapes: list[tuple[Any, ...]]
    if not isinstance(family, families.Gaussian):
        kind = family.conjugate
        shapes = [family.parameter_shape(width)] * len(dataclasses.fields(kind))
    elif family.is_full:
        kind, shapes = families.NormalWishart, [(width,), (), (), (width, width)]
    else:
        precisions = (1 if family.covariance_type == "spherical" else width,)
        kind, shapes = families.NormalGamma, [(width,), (width,), precisions, precisions]
    _fields(has, "prior_", prior, kind, shapes)
    n_own = 2 if family == families.Gaussian("tied") else len(shapes)
    shapes[:n_own] = [("K", *shape) for shape in shapes[:n_own]]
    _fields(has, "posterior_", posterior, kind, shapes)


def _fields(has: _Contents, name: str, value: Any, kind: type, shapes: list[Any]) -> None:
    _check_class(name, value, kind)
    for (field, part), shape in zip(vars(value).items(), shapes, strict=True):
        if part is not None or field != "whitener":
            has.check(f"{name}.{field}", part, "float", *shape)


#: The estimators that a file may name, by their public names under ``vbcore``.
ESTIMATORS: dict[str, Callable[[_Contents], None]] = {
    "AspectModel": _aspect_model,
    "FactorAnalysis": _factor_analysis,
    "GaussianMixture": _gaussian_mixture,
    "Mixture": _mixture,
    "PoissonImaging": _poisson_imaging,
    "Probit": _probit,
    "RandomEffects": _random_effects,
    "StudentT": _student_t,
}


def check_contents(model: Any) -> None:
    """Refuse a model whose fitted attributes are missing, or do not fit each other."""
    has = _Contents(model)
    has.require(n_iter_="int", converged_="bool")
    has.check("history_", has["history_"], "float", np.size(has["history_"]))
    ESTIMATORS[type(model).__name__](has)
