import csv
import io
import random
import re
from functools import partial

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.io.helpers import bags, in_chunks_of, write
from vbcore import read_corpus
from vbcore.io import InputError, Tokenizer, read_table

NAN = np.nan
TITLES = ["", "Survey of 2024\n", "Comments\n\n", "Results, final; v2\n", "Survey{d}{d}\n{d}{d}\n"]
TITLES += ["Exported{d}today\n\n", "Who{d}{d}What\n", "sep={d}\n"]
delimiters = st.sampled_from(",;\t|")


def saved(rows, delimiter=",", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, **options).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("title", TITLES)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_text_reads_the_same_however_the_table_was_saved(tmp_path, delimiter, title):
    rows = [["id", "score", "Feedback"], ["a", "1,5", 'Red, "red";\nwine'], [], ["a", 2, ""]]
    rows += [["", "", ""], ["b", 3, "green café tea"], ["Total", "6,5", ""]]
    text = title.format(d=delimiter) + saved(rows, delimiter)
    corpus = read_corpus(write(tmp_path, "t.csv", text.encode("cp1252")))
    assert corpus.ids == ["a", "a", "b"]
    assert bags(corpus) == [{"red": 2, "wine": 1}, {}, {"green": 1, "café": 1, "tea": 1}]


@given(
    texts=st.lists(st.text('ab ,;\t|"\né', max_size=25), max_size=6),
    delimiter=delimiters,
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(texts=["\n;\t"], delimiter="\t", quoting=csv.QUOTE_MINIMAL)
def test_any_text_survives_the_trip_through_a_table(tmp_path, texts, delimiter, quoting):
    texts = [*texts, "last"]
    text = saved([["id", "text"], *enumerate(texts)], delimiter, quoting=quoting)
    read = partial(read_corpus, write(tmp_path, "t.csv", text), tokenizer=Tokenizer(True))
    # A quoted text whose later lines are all shaped like rows could as well be a stray quote.
    looks_like_rows = re.compile(r"[^\n]*(\n\S[^\t\n]*\t[^\t\n]*)*\n\S[^\t\n]*\t[^\n]*")
    if delimiter == "\t" and any(map(looks_like_rows.fullmatch, texts)):
        with pytest.raises(InputError, match="runs on over lines that look like rows"):
            read()
        return
    corpus = read()
    assert corpus.ids == [str(i) for i in range(len(texts))]
    assert corpus.excerpts == [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("t.txt", "id\ttext\nx\tred wine\ny\tgreen tea\n", ["x", "y"]),
        ("t.txt", "x\tred wine\ny\tgreen tea\n", ["1", "2"]),
        ("t.tsv", 'id\ttext\nx\t"red" wine\ny\tgreen tea\n', ["x", "y"]),
        ("t.csv", "text\nred, wine\ngreen, tea\n", ["1", "2"]),
        ("t.csv", "Opinion\nred wine\ngreen tea\n", ["1", "2"]),
        ("t.csv", "1,red wine\n2,green tea\n", ["1", "2"]),
        ("t.csv", ",text\n0,red wine\n1,green tea\n", ["0", "1"]),
        ("t.csv", "post_id,a,b,c,body,\n8,1,2,3,red wine,\n9,1,2,3,green tea\n", ["8", "9"]),
        ("t.csv", "doc,red,wine,green,tea\nx,1,1,,0\ny,0,0,1,1\nTotal,1,1,1,1\n", ["x", "y"]),
        ("t.csv", "red;wine;id;green;tea;doc\n1,0;1;0;0;0;x\n0;0;0;1;1;x\n", ["x", "x"]),
        ("t.csv", "document,red,wine,green,tea\n7,1,1,0,0\n9,0,0,1,1\n", ["7", "9"]),
        ("t.csv", "document,red,wine,green,tea\nNo 7,1,1,0,0\nNo 9,0,0,1,1\n", ["No 7", "No 9"]),
        ("t.csv", "document,term,n\nx,red,1\ny,green,1\nx,wine,1\ny,tea,1\n", ["x", "y"]),
    ],
)
def test_each_layout_of_a_corpus_is_found_unaided(tmp_path, name, text, ids):
    corpus = read_corpus(write(tmp_path, name, text))
    assert bags(corpus) == [{"red": 1, "wine": 1}, {"green": 1, "tea": 1}]
    assert corpus.ids == ids


def test_two_columns_of_prose_need_a_name(tmp_path):
    path = write(tmp_path, "t.csv", "who,Likes,Dislikes\nann,red wine,green tea\n")
    with pytest.raises(InputError, match="'Likes', 'Dislikes' could each be the text"):
        read_corpus(path)
    for column in ("dislikes", 3):
        corpus = read_corpus(path, text_column=column, id_column="who")
        assert (corpus.ids, corpus.vocabulary) == (["ann"], ["green", "tea"])
    with pytest.raises(InputError, match="no column 'body' among 'who', 'Likes'"):
        read_corpus(path, text_column="body")


