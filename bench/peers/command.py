"""Whole processes: raw text to a report, against a scikit-learn script; and --help."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import vbcore
from bench.harness import data_dir, duration, print_header, print_row

N_TOPICS = 20
# It does less than the command: no report, no coherence and no typical documents.
SCRIPT = """
import sys
from pathlib import Path

import numpy as np
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer

folder, k, out = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
texts = [path.read_text("utf-8") for path in sorted(folder.glob("*.txt"))]
vectorizer = CountVectorizer(stop_words="english", min_df=2, max_df=0.9)
model = LatentDirichletAllocation(k, random_state=0)
shares = model.fit_transform(vectorizer.fit_transform(texts))
np.savetxt(out / "shares.csv", shares, delimiter=",")
words = vectorizer.get_feature_names_out().astype(str)
np.savez(out / "peer.npz", topics=model.components_, words=words)
"""


def process_time(*arguments: object, repeats: int) -> float:
    """The best wall time of a Python process, with compiled bytecode as after an install."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *map(str, arguments)]
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
        times.append(time.perf_counter() - start)
    return min(times)


def perplexity(topics: np.ndarray, counts) -> float:
    """Of the training counts, with each document's weights fitted by the same code."""
    topics = topics / topics.sum(axis=1, keepdims=True)
    fit = vbcore.fit_weights(topics.T, sample_weight=counts, tol=0.01)
    return float(np.exp(-fit.log_likelihood.sum() / counts.sum()))


def compare_topics(out: Path) -> None:
    folder = data_dir() / "sotu"
    peer = process_time("-c", SCRIPT, folder, N_TOPICS, out, repeats=2)
    command = ("-m", "vbcore", "topics", folder, "-k", N_TOPICS, "-o", out / "ours", "-q")
    ours = process_time(*command, "--threads", 1, repeats=5)

    model, saved = vbcore.load(out / "ours" / "model.vbcore"), np.load(out / "peer.npz")
    words, our_columns, peer_columns = np.intersect1d(
        np.asarray(model.vocabulary_).astype(str), saved["words"], return_indices=True
    )
    counts = vbcore.read_corpus(folder, vocabulary=words.tolist()).counts
    print_header("sotu, 20 topics, one thread", "process", "training perplexity, shared words")
    quality = perplexity(saved["topics"][:, peer_columns], counts)
    print_row("CountVectorizer and LatentDirichletAllocation", duration(peer), f"{quality:.0f}")
    quality = perplexity(model.topics_[:, our_columns], counts)
    print_row("vbcore topics, with its report", duration(ours), f"{quality:.0f}")
    print_row("ratio (target 3, aim 6)", f"{peer / ours:.1f}x", "")


def compare_start() -> None:
    bare = process_time("-c", "pass", repeats=10)
    ours = process_time("-m", "vbcore", "--help", repeats=10)
    print_header("bare interpreter", "vbcore --help", "target: 3 x bare + 100 ms")
    print_row(duration(bare), duration(ours), duration(3 * bare + 0.1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_topics(Path(scratch))
    compare_start()
