import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmdr_service.formats import source
from kmdr_service.formats.loading import read_dataset
from kmdr_service.formats.opening import open_data
from tests.fuzz.oracles import check_any_file
from tests.support.data_files import read, refusal, write

CLEAN = "a,b,label\n1.5,2000.25,cat\n-3,0.4,dog\n5,6,cat\n"
X, Y = [[1.5, 2000.25], [-3, 0.4], [5, 6]], ["cat", "dog", "cat"]
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "  a        b  label\n1.5  2000.25    cat\n -3      0.4    dog \n  5        6    cat\n",
    "padded": CLEAN.replace(",", " ,\u00a0 "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'a,b,label\n"1,5","2000,25",cat\n-3,"0,4",dog\n5,6,cat\n',
    "thousands": CLEAN.replace("2000.25", '"2,000.25"'),
    "thousands with points": CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2.000"),
    "thousands with spaces": CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2 000"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "quotes": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.split()),
    "quotes after spaces": CLEAN.replace("cat", ' "cat"'),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line feed": CLEAN.strip(),
    "empty lines": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "lines of spaces": CLEAN.replace("\n", "\n  \n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on some lines": CLEAN.replace("dog", "dog,"),
    "empty first columns": "".join(f",,{line}\n" for line in CLEAN.split()),
    "title": "Animals of 2024\n" + CLEAN,
    "padded title": "Animals,,\nExported,2024,\n,,\n" + CLEAN,
    "title as wide as the table": "Animals, measured, in cm\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# one, two, three\n" + CLEAN.replace("dog\n", "dog\n# note\n"),
    "NumPy's header": "# " + CLEAN,
    "NumPy's header and spaces": "# " + CLEAN.replace(",", " "),
    "pandas index": ",a,b,label\n7,1.5,2000.25,cat\n2,-3,0.4,dog\n4,5,6,cat\n",
    "pandas index saved twice": "Unnamed: 0,a,b,label\n0,1.5,2000.25,cat\n1,-3,0.4,dog\n2,5,6,cat\n",
    "title above spaces": "Our own animals\n" + CLEAN.replace(",", " "),
    "R's write.table": '"a" "b" "label"\n"1" 1.5 2000.25 "cat"\n"2" -3 0.4 "dog"\n"3" 5 6 "cat"\n',
    "compressed": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_result(tmp_path, way):
    data = read(tmp_path, SAVED[way])
    assert (data.X.tolist(), data.y.tolist()) == (X, Y)
    assert (data.feature_names, data.columns.label) == (["a", "b"], "label")


@pytest.mark.parametrize("above", ["", "\ufeff", "Animals\n", "Animals,,\n\n", "Some of our animals\n", "# a note\n"])
def test_without_a_header_the_first_row_stays_data(tmp_path, above):
    data = read(tmp_path, above + CLEAN.partition("\n")[2])
    assert (data.X.tolist(), data.y.tolist()) == (X, Y)
    assert (data.feature_names, data.columns.label) == (None, "column 3")


def test_what_is_left_out_is_reported(tmp_path):
    assert read(tmp_path, CLEAN).warnings == []
    assert "Line 1 is skipped as a title: 'Animals of 2024'." in read(tmp_path, SAVED["title"]).warnings
    assert read(tmp_path, "1,2,\n3,4,\n").warnings == ["Column 3 is empty, and left out."]
    assert "'Class' is a feature" in read(tmp_path, "Class,a,b\n0,1,2\n1,3,4\n").warnings[0]
    assert "row index" in read(tmp_path, SAVED["pandas index"]).warnings[0]


@pytest.mark.parametrize("header", ["0,1,2", "0,1,label", "2023,2024,label"])
def test_names_that_are_numbers(tmp_path, header):
    data = read(tmp_path, header + "\n" + "0.5,1.5,1\n2.5,3.5,0\n" * 3)
    assert (len(data.X), data.feature_names) == (6, header.split(",")[:2])


@pytest.mark.parametrize(
    ("text", "option", "rows"),
    [
        ('a,y\n"1,234",0\n"2,500",1\n', {"decimal": ","}, [[1.234], [2.5]]),
        ('a,y\n"1,234",0\n"2,500",1\n', {"decimal": "."}, [[1234], [2500]]),
        ("a;y\n1.234;0\n987;1\n", {"decimal": ","}, [[1234], [987]]),
        ("Cars, vans, lorries\n1,5,2,5,0\n", {"header_line": 0}, [[1, 5, 2, 5]]),
        ("a;y\n1;2,4\n2;3\n", {"decimal": ","}, [[1], [2]]),
        ("400,410,kind\n1,2,0\n3,4,1\n", {"header_line": 1}, [[1, 2], [3, 4]]),
        ("size,mass,kind\nlength,weight,class\n1,2,0\n3,4,1\n", {"header_line": 2}, [[1, 2], [3, 4]]),
        ("a~y\n1~0\n2~1\n", {"separator": "~"}, [[1], [2]]),
        ("größe,y\n1,0\n2,1\n".encode("cp1252"), {"encoding": "cp1252"}, [[1], [2]]),
        ("a\ty\n1\t0\n2\t1\n".encode("utf-16"), {"encoding": "utf-16"}, [[1], [2]]),
        ("a\n1\n2\n", {"no_label": True}, [[1], [2]]),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(tmp_path, text, option, rows):
    assert f"`{next(iter(option))}`" in refusal(tmp_path, text)
    assert read(tmp_path, text, **option).X.tolist() == rows


@pytest.mark.parametrize("cell", ["", "?", "NA", "nan", "inf", "red", "1e999", "12%", "1.2.3"])
@pytest.mark.parametrize("header", [[], ["a,b,y"]])
@pytest.mark.parametrize("row", [0, 2])
def test_a_cell_that_is_not_a_number(tmp_path, cell, header, row):
    lines = ["1,2,0", "3,4,1", "5,6,0", "7,8,1"]
    lines[row] = f"9,{cell},1"
    message = refusal(tmp_path, "\n".join(header + lines), strict=True)
    assert f"line {row + 1 + len(header)}, column {repr('b') if header else 2}:" in message
    assert (cell or "empty") in message
    assert "`categorical`" not in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b,y\nx,z,cat\n1,2,cat\n3,4,dog\n5,6,dog\n", "line 2, column 'a': 'x'"),
        ("a,b\n1,2,0\n3,4,1\n", "line 2, column 3: '0' stands outside"),
        ("a,b,y\n1,5,2,5,0\n3,5,4,5,1\n", "Line 1 has 3 names, and line 2 has 5 cells"),
        (CLEAN + "7,8\n", "line 5: there are 2 cells"),
        (CLEAN + "7,8,cat,9\n", "line 5, column 4: '9'"),
        (CLEAN + "7,8,\n", "line 5, column 'label': an empty cell"),
        (CLEAN + CLEAN, "line 5, column 'a': 'a'"),
        (CLEAN + "Total,2006.65,3\n", "line 5, column 'a': 'Total'"),
        (CLEAN + '7,8,"cat\n9,9,dog\n', "line 5: a quote is opened"),
        ("a,y\n1,0\n2,?\n3,1\n", "line 3, column 'y': '?'"),
        ('a,y\n1,2\n2,"2,4"\n', "line 3, column 'y': '2,4' is several labels"),
        ("a;b;y\n1,5;2,5;0\n1.5;3,5;1\n", "line 3, column 'a': '1.5'"),
        ("a,a,y\n1,2,0\n", "Columns 1 and 2 are both named 'a'"),
        ("a,b,y\n", "no rows"),
        (" \n\n", "empty"),
        ('{"rows": [[1, 2]]}', "JSON"),
    ],
)
def test_faults_are_named_where_they_stand(tmp_path, text, words):
    assert words in refusal(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,colour,y\n1,red,0\n2,blue,1\n", "line 2, column 'colour': 'red'"),
        ("a,b,y\n?,?,cat\n1,2,cat\n3,4,dog\n", "line 2, column 'a': '?'"),
        (",,1\n1,2,0\n3,4,1\n5,6,1\n", "line 1, column 1: the cell is empty"),
        ("when,a,y\n2024-01-01 12:30,1,0\n2024-01-02 12:31,2,1\n", "line 2, column 'when'"),
        ("1,(2),0\n3,(4),1\n5,6,0\n7,8,1\n", "line 1, column 2: '(2)'"),
        ("t\ta\ty\n12:30\t1\t0\n12:31\t2\t1\n", "line 2, column 't': '12:30'"),
    ],
)
def test_strict_refuses_blanks_text_dates_and_amounts(tmp_path, text, words):
    assert len(read(tmp_path, text).X) >= 2
    assert words in refusal(tmp_path, text, strict=True)


def test_lines_are_counted_across_blocks_and_quoted_line_feeds(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 100)
    text = "Title\n\nnote,a,y\n" + '"one\n""two"", three",1,0\n\n5" disk,2,1\n' * 100
    assert read(tmp_path, text, drop="note").X[:, 0].tolist() == [1, 2] * 100
    assert "line 404, column 'a': 'x'" in refusal(tmp_path, text + "note,x,1\n", drop="note", strict=True)


@pytest.mark.parametrize(("last", "kind"), [("2", "i"), ("2.5", "f"), ("two", "U")])
def test_the_last_row_can_settle_the_label_type(tmp_path, monkeypatch, last, kind):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 100)
    file = open_data(write(tmp_path, "a,y\n" + "7,1\n" * 300 + f"7,{last}\n"))
    assert {chunk.y.dtype.kind for chunk in file.chunks()} == {kind}
    assert any("line 302" in warning for warning in file.warnings) == (kind == "U")


