"""Files that could pass for something else. Each is read as meant, or refused."""

import json
import shutil

import pytest

from tests.io.helpers import bags, in_chunks_of, write
from vbcore import read_corpus
from vbcore.io import InputError, read_table

BAGS = [{"green": 1, "river": 1}, {"red": 1, "barn": 1}]
RECORDS = [{"id": "a", "text": "green river"}, {"id": "b", "text": "red barn"}]


@pytest.mark.parametrize(
    "content",
    [
        "café crème\n".encode() + b"it\x92s\n",
        b"\xef\xbb\xbfplain\nit\x92s \x93so\x94\n",
        "crème brûlée\ncafé".encode()[:-1],
    ],
)
def test_a_stray_byte_in_utf8_is_named_and_garbles_nothing(tmp_path, content):
    with pytest.raises(InputError, match="line 2: the file is UTF-8, but"):
        read_corpus(write(tmp_path, "t.txt", content))


def test_utf8_long_after_a_stray_byte_is_not_garbled(tmp_path):
    path = write(tmp_path, "t.txt", b"it\x92s\n" + b"plain\n" * 40 + "café crème\n".encode())
    with pytest.raises(InputError, match="line 42: UTF-8 follows Windows-1252"):
        in_chunks_of(64, read_corpus, path)


def test_windows_1252_may_spell_a_utf8_character_by_chance(tmp_path):
    assert read_corpus(write(tmp_path, "t.txt", "„groß“".encode("cp1252"))).vocabulary == ["groß"]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"status": "ok", "data": RECORDS}),
        json.dumps({"data": RECORDS}, indent=1),
        json.dumps({"id": ["a", "b"], "text": ["green river", "red barn"]}),
        "\n".join(json.dumps({"id": r["id"], "lang": "en", "post": r}) for r in RECORDS),
        '{"id": "a", "text": ["It is so green.", "It is a river."]}\n'
        '{"id": "b", "text": ["It is a red barn."]}',
    ],
    ids=["wrapped", "indented", "columns", "nested", "sentences"],
)
def test_json_layouts_give_the_same_documents(tmp_path, text):
    corpus = read_corpus(write(tmp_path, "t.json", text))
    assert (corpus.ids, bags(corpus)) == (["a", "b"], BAGS)


def test_a_json_nan_is_no_word(tmp_path):
    path = write(tmp_path, "t.jsonl", '{"text": "green river"}\n{"text": NaN}\n')
    assert bags(read_corpus(path)) == [BAGS[0], {}]


def test_a_short_first_message_is_no_header(tmp_path):
    text = "ham\tOk lar\nspam\tFree entry in a weekly draw to win\nham\tHe lives around here now\n"
    assert len(read_corpus(write(tmp_path, "t.tsv", text))) == 3


def test_a_doubtful_header_of_one_column_is_noted(tmp_path):
    corpus = read_corpus(write(tmp_path, "t.csv", "Great\ngreen river\nred barn\n"))
    assert "'Great'" in corpus.notes[0]


@pytest.mark.parametrize("answers", [("great stuff", "awful"), ("质量很好", "太差了")])
def test_short_answers_beside_scores_are_text(tmp_path, answers):
    text = "id,stars,price,votes,opinion\n1,5,3.2,1,{}\n2,1,4.5,0,{}\n".format(*answers)
    assert read_corpus(write(tmp_path, "t.csv", text)).excerpts == list(answers)


def test_a_stray_quotation_mark_swallows_no_rows(tmp_path):
    text = 'id\ttext\n1\t"I came\n2\tgreen river\n3\tand left"\n4\tred barn\n'
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read_corpus(write(tmp_path, "t.tsv", text))


@pytest.mark.parametrize("archive", [None, "zip"])
def test_a_readme_does_not_stand_in_for_the_table_beside_it(tmp_path, archive):
    folder = tmp_path / "in"
    write(folder, "data.csv", "id,text\na,green river\nb,red barn\n")
    write(folder, "README.txt", "About these data")
    path = shutil.make_archive(str(folder), archive, folder) if archive else folder
    assert bags(read_corpus(path)) == BAGS


def test_a_header_from_savetxt_names_the_columns(tmp_path):
    table = read_table(write(tmp_path, "t.txt", "# x y\n1.0 2.0\n3.0 4.0\n"))
    assert (table.columns, table.values.tolist()) == (["x", "y"], [[1, 2], [3, 4]])


def test_text_that_starts_late_is_not_passed_over(tmp_path):
    text = "id,agrees,why\n" + "1,yes,\n" * 300 + "2,no,the service was very slow indeed\n" * 50
    path = write(tmp_path, "t.csv", text)
    with pytest.raises(InputError, match="'agrees', 'why' could each be the text"):
        read_corpus(path)
    assert read_corpus(path, text_column="agrees").vocabulary == ["yes"]


def test_joined_files_give_no_row_for_the_second_header(tmp_path):
    text = "\ufeffid,text\na,green river\n\ufeffid,text\nb,red barn\n"
    assert bags(read_corpus(write(tmp_path, "t.csv", text))) == BAGS
    table = read_table(write(tmp_path, "n.csv", "x,y\n1,2\nx,y\n3,4\n"))
    assert table.values.tolist() == [[1, 2], [3, 4]]


def test_a_missing_text_is_no_word(tmp_path):
    path = write(tmp_path, "t.csv", "id,text\na,green river\nb,NA\nc,NULL\n")
    assert bags(read_corpus(path)) == [BAGS[0], {}, {}]