def test_a_very_long_field_is_read(tmp_path):
    path = write(
        tmp_path, "t.csv", saved([["id", "text"], [1, "long, line\n" * 300_000], [2, "end"]])
    )
    assert bags(read_corpus(path)) == [{"long": 300_000, "line": 300_000}, {"end": 1}]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_corpus, 'id,text\n1,"a\nb"\n2,"open\n3,more\n', "line 4: a quoted cell"),
        (
            read_corpus,
            "id,text\n1,red\n2,red, wine\n",
            "line 3: expected 2 cells, as in line 1, found 3",
        ),
        (read_corpus, "a,b\n1,2\n3,-4\n", "line 3: '-4' in column 'b' is not a finite count"),
        (read_table, "a,b\n1,2\n3\n4,5\n", "line 3: expected 2 cells, as in line 1, found 1"),
        (
            read_table,
            "a,b\n1,2\n3,#DIV/0!\n4,5\n",
            "line 3: '#DIV/0!' in column 'b' is not a number",
        ),
        (read_table, "oops,0.5\n1,2\n3,4\n", "line 1: 'oops' in column '1' is not a number"),
        (read_table, "a,b\n1,2\n3,1_0\n4,5\n", "line 3: '1_0'"),
        (read_table, "a;b\n1,234;2\n", "line 2: '1,234' .* name the decimal mark"),
        (read_table, "a;b\n1.234;2\n", "line 2: '1.234' .* name the decimal mark"),
        (read_table, "a;b\n1,5;2\n1.5;2\n", "line 3: '1.5' .* with the decimal mark ','"),
        (read_table, "a,b\n", "a header but no rows"),
        (read_table, "a,b\nx,y\n", "no column holds numbers"),
        (read_table, "\n", "empty"),
    ],
)
def test_a_bad_or_ambiguous_table_gets_its_cause(tmp_path, read, text, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, "t.csv", text))


@given(
    values=arrays(np.float64, array_shapes(min_dims=2, max_dims=2, max_side=5)),
    delimiter=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    header=st.booleans(),
)
def test_numbers_come_back_to_the_bit(tmp_path, values, delimiter, decimal, header):
    values = np.vstack([np.full(values.shape[1], 0.5), values])
    rows = [[repr(value).replace(".", decimal) for value in row] for row in values.tolist()]
    names = [f"x{j}" for j in range(values.shape[1])]
    # Bare 0,5 alone on each line is also two columns.
    header |= values.shape[1] == 1
    table = read_table(write(tmp_path, "t.csv", saved([names] * header + rows, delimiter)))
    np.testing.assert_array_equal(table.values, values)
    assert (table.columns == names) == header


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1234.5,-2\nNA,0.25\n",
        'x,y\n"1,234.5",(2)\n,25%\n',
        "x;y\n1.234,5;2-\nn/a;0,25\n",
        "x\ty\n1\u202f234,5 €\t\u22122\n-\t2,5E-1\n",
        "  x      y\n 1234.5  -2\n    NaN   .25\n",
        "Measured in May\n\nx,y,\n(m),(kg),\n1234.5,-2,\n,,\n?,0.25,\n",
        "# made by a script\nx,y\n1234.5,-2\nnull,0.25\n",
        '"x" "y"\n"1" 1234.5 -2\n"2" NA 0.25\n',
        "name,x,y\n,-,-\np,1234.5,-2\nq,,0.25\nTotal,1234.5,-1.75\n",
    ],
)
def test_numbers_read_the_same_however_they_were_typed(tmp_path, text):
    table = read_table(write(tmp_path, "t.txt", text))
    assert table.columns == ["x", "y"]
    np.testing.assert_array_equal(table.values, [[1234.5, -2], [NAN, 0.25]])


@pytest.mark.parametrize(
    ("text", "columns", "n_rows"),
    [
        ("land,1990,2000\nfr,5,6\nde,7,8\n", ["1990", "2000"], 2),
        (",0,1\n0,5,6\n1,7,8\n", ["0", "1"], 2),
        ("0,1\n0.5,0.5\n0.1,0.9\n", ["0", "1"], 2),
        ("0,1\n1,1\n0,0\n", ["1", "2"], 3),
        ("a,,\nb,1,2\nc,3,4\n", ["2", "3"], 3),
        ("5,,\n6,1,2\n7,3,4\n", ["1", "2", "3"], 3),
        ("x,,z\n1,2,3\n4,5,6\n", ["x", "", "z"], 2),
        ("Speeds\nspeed\n1,5\n2,5\n", ["speed"], 2),
        ("0,5|0,5\n1,5|2,5\n3,5|4,5\n", ["1", "2"], 3),
        ("firm,x\nShell,5\nTotal,9\n", ["x"], 2),
    ],
)
def test_no_row_of_data_is_taken_for_a_header_title_or_total(tmp_path, text, columns, n_rows):
    table = read_table(write(tmp_path, "t.csv", text))
    assert (table.columns, len(table.values)) == (columns, n_rows)