def test_doubtful_labels_are_pointed_out(tmp_path):
    data = read(tmp_path, "a,region\n1,EU\n2,NA\n7,eu\n")
    assert data.y.tolist() == ["EU", "NA", "eu"]
    assert "'NA' may stand for a missing label" in data.warnings[0]
    assert "'EU' and 'eu'" in data.warnings[1]


def test_column_roles(tmp_path):
    text = "ID, Class ,Colour,size,W,Is new\n1,a,red,1.5,2,TRUE\n2,b,,2.5,0.5,false\n3,a,blue,3.5,1,True\n"
    data = read(tmp_path, text, label="class", drop="id", weight="w", categorical=["COLOUR"])
    assert data.feature_names == ["Colour=", "Colour=blue", "Colour=red", "size", "Is new"]
    assert data.X.tolist() == [[0, 0, 1, 1.5, 1], [1, 0, 0, 2.5, 0], [0, 1, 0, 3.5, 1]]
    assert (data.y.tolist(), data.weights.tolist()) == (["a", "b", "a"], [2, 0.5, 1])
    by_number = read(tmp_path, text.partition("\n")[2], label=2, drop=[1], weight="5", categorical=3)
    assert np.array_equal(by_number.X, data.X)


def test_a_table_of_categories_alone(tmp_path):
    rows = "x,s,p\nb,s,e\nx,y,e\n"
    for header in ("", "cap,skin,class\n"):
        assert read(tmp_path, header + rows, categorical="1,2").X.tolist() == [[0, 1, 1, 0], [1, 0, 1, 0], [0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"label": "kind"}, "'kind', and there is no such column"),
        ({"drop": [4]}, "from 1 to 3"),
        ({"label": "a", "drop": "a"}, "both `label` and `drop`"),
        ({"drop": ["a", "b"]}, "No column is left"),
        ({"weight": "a"}, "line 3, column 'a': the weight '-3' is negative"),
        ({"lable": "a"}, "lable"),
        ({"encoding": "zip"}, "encoding"),
    ],
)
def test_bad_options(tmp_path, options, words):
    assert words in refusal(tmp_path, CLEAN, **options)


