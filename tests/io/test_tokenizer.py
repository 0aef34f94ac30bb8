import collections
import dataclasses
import itertools
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io.helpers import bags, write
from vbcore import read_corpus
from vbcore.io import InputError, Tokenizer
from vbcore.io.tokenizer import WordCounter


def count(texts, tokenizer):
    counter = WordCounter(tokenizer)
    indptr, indices, values = counter.count([text.encode() for text in texts])
    words = list(counter.columns)
    return [
        {words[indices[i]]: values[i] for i in range(*span)} for span in itertools.pairwise(indptr)
    ]


def plain_tokens(text, tokenizer):
    units = []
    for character in text:
        kind = tokenizer.kind_of(character)
        if kind == "mark" and units:
            units[-1][1] += character
        else:
            units.append([kind, character])
    for kind, run in itertools.groupby(units, key=lambda unit: unit[0]):
        pieces = [piece for _, piece in run]
        if kind == "letter":
            yield "".join(pieces)
        elif kind == "ideograph":
            yield from [a + b for a, b in itertools.pairwise(pieces)] or pieces


characters = st.one_of(
    st.sampled_from("abAB _1.é\u0301\u3099日本か😀\0"), st.characters(codec="utf-8")
)


@given(texts=st.lists(st.text(characters, max_size=60), max_size=6), pretokenized=st.booleans())
def test_the_kernel_counts_what_plain_python_does(isa, texts, pretokenized):
    rules = Tokenizer(pretokenized, min_length=1, keep_numbers=True, stop_words=None)
    expected = [
        collections.Counter(filter(None, map(rules.normalise, plain_tokens(text, rules))))
        for text in texts
    ]
    assert count(texts, rules) == expected


def test_many_long_words_that_share_a_start_stay_apart(isa):
    words = [f"internationalis{i}" for i in range(20_000)]
    assert count([" ".join(words * 2)], Tokenizer()) == [dict.fromkeys(words, 2)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("पानी किताब विद्यालय", {"पानी": 1, "किताब": 1, "विद्यालय": 1}),
        ("café CAFÉ " + unicodedata.normalize("NFD", "café"), {"café": 3}),
        ("\ufb01sh fi\xadsh \uff26\uff29\uff33\uff28", {"fish": 3}),
        ("İstanbul istanbul", {"istanbul": 2}),
        (
            "The nation\u2019s banks don't—lend 1,000 x b2b",
            {"nation": 1, "banks": 1, "lend": 1, "b2b": 1},
        ),
        ("_new_york_ ___", {"new_york": 1}),
        ("東京都、水 tokyo東京", {"東京": 2, "京都": 1, "水": 1, "tokyo": 1}),
        ("x" * 5000 + " river " + "é" * 5000 + " 水" + "\u0301" * 5000, {"river": 1}),
    ],
    ids=range(8),
)
def test_words_are_whole_and_spelled_one_way(isa, text, expected):
    assert count([text], Tokenizer()) == [expected]


def test_each_setting_takes_effect():
    text = ["The Ox ate 12 C++ x"]
    assert count(text, Tokenizer(lowercase=False, stop_words=["The"])) == [{"Ox": 1, "ate": 1}]
    assert count(text, Tokenizer(min_length=3, stop_words=None)) == [{"the": 1, "ate": 1}]
    assert count(text, Tokenizer(keep_numbers=True)) == [{"ox": 1, "ate": 1, "12": 1}]
    assert count(text, Tokenizer(pretokenized=True)) == [dict.fromkeys(text[0].split(), 1)]


@pytest.mark.parametrize(
    "bad", [{"min_length": 0}, {"max_document_share": 2}, {"stop_words": "x"}, {"max_words": 1.5}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Tokenizer(**bad)


@pytest.fixture
def sixty(tmp_path):
    lines = [f"everywhere pair{i // 2} single{i} third{i % 3}" for i in range(60)]
    return write(tmp_path, "sixty.txt", "\n".join(lines))


def test_by_default_the_rarest_and_commonest_words_go(sixty):
    expected = [f"pair{i}" for i in range(30)] + ["third0", "third1", "third2"]
    assert read_corpus(sixty).vocabulary == sorted(expected)


def test_frequency_limits_can_be_set(sixty):
    def words(**settings):
        return read_corpus(sixty, tokenizer=Tokenizer(**settings)).vocabulary

    assert len(words(min_documents=1, max_document_share=1)) == 94
    assert words(min_documents=20, max_document_share=1 / 3) == ["third0", "third1", "third2"]
    assert words(max_words=3) == ["third0", "third1", "third2"]
    with pytest.raises(InputError, match="no word is left"):
        words(min_documents=61)


def test_default_limits_spare_a_small_vocabulary_used_everywhere(tmp_path):
    assert read_corpus(write(tmp_path, "t.txt", "red blue\n" * 99)).vocabulary == ["blue", "red"]


def test_saved_settings_read_new_text_the_same_way(tmp_path, sixty):
    old = read_corpus(sixty)
    saved = Tokenizer(**json.loads(json.dumps(dataclasses.asdict(old.tokenizer))))
    assert saved == old.tokenizer
    again = read_corpus(sixty, vocabulary=old.vocabulary, tokenizer=saved)
    assert (again.counts != old.counts).nnz == 0
    path = write(tmp_path, "new.txt", "The PAIR3 everywhere pair3 third1\nzebra\n")
    new = read_corpus(path, vocabulary=old.vocabulary, tokenizer=saved)
    assert bags(new) == [{"pair3": 2, "third1": 1}, {}]
    assert new.unknown_share == 1 / 4
    assert "25.0% unknown" in repr(new)
