import gzip
import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse
from scipy.io import mmread, mmwrite
from sklearn.datasets import dump_svmlight_file

from tests.io.helpers import bags, in_chunks_of, write
from vbcore import read_corpus
from vbcore.io import InputError

COUNTS = np.array([[1, 0, 3, 0], [0, 0, 0, 0], [0, 2, 0, 7], [0, 0, 0, 0], [0, 0, 0, 0]])
BANNER = "%%MatrixMarket matrix coordinate real general\n"
values = st.one_of(
    st.just(0.0),
    st.integers(0, 10**17).map(float),
    st.integers(0, 10**9).map(lambda n: n / 1000),
    st.floats(0, 1e300),
)
matrices = arrays(np.float64, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=values)


def ldac_text(matrix):
    rows = [[f"{j}:{v}" for j, v in enumerate(row) if v][::-1] for row in matrix.tolist()]
    return "".join(" ".join([str(len(row)), *row]) + "\n" for row in rows)


def entry_lines(matrix):
    return [f"{i + 1} {j + 1} {matrix[i, j]}\n" for i, j in zip(*matrix.nonzero(), strict=True)]


def uci_text(matrix, lines=None):
    lines = lines or entry_lines(matrix)
    return "{}\n{}\n{}\n".format(*matrix.shape, len(lines)) + "".join(lines)


@given(matrix=matrices, chunk=st.integers(1, 99))
def test_ldac_gives_back_every_bit_wherever_chunks_fall(tmp_path, isa, matrix, chunk):
    write(tmp_path, "c.vocab", "".join(f"w{j}\n" for j in range(matrix.shape[1])))
    counts = in_chunks_of(chunk, read_corpus, write(tmp_path, "c.ldac", ldac_text(matrix))).counts
    assert np.array_equal(counts.toarray(), matrix)
    assert counts.has_canonical_format


@given(matrix=matrices, chunk=st.integers(1, 99), data=st.data())
def test_uci_gives_back_every_bit_in_any_order(tmp_path, isa, matrix, chunk, data):
    for lines in (entry_lines(matrix), data.draw(st.permutations(entry_lines(matrix)))):
        path = write(tmp_path, "c.uci", uci_text(matrix, lines))
        assert np.array_equal(in_chunks_of(chunk, read_corpus, path).counts.toarray(), matrix)


@pytest.mark.parametrize("name", ["c.ldac", "c.uci", "c.mtx", "c.svmlight"])
@given(data=st.data())
def test_a_damaged_file_gives_a_sound_matrix_or_a_one_line_error(tmp_path, isa, name, data):
    clean = {"c.uci": uci_text(COUNTS), "c.mtx": BANNER + uci_text(COUNTS)}
    text = clean.get(name, ldac_text(COUNTS).replace("0:", "4:"))
    at = data.draw(st.integers(0, len(text)))
    text = text[:at] + data.draw(st.text("0129 :.-e\t\né", max_size=4)) + text[at + 1 :]
    try:
        counts = read_corpus(write(tmp_path, name, text)).counts
    except InputError as error:
        message = str(error)
    else:
        counts.check_format(full_check=True)
        assert np.isfinite(counts.data).all()
        return
    assert name in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("c.ldac", "1 0:1\n\n3 0:1 1:1\n", 3, "promises 3 entries but holds 2"),
        ("c.dat", "1 0:1\n1 -1:2\n", 2, "expected word_id:count, found '-1:2'"),
        ("c.ldac", "1 0:nan\n", 1, "no finite count"),
        ("c.ldac", "1 0:-2\n", 1, "no finite count"),
        ("c.ldac", "1 0:1_0\n", 1, "no finite count"),
        ("c.ldac", "1 0:1\n1 2000000000:1\n", 2, "word id 2000000000 is outside"),
        ("c.txt", "2\n3\n4\n1 1 1\n2 2 1\n", 3, "promises 4 entries, but the file holds 2"),
        ("c.txt", "2\n3\n1\n1 1 1\n2 2 1\n", 5, "more entries than"),
        ("c.txt", "2\n3\n2\n1 0 1\n2 2 1\n", 4, "word id '0'"),
        ("c.uci", "2\n3\n2\n1 1 1\n3 2 1\n", 5, "document id '3'"),
        ("c.uci", "2\n3\n2\n1 1 1\n2 2\n", 5, "found fewer"),
        ("c.uci", "2\n3\n1\n1 1 1 1\n", 4, "found also"),
        ("c.uci", "2\nthree\n", 2, "expected the numbers"),
        ("c.uci", "2\n3\n", 2, "ends before its header"),
        ("c.uci", "99999999999\n3\n1\n1 1 1\n", 3, "documents are past the limit"),
        ("c.uci", "2\n999999999\n1\n1 1 1\n", 3, "words are past the limit"),
        ("c.uci", "2\n3\n99999999999999\n1 1 1\n", 3, "GiB of memory"),
        ("c.mtx", BANNER + "% note\n2 2 1\n1 1 -1\n", 4, "not a finite count"),
        ("c.mtx", BANNER.replace("real", "pattern") + "2 2 1\n3 1\n", 3, "out of bounds"),
        ("c.svmlight", "1 1:1\n" * 5 + "1 2:x\n1 1:1\n", 6, "expected a label"),
        ("c.svmlight", "1 1:1\n1 99999999999:1\n", 2, "expected a label"),
        ("c.svmlight", "1 1:1\n1 1:inf\n", 2, "not finite"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, name, text, line, cause):
    path = write(tmp_path, name, text)
    for chunk in (2**20, 14):
        with pytest.raises(InputError, match=cause) as caught:
            in_chunks_of(chunk, read_corpus, path)
        assert str(caught.value).startswith(f"{path}, line {line}: ")


