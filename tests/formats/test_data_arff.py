"""Weka's ARFF."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data_files import read, refusal, verdicts

HEADER = """% A comment, with a 'quote
@RELATION 'the weather'

@attribute 'air temperature' REAL % in degrees
@Attribute floor {1, 2,3}
@attribute outlook {'sunny, dry', "it's 100% wet"}
@attribute day date "dd MM yyyy"
@attribute remark string
@attribute play {yes,no}
@data
"""
DENSE = """20.5,2,'sunny, dry','02 01 1970','a \\'fine\\' day',yes
% between rows
?, 1, "it's 100% wet", ?, none, no % after a row
0,1,'sunny, dry','01 01 1970',?,yes
"""
SPARSE = """{0 20.5, 1 2, 3 '02 01 1970', 4 'a \\'fine\\' day'}
{0 ?, 2 "it's 100% wet", 3 ?, 4 none, 5 no}
{}
"""


@pytest.mark.parametrize("rows", [DENSE, SPARSE])
def test_rows_are_read_with_the_declared_kinds(tmp_path, rows):
    data = read(tmp_path, HEADER + rows)
    kinds = ["number", "category", "category", "date", "identifier", "label"]
    assert [kind for kind, _ in verdicts(data).values()] == kinds
    names = ["air temperature", "floor=1", "floor=2", "outlook=it's 100% wet", "outlook=sunny, dry", "day"]
    assert data.feature_names == names
    np.testing.assert_array_equal(data.X, [[20.5, 0, 1, 0, 1, 1], [np.nan, 1, 0, 1, 0, np.nan], [0, 1, 0, 0, 1, 0]])
    assert (data.y.tolist(), data.ids["remark"].tolist()) == (["yes", "no", "yes"], ["a 'fine' day", "none", ""])


@pytest.mark.parametrize("words", [3, 3000])
def test_wekas_class_before_its_word_counts_is_the_label(tmp_path, words):
    names = "".join(f"@attribute w{word} numeric\n" for word in range(words))
    data = read(tmp_path, f"@relation r\n@attribute @@class@@ {{neg,pos}}\n{names}@data\n{{1 1}}\n{{0 pos, 3 2}}\n")
    assert (data.y.tolist(), data.X.shape) == (["neg", "pos"], (2, words))


def test_a_string_attribute_of_prose_is_text(tmp_path):
    rows = "".join(f"'this is review number {row} of ours',{row % 2}\n" for row in range(4))
    data = read(tmp_path, f"@relation r\n@attribute review string\n@attribute y {{0,1}}\n@data\n{rows}")
    assert list(data.columns.texts) == ["review"] and data.X.sum(axis=1).tolist() == [[6]] * 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER + "1,2,3\n", "line 11: there are 3 values, and 6 attributes"),
        (HEADER + DENSE + "{1 4}\n", "line 15, column 'floor': '4' is not among the declared values"),
        (HEADER + DENSE + "{0 warm}\n", "line 15, column 'air temperature': 'warm' is not a finite number"),
        (HEADER + "{3 1970-01-01}\n", "line 11, column 'day': '1970-01-01' is not a date in the declared format"),
        (HEADER + "{0 1, 0 2}\n", "line 11: '0 2' is not a new index"),
        (HEADER + "{6 1}\n", "line 11: '6 1' is not a new index from 0 to 5"),
        (HEADER + "{0 1\n", "line 11: a brace is opened"),
        (HEADER + "{0 1}, {2}\n", "line 11: the row has a weight"),
        ("@relation r\n@attribute bag relational\n", "line 2: '@attribute bag relational' declares no attribute"),
        (HEADER.removesuffix("@data\n"), "no line @data"),
        (HEADER, "no rows"),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, text, words):
    assert words in refusal(tmp_path, text)


@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False), st.text("a ,'\"%{}\\?\né", max_size=6).map("k{}k".format)
        ),
        min_size=1,
        max_size=6,
    ),
    quote=st.sampled_from("'\""),
    line=st.sampled_from(["{},{},{}", " {} , {} , {} % note", "{}\t{} {}", "{{0 {}, 1 {},2 {}}}"]),
)
def test_round_trip(tmp_path_factory, rows, quote, line):
    def spelt(text):
        return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote).replace("\n", "\\n") + quote

    values = ",".join(spelt(text) for _, text in rows)
    header = f"@relation r\n@attribute a numeric\n@attribute s string\n@attribute y {{{values}}}\n@data\n"
    lines = [line.format(repr(number), spelt(text), spelt(text)) for number, text in rows]
    data = read(tmp_path_factory.getbasetemp(), header + "\n".join(lines))
    assert list(zip(data.X[:, 0].tolist(), data.y.tolist(), strict=True)) == rows
    assert data.ids["s"].tolist() == data.y.tolist()