def test_ids_labels_and_lines_are_kept(tmp_path):
    path = write(tmp_path, "t.csv", "id,kind,x,y\n07,cat,1,\n\n08,cat,3,4\n")
    table = in_chunks_of(30, read_table, path)
    assert (table.ids, table.labels) == (["07", "08"], {"kind": ["cat", "cat"]})
    assert table.lines.tolist() == [2, 4]
    assert repr(table).startswith("<NumericTable of 2 rows, 1 missing")
    table = read_table(path, columns=["Y", 1], id_column="kind")
    assert table.ids == ["cat", "cat"]
    np.testing.assert_array_equal(table.values, [[NAN, 7], [4, 8]])


def test_options_settle_what_is_ambiguous(tmp_path):
    path = write(tmp_path, "t.csv", "1;2\n1,234;5\n")
    assert read_table(path, decimal=",", header=True).values.tolist() == [[1.234, 5]]
    assert read_table(path, decimal=".").values.tolist() == [[1, 2], [1234, 5]]
    path = write(tmp_path, "t.csv", "1,5\n2,5\n")
    assert read_table(path, delimiter=";").values.tolist() == [[1.5], [2.5]]


@given(text=st.text('ab1 ,;\t"\n.-', max_size=30))
def test_any_table_is_read_or_refused_with_a_message(tmp_path, text):
    for read in (read_table, read_corpus):
        try:
            result = read(write(tmp_path, "t.csv", text))
        except InputError:
            continue
        matrix = result.values if read is read_table else result.counts
        assert 0 < len(result.ids) == matrix.shape[0] <= text.count("\n") + 1


def test_public_tables_read_as_pandas_reads_them(data_dir):
    import pandas as pd

    for path in sorted((data_dir / "tables").glob("*.csv")):
        frame = pd.read_csv(path)
        frame = frame.drop(columns="rownames", errors="ignore").select_dtypes("number")
        table = read_table(path)
        assert table.columns == list(frame)
        np.testing.assert_allclose(table.values, frame, rtol=1e-15)
    path = data_dir / "tacks/L.csv"
    assert np.array_equal(read_table(path).values, np.loadtxt(path, delimiter=","))


number_cells = [
    "1",
    "-0",
    "2.5",
    "3.",
    "-1e-3",
    "0.12345678901234567",
    "12345678901234567",
    "",
    "NA",
]
odd_cells = [" 4", "2,5", "1e", "-", '"5"', "NAN", "+1", "inf", "1.2.3", "x"]
label_cells = ["é", '"a,b"', '"a\n1,b,1,1\nc"', '"q""q"', ' "s"', '"t"u', "a\tb", "Total", '""', ""]


@given(data=st.data(), delimiter=st.sampled_from(",;\t "), chunk=st.integers(60, 99))
def test_the_kernel_reads_rows_as_the_general_reader_does(tmp_path, isa, data, delimiter, chunk):
    rng = data.draw(st.integers().map(random.Random))

    def cell(usual, odd):
        return rng.choice(odd if rng.random() < 0.008 else usual)

    rows = [["x", "kind", "y", "z"], *[["0.5", "a", "1", "1"]] * 9]
    for _ in range(60):
        rows.append([cell(number_cells[: -2 if delimiter == " " else 9], odd_cells) for _ in "xyz"])
        rows[-1].insert(1, cell(label_cells[:2], label_cells))
    path = write(tmp_path, "t.csv", "\n".join(map(delimiter.join, rows)))

    def outcome(chunk):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("vbcore.io.table._SAMPLE_ROWS", 8)
            patch.setattr("vbcore.io.numeric_table._BLOCK_CELLS", 4)
            try:
                table = in_chunks_of(chunk, read_table, path, columns=["z", "x"])
            except InputError:
                return None
        return table.values.tobytes(), table.labels, table.lines.tolist()

    # The first chunk never goes to the kernel.
    assert outcome(chunk) == outcome(2**20)


def test_a_long_table_keeps_its_order_its_total_and_its_lines(tmp_path, isa):
    counts = np.random.default_rng(0).poisson(1, (2000, 3))
    rows = [["doc", "a", "b", "c"], *([f"d{i}", *row] for i, row in enumerate(counts))]
    path = write(tmp_path, "t.csv", saved([*rows, ["Total", *counts.sum(axis=0)]]))
    corpus = in_chunks_of(500, read_corpus, path)
    assert np.array_equal(corpus.counts.toarray(), counts)
    assert corpus.ids == [row[0] for row in rows[1:]]
    for bad in (-1, "oops"):
        rows[1500][2] = bad
        with pytest.raises(InputError, match=f"line 1501: '{bad}' in column 'b'"):
            in_chunks_of(500, read_corpus, write(tmp_path, "t.csv", saved(rows)))
