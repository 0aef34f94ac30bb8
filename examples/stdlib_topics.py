"""Finds the topics of the docstrings in Python's own standard library.

The source files are parsed, not imported, and nothing is downloaded.
"""

import ast
import re
import sysconfig
import tempfile
import tokenize
import warnings
from pathlib import Path

import vbcore
from vbcore.io import Tokenizer

LIBRARY = Path(sysconfig.get_path("stdlib"))
SKIPPED = {"site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3", "encodings"}
# Words that any docstring might use, whatever it is about.
FILLER = """argument arguments called default given method none optional return returned returns
self specified use used uses using true false new set get see""".split()  # noqa: SIM905


def definitions(node):
    """A module or class, and the classes and functions in it."""
    yield node
    for child in node.body:
        if isinstance(child, ast.ClassDef):
            yield from definitions(child)
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield child


def prose(path):
    """The docstrings of a source file, without their interactive examples."""
    with tokenize.open(path) as source, warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source.read())
    text = "\n\n".join(filter(None, map(ast.get_docstring, definitions(tree))))
    return re.sub(r">>>.*(\n.+)*", "", text)


with tempfile.TemporaryDirectory() as folder:
    for top in sorted(LIBRARY.iterdir()):
        paths = [] if top.name in SKIPPED else [*top.glob("*.py")] if top.is_dir() else [top]
        for path in paths:
            if path.suffix == ".py" and len((text := prose(path)).split()) >= 100:
                name = ".".join(path.relative_to(LIBRARY).with_suffix("").parts)
                Path(folder, name.removesuffix(".__init__") + ".txt").write_text(text, "utf-8")
    stop_words = [*Tokenizer().stop_list(), *FILLER]
    rules = Tokenizer(stop_words=stop_words, min_length=3, min_documents=3, max_document_share=0.4)
    corpus = vbcore.read_corpus(folder, tokenizer=rules)

model = vbcore.AspectModel(n_components=16, n_init=4, tol=1e-4, random_state=0).fit(corpus)

print(f"{len(corpus)} modules, {corpus.counts.sum():,.0f} words of docstrings\n")
shares = model.topic_sizes_ / model.topic_sizes_.sum()
topics = zip(shares, model.top_words(8), model.typical_documents(corpus, 3), strict=True)
for number, (share, words, rows) in enumerate(topics, start=1):
    print(f"{number:2} {share:4.0%}  {' '.join(words)}")
    print(f"         as in {', '.join(corpus.ids[row].removesuffix('.txt') for row in rows)}")
