"""Topic models side by side: one thread, the same priors, and one scorer for all.

    python -m bench.peers.topics [fit] [transform] [gensim] [threads] [memory]

With no argument it runs them all, in about a quarter of an hour.
"""

import sys
import time
import tracemalloc
from functools import partial

import numpy as np
from sklearn.decomposition import LatentDirichletAllocation

import vbcore
from bench.corpora import completion_perplexity, load_split
from bench.harness import duration, print_header, print_row, timed

ALPHA, ETA = 0.1, 0.01
CASES = [("AP", 20), ("AP", 100), ("NIPS", 50), ("20ng", 50), ("StackOverflow", 20)]


def ours(k, n_jobs=1, doc_topic_prior=ALPHA, **settings):
    return vbcore.AspectModel(
        k,
        doc_topic_prior=doc_topic_prior,
        topic_word_prior=ETA,
        n_jobs=n_jobs,
        random_state=0,
        **settings,
    )


def scikit_learn(k):
    return LatentDirichletAllocation(k, doc_topic_prior=ALPHA, topic_word_prior=ETA, random_state=0)


def fit_tomotopy(counts, k):
    """Only the sweeps are timed, not the loading of documents."""
    import tomotopy

    model = tomotopy.LDAModel(k=k, alpha=ALPHA, eta=ETA, seed=0)
    model.optim_interval = 0  # or it would learn alpha
    tokens = np.repeat(counts.indices, counts.data.astype(int)).astype(str)
    for document in np.split(tokens, counts.sum(axis=1).astype(int).cumsum()[:-1]):
        model.add_doc(document.tolist(), ignore_empty_words=True)
    start = time.perf_counter()
    model.train(1000, workers=1)
    seconds = time.perf_counter() - start
    topics = np.empty((k, counts.shape[1]))
    topics[:, list(map(int, model.used_vocabs))] = [model.get_topic_word_dist(i) for i in range(k)]
    return seconds, topics


def compare_fits():
    tables = {"tomotopy": [], "scikit-learn": [], "prior": []}
    for name, k in CASES:
        split = load_split(name)
        case, counts = f"{name}, {k}", split.train
        seconds, model = timed(partial(ours(k).fit, counts))
        own = (duration(seconds), f"{completion_perplexity(model.topics_, split):.0f}")

        rival = scikit_learn(k)
        peers = {
            "tomotopy": fit_tomotopy(counts, k),
            "scikit-learn": timed(lambda: rival.fit(counts).components_),  # noqa: B023
        }
        for peer, (theirs, topics) in peers.items():
            quality = f"{completion_perplexity(topics, split):.0f}"
            tables[peer].append((case, duration(theirs), quality, *own, f"{theirs / seconds:.0f}x"))

        slower, learner = timed(partial(ours(k, doc_topic_prior="auto").fit, counts))
        quality = f"{completion_perplexity(learner.topics_, split):.0f}"
        sweeps = f"{model.n_iter_}, {learner.n_iter_}"
        tables["prior"].append(
            (case, *own, duration(slower), quality, sweeps, f"{slower / seconds - 1:+.0%}")
        )
        print(f"{case} done", file=sys.stderr)

    headers = {
        "tomotopy": ("tomotopy", "perplexity", "vbcore", "perplexity", "faster"),
        "scikit-learn": ("scikit-learn", "perplexity", "vbcore", "perplexity", "faster"),
        "prior": ("fixed prior", "perplexity", "learned prior", "perplexity", "sweeps", "cost"),
    }
    for key, rows in tables.items():
        print_header("corpus, K", *headers[key])
        for row in rows:
            print_row(*row)


def compare_transforms():
    print_header("corpus, K", "scikit-learn's `transform`", "vbcore's", "faster")
    for name, k in CASES:
        counts = load_split(name).train
        models = (scikit_learn(k).fit(counts), ours(k).fit(counts))
        theirs, mine = (timed(partial(model.transform, counts))[0] for model in models)
        print_row(f"{name}, {k}", duration(theirs), duration(mine), f"{theirs / mine:.0f}x")


def compare_gensim():
    from gensim.matutils import Sparse2Corpus
    from gensim.models import LdaModel

    print_header("corpus, K", "gensim, 10 passes", "perplexity", "vbcore", "perplexity", "faster")
    for name, k in CASES:
        split = load_split(name)
        corpus = list(Sparse2Corpus(split.train, documents_columns=False))
        settings = {"alpha": [ALPHA] * k, "eta": ETA, "passes": 10, "eval_every": None}
        theirs, rival = timed(partial(LdaModel, corpus, k, random_state=0, **settings))
        seconds, model = timed(partial(ours(k).fit, split.train))
        qualities = [completion_perplexity(t, split) for t in (rival.get_topics(), model.topics_)]
        cells = (duration(theirs), f"{qualities[0]:.0f}", duration(seconds), f"{qualities[1]:.0f}")
        print_row(f"{name}, {k}", *cells, f"{theirs / seconds:.0f}x")


def compare_threads():
    print_header("corpus, K", "one thread", "two threads", "faster", "same bits")
    counts = load_split("NIPS").train
    for k in (50, 100):
        (one, first), (two, second) = (timed(partial(ours(k, n).fit, counts), 3) for n in (1, 2))
        same = np.array_equal(first.topics_, second.topics_)
        print_row(f"NIPS, {k}", duration(one), duration(two), f"{one / two:.2f}x", same)


def measure_memory(working_memory):
    """The peak of what a fit allocates, the model included."""
    split = load_split("ungd")
    model = ours(100, working_memory=working_memory)
    tracemalloc.start()
    seconds, _ = timed(partial(model.fit, split.train), 1e-9)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    quality = completion_perplexity(model.topics_, split)
    return f"{peak:.0f} MiB", duration(seconds), model.n_iter_, f"{quality:.1f}"


def compare_memory():
    print_header("`working_memory`, ungd, 100", "peak", "time", "sweeps", "perplexity")
    for label, size in (("no cap", 1e6), ("1024 (default)", 1024), ("256", 256)):
        print_row(label, *measure_memory(size))


PARTS = {
    "fit": compare_fits,
    "transform": compare_transforms,
    "gensim": compare_gensim,
    "threads": compare_threads,
    "memory": compare_memory,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