@pytest.mark.parametrize(("name", "numbers"), [("n", range(1, 7)), ("Id", [4, 9, 7, 1, 3, 8])])
def test_a_row_number_is_pointed_out(tmp_path, name, numbers):
    data = read(tmp_path, f"{name},a,y\n" + "".join(f"{number},3,0\n" for number in numbers))
    assert [f"'{name}' looks like a row number" in warning for warning in data.warnings] == [True]


@given(
    rows=st.lists(
        st.tuples(
            *[st.floats(allow_nan=False, allow_infinity=False)] * 2,
            st.text('ab ,;|"\n\té', max_size=5).map("k{}k".format),
        ),
        min_size=1,
        max_size=10,
    ),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from([[], [["Title"], []], [["Title", "", ""]]]),
    header=st.sampled_from([[], [["a", "b", "y"]]]),
)
def test_round_trip(tmp_path_factory, rows, separator, decimal, quoting, above, header):
    rows = [(0.5, 0.25, "k"), *rows]
    cells = [[repr(a).replace(".", decimal), repr(b).replace(".", decimal), label] for a, b, label in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(above + header + cells)
    data = read(tmp_path_factory.getbasetemp(), text.getvalue())
    assert [(*row, label) for row, label in zip(data.X.tolist(), data.y.tolist(), strict=True)] == rows


def test_damaged_text_is_read_or_refused(tmp_path):
    rng = np.random.default_rng(0)
    texts = [text for text in SAVED.values() if isinstance(text, str)]
    n_read = 0
    for text in texts * 6:
        characters = list(text)
        for place in rng.integers(len(text), size=2):
            characters[place] = rng.choice(["", *'\n,;" #1:.e'])
        n_read += check_any_file(write(tmp_path, "".join(characters)))
    assert 10 < n_read < 200


@pytest.mark.parametrize(
    ("name", "how"),
    [("iris.csv", {}), ("banknote_authentication.csv", {"header": None}), ("winequality-red.csv", {"sep": ";"})],
)
def test_public_tables_equal_pandas(public_data, name, how):
    import pandas as pd

    frame = pd.read_csv(public_data / "samples" / name, **how)
    data = read_dataset(public_data / "samples" / name)
    assert np.array_equal(data.X, frame.iloc[:, :-1])
    assert data.y.tolist() == frame.iloc[:, -1].tolist()
    assert data.feature_names == (None if "header" in how else list(frame.columns[:-1]))
    assert data.warnings == []
