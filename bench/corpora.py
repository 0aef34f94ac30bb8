"""The public corpora, and a completion scorer that shares no code with vbcore."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

import vbcore
from bench.harness import data_dir
from vbcore.io import Tokenizer

FILES = {
    "AP": "ap/ap.dat",
    "NIPS": "nips/docword.nips.txt.gz",
    "20ng": "20ng/train.ldac",
    "StackOverflow": "stackoverflow/docs.txt",
    "ungd": "ungd/ungd.ldac.gz",
}


class Split(NamedTuple):
    train: sparse.csr_array
    #: The two halves of each held-out document.
    seen: sparse.csr_array
    scored: sparse.csr_array


def load_split(name: str) -> Split:
    """Hold out a fifth of the documents, or fewer if that passes 200,000 tokens."""
    as_it_stands = Tokenizer(pretokenized=True) if name == "StackOverflow" else None
    counts = vbcore.read_corpus(data_dir() / FILES[name], tokenizer=as_it_stands).counts
    rng = np.random.default_rng(0)
    order = rng.permutation(counts.shape[0])
    n_test = int(counts.shape[0] * min(0.2, 200_000 / counts.sum()))
    train, test = counts[np.sort(order[n_test:])], counts[order[:n_test]]
    # Some tools drop words that they never saw.
    used = train.sum(axis=0) > 0
    train, test = train[:, used], test[:, used]
    seen = test.copy()
    seen.data = rng.binomial(test.data.astype(int), 0.5).astype(float)
    return Split(train, seen, test - seen)


def completion_perplexity(topics: np.ndarray, split: Split, alpha: float = 0.1) -> float:
    """Fit weights to one half by 50 smoothed EM steps, and score the other half."""
    by_word = np.ascontiguousarray((topics / topics.sum(axis=1, keepdims=True)).T, np.float64)
    total = 0.0
    for d in range(split.seen.shape[0]):
        (words, counts), (scored_words, scored_counts) = (
            (half.indices[entries], half.data[entries])
            for half in (split.seen, split.scored)
            for entries in [slice(half.indptr[d], half.indptr[d + 1])]
        )
        rows, weights = by_word[words], np.full(len(topics), 1 / len(topics))
        for _ in range(50):
            weights = alpha + weights * (counts / (rows @ weights) @ rows)
            weights /= weights.sum()
        total += scored_counts @ np.log(by_word[scored_words] @ weights)
    return float(np.exp(-total / split.scored.sum()))
