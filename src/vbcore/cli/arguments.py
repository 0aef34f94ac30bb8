"""The commands and their flags. A flag that is left out keeps the library's default."""

import argparse
from typing import Any, NoReturn

import vbcore
from vbcore.cli import values
from vbcore.cli.console import one_line

# These are spelled out, so that --help loads no library. A test holds them to the originals.
FORMATS = ("lines", "table", "jsonl", "ldac", "uci", "matrix_market", "svmlight")
TOPIC_METHODS = ("collapsed", "reverse_em", "pilla_lindsay", "direct", "joint")
FIT_METHODS = ("auto", "em", "pilla_lindsay", "newton", "coordinate")
INTEGRALS = ("direct", "pilla_lindsay", "reverse_em", "laplace", "exact", "sampling")
COVARIANCES = ("full", "tied", "diag", "spherical")

_EXAMPLES = """examples:
  vbcore topics speeches/ -k 20 -o out
  vbcore topics survey.csv -k auto -o out
  vbcore apply out/model.vbcore new.csv > shares.csv
  vbcore mixture birds.csv -k 1:6
  vbcore weights likelihoods.csv

`vbcore COMMAND --help` lists the flags of a command."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"vbcore: error: {one_line(message)}. See `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *given: Any) -> None:
        print(f"vbcore {vbcore.__version__}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="vbcore",
        description="Fit topic models and mixtures to your files.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, operands, summary, add_flags in (
        ("topics", "INPUT", "find the topics of text or counts, and write a report", _topics),
        ("apply", "MODEL INPUT", "apply a saved model to new input", _apply),
        ("mixture", "TABLE", "cluster the rows of a table", _mixture),
        ("weights", "TABLE", "maximise and integrate the weights of fixed components", _weights),
    ):
        command = commands.add_parser(
            name,
            help=summary,
            usage=f"%(prog)s {operands} [options]",
            description=f"{summary.capitalize()}.",
            allow_abbrev=False,
        )
        add_flags(command)
        _running(command.add_argument_group("running"))
    return parser


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The flags among ``names`` that the user set, as keyword arguments."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _flag(group: Any, names: str, metavar: str, help: str, kind: Any = str, **more: Any) -> None:
    """Add a flag that takes a value. ``kind`` parses the value, or is a tuple of the choices."""
    if isinstance(kind, tuple):
        help = help.format(", ".join(map(str, kind)))
        more["choices"], kind = kind, type(kind[0])
    group.add_argument(*names.split(), metavar=metavar, help=help, type=kind, **more)


def _switch(group: Any, names: str, help: str) -> None:
    group.add_argument(*names.split(), action="store_true", help=help)


def _topics(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a folder of text files, one document a line, a table, JSON Lines or a count file; "
        "- is standard input",
    )
    _sizes(parser, "topics", "10")
    _output(parser, "OUT", "a folder for model.vbcore, topics.csv, documents.csv and report.html")
    _flag(parser, "--words", "N", "words to show of each topic (10)", values.whole(1), default=10)

    fit = parser.add_argument_group("fitting")
    _flag(fit, "--method", "NAME", "{}; the first is the default", TOPIC_METHODS)
    _flag(fit, "--doc-topic-prior", "ALPHA", "a number, or auto to learn it", values.number_or_auto)
    _flag(fit, "--topic-word-prior", "ETA", "likewise, for a topic's words", values.number_or_auto)
    help = "start a topic from these words; repeat the flag for more topics"
    _flag(fit, "--seed-words", "WORD,...", help, values.names, action="append")
    _flag(fit, "--seed-weight", "SHARE", "how firmly seed words hold a topic", values.number())
    _flag(fit, "--working-memory", "MIB", "the most held beyond input and model", values.number())
    _restarts(fit, None)
    _stopping(fit)

    words = parser.add_argument_group("words of text")
    help = "english (the default), none, or a file of words; repeat the flag to join lists"
    _flag(words, "--stop-words", "LIST", help, action="append")
    _flag(words, "--drop-words", "WORD,...", "further stop words", values.names, action="extend")
    _flag(words, "--min-length", "N", "the fewest characters in a word (2)", values.whole(1))
    _flag(words, "--min-documents", "N", "drop words in fewer documents", values.whole(1))
    help = "drop words in a greater share of the documents"
    _flag(words, "--max-document-share", "SHARE", help, values.number(1))
    _flag(words, "--max-words", "N", "keep only the most frequent words", values.whole(1))
    _switch(words, "--keep-case", "do not lower the case")
    _switch(words, "--keep-numbers", "keep words that hold no letter")
    _switch(words, "--pretokenized", "split at white space only, and keep tokens as written")
    _corpus(parser)


def _apply(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or the folder that holds it")
    parser.add_argument("input", metavar="INPUT", help="as for the command that made the model")
    _output(parser, "FILE", "a CSV file, in place of standard output")
    _corpus(parser)


def _mixture(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="TABLE", help="a delimited file; - is standard input")
    _sizes(parser, "components", "auto")
    _output(parser, "OUT", "a folder for model.vbcore, components.csv and rows.csv")
    fit = parser.add_argument_group("fitting")
    help = (
        f"{', '.join(values.FAMILIES)}; the first is the default. "
        "COLUMN,...=NAME sets it for some columns, and may be repeated"
    )
    _flag(fit, "--family", "NAME", help, values.family, action="append", default=[])
    help = "of Gaussian columns: {}; the first is the default"
    _flag(fit, "--covariance", "TYPE", help, COVARIANCES, default="full")
    _flag(fit, "--method", "NAME", "em (the default), or vb for variational Bayes", ("em", "vb"))
    _restarts(fit, 5)
    _stopping(fit)
    _numbers(parser)


def _weights(parser: argparse.ArgumentParser) -> None:
    help = "likelihoods, with a row an observation and a column a component; - is standard input"
    parser.add_argument("input", metavar="TABLE", help=help)
    _output(parser, "FILE", "a CSV file with a row for each component")
    _switch(parser, "--log", "the table holds log likelihoods")
    fit = parser.add_argument_group("fitting")
    help = "the Dirichlet prior: one number, or one for each component (1)"
    _flag(fit, "--alpha", "A,...", help, values.numbers)
    _flag(fit, "--method", "NAME", "of integrating: {}; the first is the default", INTEGRALS)
    help = "of maximising: {}; the first is the default"
    _flag(fit, "--fit-method", "NAME", help, FIT_METHODS, default="auto")
    help = "of the credible intervals (0.95)"
    _flag(fit, "--level", "SHARE", help, values.number(1), default=0.95)
    _flag(fit, "--particles", "N", "for --method sampling", values.whole(1), dest="n_particles")
    _stopping(fit)
    _numbers(parser)


def _sizes(parser: argparse.ArgumentParser, noun: str, default: str) -> None:
    help = f"the number of {noun}; or the best of 5:50, 5:50:5, 5,10,20 or auto ({default})"
    _flag(parser, "-k", "K", help, values.sizes, default=default, dest="sizes")


def _output(parser: argparse.ArgumentParser, metavar: str, help: str) -> None:
    _flag(parser, "-o --output", metavar, help)
    if metavar == "OUT":
        _switch(parser, "--force", "replace files in OUT that are not this command's results")


def _restarts(group: Any, default: int | None) -> None:
    help = f"keep the best of this many starts ({default or 1})"
    _flag(group, "--restarts", "N", help, values.whole(1), dest="n_init", default=default)


def _stopping(group: Any) -> None:
    _flag(group, "--tol", "TOL", "stop when this little is left to gain", values.number())
    _flag(group, "--max-iter", "N", "the most passes over the data", values.whole(1))


def _corpus(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading", "Needed only where the input leaves them open.")
    _flag(group, "--format", "NAME", "{}", FORMATS)
    _flag(group, "--text-column", "COLUMN", "a name, a number from 1, or a JSON field")
    help = "the words of a count file's ids; for text, the words to keep"
    _flag(group, "--vocabulary", "FILE", help, dest="vocabulary_file")
    _flag(group, "--first-id", "ID", "0 or 1: the first word's id in a svmlight file", (0, 1))
    _table(group)


def _numbers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading")
    help = "names or numbers from 1; by default, every column of numbers"
    _flag(group, "--columns", "COLUMN,...", help, values.names, action="extend")
    counts = group.add_mutually_exclusive_group()
    _flag(counts, "--weight-column", "COLUMN", "how many times each row was seen")
    _flag(counts, "--weight-file", "FILE", "the same, as one column in a file of its own")
    _table(group)


def _table(group: Any) -> None:
    _flag(group, "--id-column", "COLUMN", "the column that names the rows")
    _flag(group, "--encoding", "NAME", "if not UTF-8, UTF-16 or Windows-1252")
    _flag(group, "--delimiter", "CHAR", "one character, tab or space", values.delimiter)
    _flag(group, "--decimal", "MARK", "a point or a comma", (".", ","))
    help = "whether the first row names the columns"
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help=help)


def _running(group: Any) -> None:
    _switch(group, "--json", "print the result as one JSON object")
    help = "the result does not depend on it (every core)"
    _flag(group, "--threads", "N", help, values.whole(1), dest="n_jobs")
    help = "of the random numbers (0)"
    _flag(group, "--seed", "N", help, values.whole(0, 2**32 - 1), dest="random_state", default=0)
    _switch(group, "-q --quiet", "no notes or progress; with -o, no summary either")
    _switch(group, "--traceback", "show where in vbcore an error arose")
