"""``vbcore mixture``: clusters the rows of a table."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from vbcore.cli import output
from vbcore.cli.arguments import given
from vbcore.cli.choosing import fit_best
from vbcore.cli.console import Console, aligned, counted
from vbcore.cli.tables import Rows, rows_from
from vbcore.families import Categorical, Gaussian
from vbcore.io.model_file import save
from vbcore.models.mixture import GaussianMixture, Mixture

FILES = (output.MODEL_FILE, "components.csv", "rows.csv")
_MODEL_FLAGS = ("method", "tol", "max_iter", "n_init", "n_jobs", "random_state")
#: The most components that ``-k auto`` tries.
_MOST_AUTO = 30


def run(args: Namespace, console: Console) -> None:
    if args.output is not None:
        output.check_folder(args.output, FILES, [args.input, args.weight_file], args.force)
    default = [name for columns, name in args.family if not columns][-1:] or ["gaussian"]
    named = {column: name for columns, name in args.family for column in columns}
    labels = [column for column, name in named.items() if name == "categorical"]
    any_labels = default == ["categorical"]
    rows = rows_from(
        args, console, args.columns, also=list(named), labels=None if any_labels else labels
    )
    families = default * len(rows.columns)
    for column, place in rows.places.items():
        families[place] = named.get(column, families[place])

    settings = {"verbose": console.shows_progress, **given(args, *_MODEL_FLAGS)}
    if set(families) == {"gaussian"}:
        model: Any = GaussianMixture(covariance_type=args.covariance, **settings)
    else:
        each = [Gaussian(args.covariance) if name == "gaussian" else name for name in families]
        model = Mixture(family=each, **settings)
    auto = range(1, min(_count_distinct(rows) // 2, _MOST_AUTO) + 1)
    with rows.locating_errors():
        model, choice = fit_best(
            model, rows.values, args.sizes, console, auto=auto, sample_weight=rows.weights
        )
        scores = {
            "bic": model.bic(rows.values, sample_weight=rows.weights),
            "aic": model.aic(rows.values, sample_weight=rows.weights),
        }
    objective = "lower_bound" if model.method == "vb" else "log_likelihood"
    scores = {objective: getattr(model, f"{objective}_"), **scores}
    table = _component_table(model, rows.columns)

    if args.output is not None:
        lines = output.share_lines(*row_results(model, rows))
        if len(set(rows.columns)) == len(rows.columns):
            model.feature_names_in_ = np.array(rows.columns, dtype=object)
        with output.staging(args.output) as scratch:
            save(model, scratch / output.MODEL_FILE)
            components = output.csv_lines(zip(*table, strict=True))
            output.write_lines(scratch / "components.csv", components)
            output.write_lines(scratch / "rows.csv", lines)
        console.say(f"Wrote {', '.join(FILES)} in {args.output}.")

    facts = {
        "n_rows": len(rows.ids),
        "columns": rows.columns,
        "families": families,
        "n_components": model.n_components,
        "method": model.method,
        **scores,
        "n_iter": model.n_iter_,
        "converged": model.converged_,
        "selection": choice,
        "components": [{row[0]: row[k + 1] for row in table} for k in range(model.n_components)],
    }
    summary = (
        f"{counted(model.n_components, 'component')}: {objective.replace('_', ' ')} "
        f"{scores[objective]:.3f}, BIC {scores['bic']:.3f}"
    )
    text = [*(choice.lines() if choice else []), summary, "", *aligned(table, left=[0])]
    console.result(facts, text)


def row_results(model: Any, rows: Rows) -> tuple[dict[str, Sequence[Any]], str, Any]:
    """The arguments of `share_lines` for each row's responsibilities."""
    with rows.locating_errors(), warnings.catch_warnings():
        # The columns were matched by name as they were read.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        shares, densities = model.predict_proba(rows.values), model.score_samples(rows.values)
    columns = {
        "id": rows.ids,
        "log_density": densities.tolist(),
        "top_component": (shares.argmax(axis=1) + 1).tolist(),
    }
    return columns, "component", shares


def _count_distinct(rows: Rows) -> int:
    """The number of distinct rows that count, up to as many as ``-k auto`` could use."""
    seen = set()
    for row in rows.values if rows.weights is None else rows.values[rows.weights > 0]:
        seen.add(str(row.tolist()))
        if len(seen) == 2 * _MOST_AUTO:
            break
    return len(seen)


def _component_table(model: Any, names: list[str]) -> list[list[Any]]:
    """A row for each quantity: its name, then its value in each component."""
    n_components = model.n_components
    if isinstance(model, GaussianMixture):
        groups = [(model.family_, range(len(names)), model.covariances_)]
    else:
        parameters = model.parameters_ if len(model.families_) > 1 else [model.parameters_]
        parameters = [getattr(each, "covariance", each) for each in parameters]
        groups = list(zip(model.families_, model.columns_, parameters, strict=True))
    table = [["component", *range(1, n_components + 1)], ["weight", *model.weights_.tolist()]]
    means = model.means_.T.tolist()
    for family, columns, values in groups:
        for place, at in enumerate(columns):
            if isinstance(family, Categorical):
                for level, label in enumerate(model.categories_[at]):
                    label = label if isinstance(label, str) else f"{label:.15g}"
                    # A label that a component never saw rests on a floor, which reads best as 0.
                    chances = values[:, place, level].round(10).tolist()
                    table.append([f"P({names[at]} = {label})", *chances])
            else:
                table.append([f"mean {names[at]}", *means[at]])
            if isinstance(family, Gaussian):
                deviations = np.sqrt(_variances(family, values, place)) * np.ones(n_components)
                table.append([f"sd {names[at]}", *deviations.tolist()])
    return table


def _variances(family: Gaussian, covariances: Any, place: int) -> Any:
    if family.is_full:
        return covariances[..., place, place]
    return covariances[:, place] if covariances.ndim == 2 else covariances
