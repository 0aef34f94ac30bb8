"""Reading each format, on generated data."""

import gzip
import json

import numpy as np
import pytest
from scipy import sparse

from bench.peers.reading import write_uci
from vbcore.io import CorpusStream, read_corpus, read_table

N_WORDS = 5000


@pytest.fixture(scope="module", params=[20, 5000], ids=["small", "large"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    rng = np.random.default_rng(0)
    tokens = rng.zipf(1.2, (request.param, 100)) % N_WORDS
    rows = np.repeat(np.arange(len(tokens)), tokens.shape[1])
    counts = sparse.coo_array((np.ones(tokens.size, int), (rows, tokens.ravel()))).tocsr()
    texts = [" ".join(map("word{}".format, row)) for row in tokens.tolist()]
    lil = counts.tolil()
    ldac = "".join(
        f"{len(words)} {' '.join(map('{}:{}'.format, words, values))}\n"
        for words, values in zip(lil.rows, lil.data, strict=True)
    )
    for name, text in {
        "c.ldac": ldac,
        "c.svmlight": ldac,
        "lines.txt": "\n".join(texts),
        "text.csv": "id,text\n" + "".join(f'{i},"{text}"\n' for i, text in enumerate(texts)),
        "text.jsonl": "\n".join(json.dumps({"text": text}) for text in texts),
    }.items():
        (folder / name).write_text(text)
    (folder / "c.ldac.gz").write_bytes(gzip.compress(ldac.encode(), 1))
    write_uci(counts, folder / "c.uci")
    sparse.save_npz(folder / "c.npz", counts)
    header = ",".join(f"word{j}" for j in range(100))
    dense = counts[:, :100].toarray()
    np.savetxt(folder / "counts.csv", dense, "%d", ",", header=header, comments="")
    np.savetxt(folder / "numbers.csv", rng.normal(size=(len(tokens), 20)), "%.6f", ",")
    (folder / "files").mkdir()
    for i, text in enumerate(texts[:1000]):
        (folder / f"files/{i}.txt").write_text(text)
    return folder


@pytest.mark.parametrize(
    "name",
    [
        *("c.ldac", "c.ldac.gz", "c.uci", "c.svmlight", "c.npz", "counts.csv"),
        *("lines.txt", "text.csv", "text.jsonl", "files"),
    ],
)
def test_read_corpus(benchmark, folder, name):
    assert benchmark(read_corpus, folder / name).counts.nnz > 0


def test_stream(benchmark, folder):
    stream = CorpusStream(folder / "c.ldac")
    assert benchmark(lambda: sum(len(block.ids) for block in stream)) == stream.n_documents


def test_read_table(benchmark, folder):
    assert benchmark(read_table, folder / "numbers.csv").values.shape[1] == 20
