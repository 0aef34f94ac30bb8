"""Mixtures of any families."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from vbcore._validation import check_memory, check_sample_weight, checked_csr
from vbcore.families import Categorical, Gaussian, Multinomial
from vbcore.families.terms import Array
from vbcore.models.mixture.base import BaseMixture
from vbcore.models.mixture.columns import (
    NAMED_FAMILIES,
    as_numbers,
    check_observed,
    column_names,
    encode_labels,
    find_labels,
    group_columns,
    masked_as_nan,
)
from vbcore.models.mixture.density import Group


class Mixture(BaseMixture):
    """A mixture of any exponential families, fitted by EM or by variational Bayes.

    The columns fall into groups, each of one family. Within a component, groups are independent.

    Parameters
    ----------
    n_components : int, default=1
    family : str, Family, list or dict, default="gaussian"
        "bernoulli", "categorical", "multinomial", "poisson", "exponential", "gaussian" or a
        `vbcore.families.Family`, for all the columns. A list gives one for each column, and a dict
        one for each column name or number; columns of equal families form one group. A dict key
        that is a tuple of columns forms a group by itself.
    method : {"em", "vb"}, default="em"
    prior : Conjugate or list, optional
        Under VB, each component's prior, or a list of one for each group. None gives the family's
        default.
    n_init, tol, max_iter, accelerate, reg_covar, weight_concentration_prior, warm_start, n_jobs
        As for `GaussianMixture`.
    random_state, verbose
        As for `GaussianMixture`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Largest first. Under VB, the posterior mean.
    parameters_ : object or list
        The family's parameters, with one row a component; for several groups, a list of them.
        Under VB, the posterior mean.
    prior_, posterior_ : Conjugate, None or list
        Likewise. None under EM.
    means_ : ndarray of shape (n_components, n_features)
        The mean of each column, and NaN for a categorical one.
    families_, columns_ : list
        Each group's family and its column numbers, in order of first mention.
    categories_ : list
        Each column's labels if it is categorical, and otherwise None.
    log_likelihood_, lower_bound_, parameter_kl_, log_labellings_, weight_concentration_
        As for `GaussianMixture`.
    n_occupied_, collapsed_, n_iter_, converged_, history_
        As for `GaussianMixture`.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        family: Any = "gaussian",
        method: str = "em",
        prior: Any = None,
        n_init: int = 1,
        tol: float = 1e-4,
        max_iter: int = 2000,
        accelerate: bool = True,
        reg_covar: float = 1e-10,
        weight_concentration_prior: float = 1.0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.method = method
        self.prior = prior
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.accelerate = accelerate
        self.reg_covar = reg_covar
        self.weight_concentration_prior = weight_concentration_prior
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def _takes_sparse(self) -> bool:
        return not isinstance(self.family, Gaussian) and str(self.family) != "gaussian"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _validated(self, X: Any, reset: bool) -> Any:
        if sparse.issparse(X):
            X = checked_csr(X, "X")
        elif hasattr(X, "dtypes") and any(getattr(t, "kind", "O") not in "biuf" for t in X.dtypes):
            X = X.astype(object)
        elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
            X = np.array(X, dtype=object)  # or NaN beside text would become the label "nan"
        return validate_data(
            self,
            masked_as_nan(X),
            reset=reset,
            accept_sparse=self._takes_sparse,
            dtype=None,
            ensure_all_finite=False,
        )

    def _raw_columns(self, X: Any, columns: Any, dense: bool = False) -> Any:
        if not np.array_equal(columns, np.arange(X.shape[1])):
            X = X[:, columns]
        if sparse.issparse(X) and dense:
            check_memory(16 * X.shape[0] * X.shape[1], "A dense copy of the categorical columns")
            return X.toarray()
        return X

    def _training_tables(self, X: Any, sample_weight: Any) -> tuple[list[Any], list[Any], Array]:
        labels = list(getattr(X, "columns", ()))
        X, names = self._validated(X, reset=True), column_names(self)
        weights = check_sample_weight(sample_weight, X.shape[0])
        self.families_, self.columns_ = group_columns(self.family, labels or names)
        self.categories_: list[Any] = [None] * len(names)
        for index, columns in enumerate(self.columns_):
            if self.families_[index] == Categorical():
                used = self._raw_columns(X, columns, dense=True)[weights > 0]
                for at, column in zip(columns, used.T, strict=True):
                    self.categories_[at] = find_labels(column, names[at])
                self.families_[index] = Categorical(
                    tuple(len(self.categories_[at]) for at in columns)
                )
        tables = self._encode(X, weights > 0)
        for index, table in enumerate(tables):
            check_observed(table, weights, self._column_names(index))
            if self.families_[index] is NAMED_FAMILIES["multinomial"]:
                mean_total = np.average(table.sum(axis=1), weights=weights)
                self.families_[index] = Multinomial(max(round(mean_total), 1))
        if isinstance(self.prior, list | tuple) and len(self.prior) != len(tables):
            raise ValueError(f"prior lists {len(self.prior)} priors for {len(tables)} groups.")
        return self.families_, tables, weights

    def _is_as_fitted(self, X: Any) -> bool:
        labels = list(getattr(X, "columns", ())) or column_names(self)
        families, columns = group_columns(self.family, labels)
        # These two take their sizes from the data.
        return list(map(list, columns)) == list(map(list, self.columns_)) and all(
            new == old or (new in (Categorical(), Multinomial()) and type(new) is type(old))
            for new, old in zip(families, self.families_, strict=True)
        )

    def _tables(self, X: Any) -> list[Any]:
        return self._encode(self._validated(X, reset=False))

    def _encode(self, X: Any, matters: Any = True) -> list[Any]:
        tables, all_names = [], column_names(self)
        for family, columns in zip(self.families_, self.columns_, strict=True):
            names = [all_names[at] for at in columns]
            has_labels = self.categories_[columns[0]] is not None
            table = self._raw_columns(X, columns, dense=has_labels)
            if has_labels:
                each = zip(table.T, (self.categories_[at] for at in columns), names, strict=True)
                table = np.column_stack([encode_labels(*column, matters) for column in each])
            tables.append(family.check(as_numbers(table, names), names))
        return tables

    def _column_names(self, index: int) -> list[Any]:
        names = column_names(self)
        return [names[at] for at in self.columns_[index]]

    def _prior(self, index: int, default: Any) -> Any:
        prior = self.prior[index] if isinstance(self.prior, list | tuple) else self.prior
        return default if prior is None else prior

    def _keep(self, groups: list[Group], priors: list[Any]) -> None:
        _, parameters, posteriors = map(list, zip(*groups, strict=True))
        self.parameters_, self.posterior_, self.prior_ = (
            each if len(groups) > 1 else each[0] for each in (parameters, posteriors, priors)
        )

    def _groups(self) -> list[Group]:
        if len(self.families_) == 1:
            return [Group(self.families_[0], self.parameters_, self.posterior_)]
        return list(map(Group, self.families_, self.parameters_, self.posterior_))

    @property
    def means_(self) -> Array:
        check_is_fitted(self)
        means = np.full((len(self.weights_), self.n_features_in_), np.nan)
        for (family, parameters, _), columns in zip(self._groups(), self.columns_, strict=True):
            if isinstance(family, Gaussian):
                means[:, columns] = parameters.mean
            elif not isinstance(family, Categorical):
                means[:, columns] = family.mean(parameters)  # type: ignore[attr-defined]
        return means

    def _join_columns(self, tables: list[Array]) -> Any:
        has_text = any(c is not None and c.dtype.kind not in "biuf" for c in self.categories_)
        out = np.empty((len(tables[0]), self.n_features_in_), dtype=object if has_text else float)
        for table, columns in zip(tables, self.columns_, strict=True):
            for at, column in zip(columns, table.T, strict=True):
                labels = self.categories_[at]
                out[:, at] = column if labels is None else labels[column]
        return out
