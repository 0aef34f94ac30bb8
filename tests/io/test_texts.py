import bz2
import gzip
import io
import json
import lzma
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.io.helpers import bags, in_chunks_of, write
from vbcore import read_corpus
from vbcore.io import CorpusStream, InputError, Tokenizer, files

TEXT = "Où est l'été à Noël ?\n\nLe cœur « déjà » brûlé\n"
BAGS = [
    dict.fromkeys(["où", "est", "été", "noël"], 1),
    {},
    dict.fromkeys(["le", "cœur", "déjà", "brûlé"], 1),
]


def zipped(content, name="inner.txt"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_any_usual_encoding_and_line_end_reads_the_same(tmp_path, encoding, newline):
    path = write(tmp_path, "t.txt", (TEXT + "\n").replace("\n", newline).encode(encoding))
    assert bags(read_corpus(path)) == BAGS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_may_first_appear_late_and_chunks_may_split_characters(tmp_path, encoding):
    path = write(tmp_path, "t.txt", ("plain words\r\n" * 20 + TEXT * 3).encode(encoding))
    for chunk in range(64, 96, 2):
        assert bags(in_chunks_of(chunk, read_corpus, path))[20:] == BAGS * 3


def test_another_encoding_can_be_named(tmp_path):
    path = write(tmp_path, "t.txt", "\n".join(["plain", "привет мир"]).encode("cp1251"))
    assert read_corpus(path, encoding="cp1251").vocabulary == ["plain", "мир", "привет"]
    assert "Windows-1252" in read_corpus(path).notes[0]
    with pytest.raises(InputError, match="line 2: this is not utf-8 text"):
        read_corpus(path, encoding="utf-8")
    with pytest.raises(InputError, match="no encoding named"):
        read_corpus(path, encoding="klingon")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_compressed_files_read_the_same_unless_cut_short(tmp_path, compress):
    packed = compress(TEXT.encode())
    assert bags(read_corpus(write(tmp_path, "t", packed))) == BAGS
    with pytest.raises(InputError, match="damaged or cut short"):
        read_corpus(write(tmp_path, "t", packed[:-9]))
    with pytest.raises(InputError, match="damaged or cut short"):
        read_corpus(write(tmp_path, "t", packed[:44] + b"damage" + packed[50:]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no documents"),
        (b"the of and\n", "no word is left"),
        (b"one\ntwo\0three\n", "line 2: a zero byte"),
        (b"%PDF-1.7 words", "a PDF file"),
        (zipped("", "[Content_Types].xml"), "an Office file"),
        (bytes(range(1, 256)), "not UTF-8, UTF-16 or Windows-1252"),
    ],
    ids=range(6),
)
def test_what_is_not_text_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_corpus(write(tmp_path, "t.txt", content))


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="line 3: the line is past the limit"):
        in_chunks_of(16, read_corpus, write(tmp_path, "t.txt", "aa\nbb\n" + "c" * 200))


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_a_folder_gives_a_row_for_each_text_file_in_order_of_name(tmp_path, archive):
    folder = tmp_path / "in"
    write(folder, "sub/c.txt.gz", gzip.compress("brûlé".encode("utf-16")))
    write(folder, "b.txt", "")
    write(folder, "a.md", "déjà\nvu  déjà".encode("cp1252"))
    for other in (".DS_Store", ".git/config", "Thumbs.db", "photo.jpg"):
        write(folder, other, b"\0\1")
    corpus = read_corpus(shutil.make_archive(str(folder), archive, folder) if archive else folder)
    assert corpus.ids == ["a.md", "b.txt", "sub/c.txt.gz"]
    assert bags(corpus) == [{"déjà": 2, "vu": 1}, {}, {"brûlé": 1}]
    assert corpus.excerpts == ["déjà vu déjà", "", "brûlé"]
    assert "photo.jpg" in corpus.notes[0]


def test_a_folder_without_text_is_refused(tmp_path):
    write(tmp_path, "a.pdf", "x")
    write(tmp_path, "b.pdf", "x")
    with pytest.raises(InputError, match=r"other text file here .*a\.pdf"):
        read_corpus(tmp_path)


def test_an_excerpt_is_short(tmp_path):
    (excerpt,) = read_corpus(write(tmp_path, "t.txt", "é" * 999 + " river")).excerpts
    assert excerpt == "é" * 239 + "…"


