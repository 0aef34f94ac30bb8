"""``vbcore weights``: maximises and integrates the weights of fixed components."""

from argparse import Namespace

import numpy as np

from vbcore.cli import output
from vbcore.cli.arguments import given
from vbcore.cli.console import Console, aligned
from vbcore.cli.tables import rows_from
from vbcore.io.errors import InputError
from vbcore.weights import fit_weights, integrate_weights

_HEADER = ("component", "weight", "posterior_mean", "posterior_sd", "low", "high")


def run(args: Namespace, console: Console) -> None:
    if args.output is not None:
        output.check_file(args.output, [args.input, args.weight_file])
    rows = rows_from(args, console, args.columns)
    if (bad := np.isnan(rows.values) | ((rows.values < 0) & (not args.log))).any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        fault = "is negative; for log likelihoods, add --log"
        fault = "is missing" if np.isnan(rows.values[row, column]) else fault
        cause = f"the likelihood in column {rows.columns[column]!r} {fault}"
        raise InputError(args.input, int(rows.lines[row]), cause)

    shared = {"sample_weight": rows.weights, **given(args, "log", "tol", "max_iter", "n_jobs")}
    own = given(args, "alpha", "method", "n_particles", "random_state")
    with rows.locating_errors():
        fit = fit_weights(rows.values, method=args.fit_method, **shared)
        evidence = integrate_weights(rows.values, **own, **shared)
    posterior = evidence.posterior
    numbers = (fit.weights, posterior.mean, posterior.std, *posterior.interval(args.level))
    table = list(zip(rows.columns, *(column.tolist() for column in numbers), strict=True))
    if args.output is not None:
        output.write_lines(args.output, output.csv_lines([_HEADER, *table]))
        console.say(f"Wrote {args.output}.")

    facts = {
        "n_rows": len(rows.ids),
        "fit": {
            name: getattr(fit, name)
            for name in ("log_likelihood", "gap", "method", "n_iter", "converged")
        },
        "evidence": {
            name: getattr(evidence, name)
            for name in ("log_evidence", "kind", "std_error", "method", "n_iter", "converged")
        },
        "level": args.level,
        "components": [dict(zip(_HEADER, row, strict=True)) for row in table],
    }
    kind = evidence.kind.replace("_", " ")
    if evidence.std_error is not None:
        kind += f" with standard error {evidence.std_error:.2g}"
    lines = [
        f"log likelihood  {fit.log_likelihood:.6f}  (within {fit.gap:.2g} of the maximum)",
        f"log evidence    {evidence.log_evidence:.6f}  ({kind}; method {evidence.method})",
        "",
        *aligned([_HEADER, *table], left=[0]),
    ]
    console.result(facts, lines)