def test_ldac_skips_blank_lines_and_adds_repeated_words(tmp_path):
    corpus = read_corpus(write(tmp_path, "c.txt", "3 1:2 0:0\t1:3 \r\n\r\n0\r\n\r\n"))
    assert corpus.counts.toarray().tolist() == [[0, 5], [0, 0]]
    assert corpus.counts.nnz == 1
    assert repr(corpus) == "<Corpus of 2 documents (1 empty), 2 words, 5 tokens; format ldac>"


@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        (sparse.csr_array(COUNTS), {"field": "integer"}),
        (sparse.csc_array(COUNTS / 4), {"comment": "by column"}),
        (sparse.csr_array(COUNTS > 0, dtype=int), {"field": "pattern"}),
        (sparse.csr_array(COUNTS @ COUNTS.T), {"symmetry": "symmetric"}),
        (COUNTS, {}),
    ],
)
def test_every_kind_of_matrix_market_loads(tmp_path, matrix, options):
    mmwrite(tmp_path / "c.mtx", matrix, **options)
    assert (read_corpus(tmp_path / "c.mtx").counts != sparse.csr_array(matrix)).nnz == 0


def test_a_matrix_of_genes_by_cells_is_turned_round(tmp_path):
    mmwrite(tmp_path / "matrix.mtx", sparse.csc_array(COUNTS.T))
    features = "".join(f"ENSG{j}\t{gene}\tGene Expression\n" for j, gene in enumerate("ABCD"))
    write(tmp_path, "features.tsv.gz", gzip.compress(features.encode()))
    corpus = read_corpus(tmp_path)
    assert corpus.vocabulary == list("ABCD")
    assert np.array_equal(corpus.counts.toarray(), COUNTS)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_npz_loads(tmp_path, kind):
    sparse.save_npz(tmp_path / "c.npz", kind(COUNTS))
    packed = write(tmp_path, "c.npz.gz", gzip.compress((tmp_path / "c.npz").read_bytes()))
    for path in (tmp_path / "c.npz", packed):
        assert np.array_equal(read_corpus(path).counts.toarray(), COUNTS)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"indices": [0, 9]}, "holds index 9"),
        ({"data": [1, -1]}, "Negative values"),
        ({"shape": [1, 10**12]}, "past the limit"),
        ({"data": np.array([1, None])}, "save_npz"),
        ({"format": "other"}, "save_npz"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, change, cause):
    parts = {"format": "csr", "shape": [1, 2], "data": [1, 1], "indices": [0, 1], "indptr": [0, 2]}
    np.savez(tmp_path / "c.npz", **parts | change)
    with pytest.raises(InputError, match=cause):
        read_corpus(tmp_path / "c.npz")


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_ids_may_start_at_0_or_1(tmp_path, zero_based):
    file = io.BytesIO()
    dump_svmlight_file(COUNTS, np.full(5, -1), file, zero_based=zero_based)
    write(tmp_path, "vocab.txt", "a\nb\nc\nd\n")
    corpus = read_corpus(write(tmp_path, "c.txt", file.getvalue()))
    assert bags(corpus) == [{"a": 1, "c": 3}, {}, {"b": 2, "d": 7}, {}, {}]


