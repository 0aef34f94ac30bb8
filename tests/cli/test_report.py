import math
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cli.helpers import THEMES, records, themed_texts, write_rows
from vbcore.cli.charts import line_chart

MARKUP = '<script>alert("x")</script><img src=x>&amp;$style'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_shows_each_topic_and_needs_nothing_else(run, texts):
    run("topics", texts, "-k", 3, "-o", "out")
    page = Page("out/report.html")
    assert (page.tags.count("article"), page.tags.count("svg")) == (3, 1)
    assert {word for theme in THEMES for word in theme} <= set(page.texts)
    for row in records(Path("out/topics.csv")):
        assert f"{float(row['share']):.1%}" in page.texts
        assert f"{float(row['coherence']):.2f}" in page.texts
    assert sum(text in page.texts for text in themed_texts()) >= 3
    ids = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= ids
    assert not re.search(r"url\(|@import|https?:", "".join(page.texts))


def test_markup_in_ids_words_texts_and_names_stays_text(run):
    word = "<b>=bold</b>"
    rows = [[MARKUP, f"{MARKUP} {word} {word}"]] * 3
    path = write_rows("a&lt;b.csv", [["id", "<i>words"], *rows])
    run("topics", path, "--pretokenized", "--text-column=2", "-k", 2, "-o", "out")
    page = Page("out/report.html")
    assert not {"script", "img"} & set(page.tags)
    assert {MARKUP, word, path, rows[0][1]} <= set(page.texts)


def test_a_chart_places_points_against_its_axis_labels():
    chart = ElementTree.fromstring(line_chart([2, 4, 12], [-10, 0, -5], "k", "title", best=4))
    labels = {text.text: text.attrib for text in chart.iter("text")}
    circles = list(chart.iter("circle"))
    (best,) = (circle for circle in circles if circle.get("class") == "best")
    assert (best.get("cx"), best.get("cy")) == (labels["4"]["x"], labels["0"]["y"])
    assert circles[0].get("cy") == labels["\u221210"]["y"]
    assert float(circles[0].get("cy")) > float(best.get("cy"))


@given(st.lists(st.floats(-1e12, 1e12) | st.just(-math.inf), max_size=20))
def test_any_curve_stays_inside_its_chart(values):
    chart = line_chart(range(1, len(values) + 1), values, "pass", "title", best=1)
    assert bool(chart) == any(map(math.isfinite, values))
    for circle in ElementTree.fromstring(chart or "<svg/>").iter("circle"):
        assert 0 < float(circle.get("cx")) < 480
        assert 0 < float(circle.get("cy")) < 270


@pytest.mark.parametrize("n_passes", [1, 100_000])
def test_a_chart_is_small_and_ends_at_the_last_pass(n_passes):
    chart = line_chart(range(1, n_passes + 1), [-1.0] * n_passes, "pass", "title")
    assert len(chart) < 10_000
    assert f"pass {n_passes:,}: " in chart