def test_a_vocabulary_file_picks_the_words_of_text(tmp_path):
    words = write(tmp_path, "words", "Noël\nthe\nzebra\n")
    corpus = read_corpus(write(tmp_path, "t.txt", "the noël river river"), vocabulary=words)
    assert (corpus.vocabulary, corpus.unknown_share) == (["noël", "the", "zebra"], 0.5)
    assert corpus.counts.toarray().tolist() == [[1, 1, 0]]


RECORDS = [
    {"lang": "fr", "id": 7, "body": "déjà vu\n\ud83d"},
    {"id": 7, "body": None},
    {"id": "x", "body": "green river", "tags": {}},
]


@pytest.mark.parametrize(
    "text",
    ["\n\n".join(map(json.dumps, RECORDS)), json.dumps(RECORDS), json.dumps(RECORDS, indent=1)],
)
def test_json_records_give_their_text_and_ids(tmp_path, text):
    corpus = read_corpus(write(tmp_path, "t.json", text))
    assert corpus.ids == ["7", "7", "x"]
    assert bags(corpus) == [{"déjà": 1, "vu": 1}, {}, {"green": 1, "river": 1}]


def test_json_lists_are_tokens(tmp_path):
    path = write(tmp_path, "t.txt", '{"words": ["C++", "New York", "the"]}\n{"words": []}\n')
    assert bags(read_corpus(path)) == [{"C++": 1, "New_York": 1, "the": 1}, {}]


@pytest.mark.parametrize(
    "bad", ['{"text": "cut', "[1]", '{"text": {}}', "[" * 100_000], ids=range(4)
)
def test_a_bad_json_line_is_named(tmp_path, bad):
    with pytest.raises(InputError, match=r"t\.jsonl, line 3: "):
        read_corpus(write(tmp_path, "t.jsonl", f'{{"text": "good words"}}\n\n{bad}\n'))


@given(
    documents=st.lists(st.lists(st.sampled_from(["a", "b", "cc", "dd", "e"]), max_size=5)),
    chunk=st.integers(1, 40),
)
def test_finished_blocks_stack_to_the_counts(tmp_path, documents, chunk):
    documents = [*documents, ["a"], ["a"]]
    path = write(tmp_path, "t.txt", "\n".join(map(" ".join, documents)))
    stream = CorpusStream(path, tokenizer=Tokenizer(pretokenized=True, min_documents=2))
    blocks = in_chunks_of(chunk, list, stream)
    words = sorted(w for w in set().union(*documents) if sum(w in d for d in documents) >= 2)
    assert stream.words == words
    counts = sparse.vstack([stream.finish(block.counts) for block in blocks]).toarray()
    assert np.array_equal(counts, [[d.count(w) for w in words] for d in documents])
    assert [i for block in blocks for i in block.ids] == [str(i + 1) for i in range(len(documents))]


@pytest.mark.parametrize("name", ["c.ldac", "c.uci", "c.txt", "c.csv"])
def test_a_stream_holds_a_block_and_not_the_file(tmp_path, name):
    def peak(n):
        text = {
            "c.ldac": "2 0:1 1:1\n" * n,
            "c.uci": f"{n}\n2\n{n}\n" + "".join(f"{i + 1} 1 1\n" for i in range(n)),
            "c.txt": "green river\n" * n,
            "c.csv": "id,text\n" + "1,green river\n" * n,
        }
        stream = CorpusStream(write(tmp_path, name, text[name]))
        tracemalloc.start()
        assert in_chunks_of(4096, sum, (block.counts.shape[0] for block in stream)) == n
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(2_000) + 100_000 > peak(20_000)


def test_a_stream_refuses_entries_that_leave_their_order_late(tmp_path):
    path = write(tmp_path, "c.uci", "9\n1\n9\n" + "".join(f"{i} 1 1\n" for i in "234567891"))
    with pytest.raises(InputError, match="not in order of document"):
        in_chunks_of(12, list, CorpusStream(path))


def test_public_text_loads(data_dir):
    assert len(read_corpus(data_dir / "sotu")) == 233
    assert len(read_corpus(data_dir / "tables/inaugural.csv")) == 60
    titles = read_corpus(
        data_dir / "stackoverflow/docs.txt", tokenizer=Tokenizer(pretokenized=True)
    )
    assert (titles.counts.shape, titles.counts.sum()) == ((16407, 2303), 82_342)