def test_svmlight_that_does_not_show_its_first_id_asks(tmp_path):
    path = write(tmp_path, "c.svm", "1 1:5\n")
    with pytest.raises(InputError, match="could start at 0 or at 1"):
        read_corpus(path, vocabulary=["a", "b"])
    assert bags(read_corpus(path, vocabulary=["a", "b"], first_id=0)) == [{"b": 5}]
    assert bags(read_corpus(path, vocabulary=["a", "b"], first_id=1)) == [{"a": 5}]
    assert bags(read_corpus(path, vocabulary=["0", "1"])) == [{"1": 5}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("vocab.x.txt", "a\nb\nc\nd\n\n"),
        ("vocab.txt", "a\n\nb\nc\nd"),
        ("docword.x.txt.vocab", "5\n1\tb\t1\n0\ta\t1\n3\td\t1\n2\tc\t1\n"),
        ("genes.csv", "ensembl,symbol\nE1,a\nE2,b\nE3,c\nE4,d\n"),
    ],
)
def test_a_vocabulary_beside_the_counts_is_found(tmp_path, name, text):
    write(tmp_path, name, text)
    path = write(tmp_path, "docword.x.txt", uci_text(COUNTS))
    assert read_corpus(path).vocabulary == list("abcd")


def test_a_vocabulary_of_the_wrong_size_is_refused(tmp_path):
    write(tmp_path, "vocab.txt", "a\nb\nc\n")
    with pytest.raises(InputError, match=r"4 columns, but .*vocab.txt has 3 words"):
        read_corpus(write(tmp_path, "c.uci", uci_text(COUNTS)))
    with pytest.raises(InputError, match="line 3: word id 3 is outside 0 to 2"):
        read_corpus(write(tmp_path, "c.ldac", ldac_text(COUNTS)))


def test_counts_with_their_own_words_are_mapped_by_word(tmp_path):
    words = write(tmp_path, "words", "a\nb\nc\nd\n")
    path = write(tmp_path, "c.ldac", ldac_text(COUNTS))
    corpus = read_corpus(path, vocabulary=["d", "z", "a"], vocabulary_file=words)
    assert corpus.counts.toarray()[:3].tolist() == [[0, 0, 1], [0, 0, 0], [7, 0, 0]]
    assert corpus.unknown_share == 5 / 13


def test_counts_without_words_are_mapped_by_position(tmp_path):
    corpus = read_corpus(write(tmp_path, "c.ldac", ldac_text(COUNTS)), vocabulary=["a", "a", "c"])
    assert np.array_equal(corpus.counts.toarray(), COUNTS[:, :3])
    assert corpus.unknown_share == 7 / 13
    with pytest.raises(InputError, match="4 columns, the vocabulary 3 words"):
        read_corpus(write(tmp_path, "c.uci", uci_text(COUNTS)), vocabulary=["a", "b", "c"])


def test_reading_imports_neither_scikit_learn_nor_pandas(tmp_path):
    paths = [write(tmp_path, "c.ldac", "1 0:1\n"), write(tmp_path, "t.csv", "text\nsome café\n")]
    script = (
        "import sys, vbcore; [vbcore.read_corpus(path) for path in sys.argv[1:]]; "
        "sys.exit(bool({'sklearn', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script, *paths], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "shape", "n_tokens"),
    [
        ("ap/ap.dat", (2246, 10473), 435_838),
        ("nips/docword.nips.txt.gz", (1500, 12419), 1_932_365),
        ("ungd/ungd.ldac.gz", (10568, 21238), 14_622_684),
        ("pbmc/counts.mtx.gz", (3774, 16791), 7_500_459),
    ],
)
def test_public_corpora_have_their_published_sizes(data_dir, name, shape, n_tokens):
    corpus = read_corpus(data_dir / name)
    assert (corpus.counts.shape, corpus.counts.sum()) == (shape, n_tokens)
    assert not corpus.vocabulary[-1].isdecimal()


@pytest.mark.parametrize(
    ("name", "line", "promised", "held"),
    [
        ("bigartm/docword.parser_test.txt", 3, 6, 5),
        ("gensim/test_mmcorpus_no_index.mm", 2, 28, 22),
        ("gensim/test_mmcorpus_no_index.mm.bz2", 2, 28, 22),
        ("gensim/test_mmcorpus_no_index.mm.gz", 2, 28, 22),
    ],
)
def test_other_tools_files_that_lack_entries_are_refused(data_dir, name, line, promised, held):
    with pytest.raises(InputError, match=f"line {line}: .* {promised} entries, .* holds {held}"):
        read_corpus(data_dir / "formats" / name)


def test_files_written_by_other_tools_load(data_dir):
    folder = data_dir / "formats"
    expected = mmread(folder / "gensim/testcorpus.mm").toarray()
    for suffix in ("mm", "uci", "blei", "svmlight", "txt"):
        counts = read_corpus(folder / f"gensim/testcorpus.{suffix}").counts.toarray()
        assert np.array_equal(counts @ counts.T, expected @ expected.T)
    assert read_corpus(folder / "gensim/test_corpus_small.mm").counts.sum() == 21
    assert len(read_corpus(folder / "sklearn/svmlight_classification.txt")) == 6
    assert len(read_corpus(folder / "sklearn/svmlight_multilabel.txt")) == 4
