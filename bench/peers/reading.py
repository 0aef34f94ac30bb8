"""Reading against gensim and scikit-learn: ``python -m bench.peers.reading``.

Each side runs in a new process, and prints the numbers of documents and of entries that it
read. The processes time themselves too, from after their imports.
"""

import gzip
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.harness import data_dir, duration, print_header, print_row
from vbcore.io import read_corpus

SCRIPT = """
import sys, time
{imports}
path, words = sys.argv[1:]
start = time.perf_counter()
{read}
print(time.perf_counter() - start, n_documents, n_entries)
"""
OURS = SCRIPT.format(
    imports="from vbcore import read_corpus",
    read="counts = read_corpus(path, vocabulary_file=words or None).counts\n"
    "n_documents, n_entries = counts.shape[0], counts.nnz",
)
# gensim's readers are lazy. Taking each document once, and keeping none, is their least cost.
GENSIM = SCRIPT.format(
    imports="from gensim.corpora import {0}",
    read="n_documents = n_entries = 0\n"
    "for document in {0}(path, words):\n"
    "    n_documents += 1\n"
    "    n_entries += len(document)",
)
GENSIM_MATRIX = SCRIPT.format(
    imports="from gensim.corpora import {0}\nfrom gensim.matutils import corpus2csc",
    read="counts = corpus2csc({0}(path, words))\n"
    "n_documents, n_entries = counts.shape[1], counts.nnz",
)
VECTORIZER = SCRIPT.format(
    imports="from pathlib import Path\nfrom sklearn.feature_extraction.text import CountVectorizer",
    read="texts = [file.read_text('utf-8') for file in sorted(Path(path).iterdir())]\n"
    "counts = CountVectorizer(stop_words='english', min_df=2, max_df=0.9).fit_transform(texts)\n"
    "n_documents, n_entries = counts.shape[0], counts.nnz",
)


def run(script: str, path: Path, words: Path | str, budget: float) -> tuple[float, float, str]:
    """The best time of the whole process and of its reading, and what it found."""
    wholes: list[float] = []
    readings = []
    while sum(wholes) < budget:
        start = time.perf_counter()
        command = [sys.executable, "-c", script, path, words]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
        wholes.append(time.perf_counter() - start)
        readings.append(float(output[0]))
    return min(wholes), min(readings), f"{int(output[1]):,} / {int(output[2]):,}"


def write_uci(counts, path: Path) -> None:
    entries = counts.tocoo()
    with path.open("w") as file:
        file.write(f"{counts.shape[0]}\n{counts.shape[1]}\n{counts.nnz}\n")
        columns = (entries.row + 1, entries.col + 1, entries.data.astype(np.int64))
        file.writelines(map("{} {} {}\n".format, *(column.tolist() for column in columns)))


def main() -> None:
    data = data_dir()
    with tempfile.TemporaryDirectory() as folder:
        ldac, uci = Path(folder, "ungd.ldac"), Path(folder, "ungd.uci")
        packed, words = data / "ungd/ungd.ldac.gz", data / "ungd/vocab.txt"
        with gzip.open(packed) as source, ldac.open("wb") as target:
            shutil.copyfileobj(source, target)
        write_uci(read_corpus(packed).counts, uci)
        blei, bag = (
            {
                "gensim, one pass": GENSIM.format(reader),
                "gensim, to a matrix": GENSIM_MATRIX.format(reader),
            }
            for reader in ("BleiCorpus", "UciCorpus")
        )
        nips = data / "nips"
        cases = [
            ("ungd, LDA-C", blei, ldac, words),
            ("ungd, LDA-C, gzip", blei, packed, words),
            ("ap, LDA-C", blei, data / "ap/ap.dat", data / "ap/vocab.txt"),
            ("ungd, UCI", bag, uci, words),
            ("nips, UCI, gzip", bag, nips / "docword.nips.txt.gz", nips / "vocab.nips.txt"),
            ("sotu, text", {"CountVectorizer": VECTORIZER}, data / "sotu", ""),
        ]
        print("Target: LDA-C and UCI 10x faster than gensim, whole process.")
        print("vbcore always builds the matrix. CountVectorizer's stop words differ from ours.")
        print_header(
            *("input", "peer", "peer, process", "vbcore, process", "ratio"),
            *("peer, reading", "vbcore, reading", "ratio"),
            *("peer, documents / entries", "vbcore, documents / entries"),
        )
        for name, peers, path, vocabulary in cases:
            ours = run(OURS, path, vocabulary, 2)
            for peer_name, script in peers.items():
                peer = run(script, path, vocabulary, 2)
                whole, reading = (
                    (duration(peer[i]), duration(ours[i]), f"{peer[i] / ours[i]:.1f}x")
                    for i in (0, 1)
                )
                print_row(name, peer_name, *whole, *reading, peer[2], ours[2])
        floor = SCRIPT.format(imports="import scipy.sparse", read="n_documents = n_entries = 0")
        seconds = run(floor, data, "", 2)[0]
        print(f"\nA process that only imports scipy.sparse takes {duration(seconds)}.")


if __name__ == "__main__":
    main()
