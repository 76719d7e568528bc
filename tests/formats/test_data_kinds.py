"""What the reader finds a column to be, and what it refuses."""

import numpy as np
import pytest

from kmdr_service import KMDRClassifier
from tests.support.data_files import for_model, read, refusal, table, verdicts

NUMBERS = [f"{row * 1.25 + 0.5}" for row in range(40)]


def with_cell(row, cell):
    return [*NUMBERS[:row], cell, *NUMBERS[row + 1 :]]


@pytest.mark.parametrize("mark", ["NA", "?", "n/a", "#N/A", "NaN", "NULL", "None", "-", "\u2014", "n.a.", ".", " "])
def test_a_number_with_blanks_is_no_category(tmp_path, mark):
    data = read(tmp_path, f"age,y\n22,a\n,b\n{mark},a\n40,b\n")
    np.testing.assert_array_equal(data.X, [[22], [np.nan], [np.nan], [40]])
    assert (verdicts(data)["age"], data.warnings) == (("number", 2), [])


def test_in_a_category_each_mark_of_a_blank_is_a_value(tmp_path):
    data = read(tmp_path, table(country=["NA", "ZA", "", "NA", "None", "ZA"]))
    assert data.feature_names == ["country=", "country=NA", "country=None", "country=ZA"]


@pytest.mark.parametrize("spelling", ["CAFÉ", " café ", "cafe\u0301", "\uff43af\u00e9", "Café."])
def test_a_category_ignores_how_a_value_was_typed(tmp_path, spelling):
    data = read(tmp_path, table(kind=["café", "bar", spelling, "café", "bar"]))
    assert (data.feature_names, data.X[:, 1].tolist()) == (["kind=bar", "kind=café"], [1, 0, 1, 1, 0])
    assert for_model(tmp_path, data, f"kind\n{spelling.swapcase()}\n")[0] == [[0, 1]]


def test_one_message_lists_every_faulty_column(tmp_path):
    columns = {"a": with_cell(4, "12o.5"), "fine": NUMBERS, "b": with_cell(30, "#REF!"), "c": with_cell(0, "<0.1")}
    columns |= {"d": with_cell(39, "inf"), "when": ["03/04/2021"] * 40}
    heading, *lines = refusal(tmp_path, table(**columns)).splitlines()
    assert heading == "5 columns cannot be read as they are."
    starts = ["6, column 'a': '12o.5'", "32, column 'b': '#REF!'", "2, column 'c': '<0.1'", "41, column 'd': 'inf'"]
    for line, start in zip(lines, [*starts, "2, column 'when': '03/04/2021'"], strict=True):
        assert line.startswith(f"In line {start}")
        assert ("`day_first`" if "when" in start else "`numeric`") in line
        assert "`categorical`" not in line
    settled = read(tmp_path, table(**columns), numeric="a,b,c,d", day_first=True)
    assert np.isnan(settled.X).sum(axis=0).tolist() == [1, 0, 1, 1, 1, 0]


def test_categories_that_look_like_numbers_stay_apart(tmp_path):
    data = read(tmp_path, "band;y\n1,000;a\n10,000;b\n1;a\n10;b\n", categorical="band")
    assert data.feature_names == ["band=1", "band=1,000", "band=10", "band=10,000"]
    assert data.X.argmax(axis=1).tolist() == [1, 3, 0, 2]


def test_a_new_value_and_a_new_blank_are_predicted_and_counted(tmp_path):
    data = read(tmp_path, table(size=NUMBERS, town=["Oslo", "Lima"] * 20))
    model = KMDRClassifier(scaling="numeric").fit(data.X, data.y, columns=data.columns)
    new = read(tmp_path, "town,size\nPune,3\nLima,\nOslo,4\n", like=data)
    with pytest.warns(UserWarning, match=r"1 blank cell .*'size'.*1 cell holds a category .*'town'"):
        assert len(model.predict(new.X)) == 3


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('a,y\n"$1,200.50",0\n(30.00),1\n12%,0\n', [1200.5, -30, 0.12]),
        ("a;y\n1.200,50 €;0\n-3,5 €;1\n7 €;0\n", [1200.5, -3.5, 7]),
        ("a;y\n1.200,50-;0\n3,5;1\n7-;0\n", [-1200.5, 3.5, -7]),
        ("a;y\n28,1-;0\n3,5-;1\n7;0\n", [-28.1, -3.5, 7]),
        ("a,y\n12.5 %,0\n-$5,1\n$-6,0\n", [0.125, -5, -6]),
        ('a,y\n"USD 1,200",0\nUSD 3.5,1\n,0\n', [1200, 3.5, np.nan]),
    ],
)
def test_amounts_and_percentages(tmp_path, text, values):
    np.testing.assert_array_equal(read(tmp_path, text).X[:, 0], values)


@pytest.mark.parametrize("spelling", ["${},000", "${},000.00", "{}.000,00 €", "{}00000%"])
def test_many_different_amounts_as_labels_are_numbers(tmp_path, spelling):
    text = "a,price\n" + "".join(f'7,"{spelling.format(row)}"\n' for row in range(1, 30))
    data = read(tmp_path, text)
    assert data.y.tolist() == for_model(tmp_path, data, text)[1] == list(range(1000, 30_000, 1000))


def test_labels_whose_mark_is_in_doubt_are_refused_only_if_they_are_numbers(tmp_path):
    def prices(count):
        return "a,price\n" + "".join(f"1,{row}.500 €\n" for row in range(1, count + 1))

    assert "line 2, column 'price': the mark in '1.500 €'" in refusal(tmp_path, prices(30))
    assert read(tmp_path, prices(30), decimal=",").y[0] == 1500
    assert read(tmp_path, prices(2)).y.tolist() == ["1.500 €", "2.500 €"]


def test_grades_with_a_minus_are_no_amounts(tmp_path):
    assert verdicts(read(tmp_path, table(grade=["1", "2-", "2+", "1-", "B"] * 4)))["grade"] == ("category", 0)


def test_two_currencies_in_a_column_are_refused(tmp_path):
    text = table(price=["$1.50", "2.50 €", "$3"])
    assert "line 3, column 'price': '2.50 €' is in another currency" in refusal(tmp_path, text)
    assert read(tmp_path, text, numeric="price").X[:, 0].tolist() == [1.5, 2.5, 3]


def test_the_line_that_lacks_its_label_is_named(tmp_path):
    text = "a;y\n2,6;0,75\n2,1;0,72\n1,5;\n"
    assert "In line 4, column 'y': an empty cell" in refusal(tmp_path, text)
    data = read(tmp_path, text, skip_unlabelled=True)
    assert (data.X.tolist(), data.y.tolist()) == ([[2.6], [2.1]], [0.75, 0.72])
    assert data.warnings == ["Rows without a label are left out: 1 of 3."]


def test_columns_aligned_by_spaces_with_a_tab_before_a_quoted_name(tmp_path):
    rows = [f'{18 + row}.0   {4 + row % 2}   {307 - row}.0      1\t"motor car {row}"\n' for row in range(8)]
    data = read(tmp_path, "".join(rows), label=1)
    assert (data.X[:2].tolist(), data.y[:2].tolist()) == ([[4, 307, 1], [5, 306, 1]], [18, 19])
    assert data.ids["column 5"][1] == "motor car 1"


@pytest.mark.parametrize("header", ["row.names,a,y", '"","a","y"', "a,y"])
@pytest.mark.parametrize("prefix", ["", "car "])
def test_the_row_names_of_r_are_no_feature(tmp_path, header, prefix):
    data = read(tmp_path, header + "\n" + "".join(f'"{prefix}{row + 1}",{row}.5,{row % 2}\n' for row in range(6)))
    assert (data.feature_names, data.X[:2].tolist()) == (["a"], [[0.5], [1.5]])


@pytest.mark.parametrize("name", ["class", "Label", "TARGET"])
def test_a_text_column_named_like_a_label_is_the_label(tmp_path, name):
    data = read(tmp_path, f"{name},a,b\ncat,1.5,2.5\ndog,2.5,0.5\n")
    assert (data.X.tolist(), data.y.tolist()) == ([[1.5, 2.5], [2.5, 0.5]], ["cat", "dog"])


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("code", [f"T-{row}" for row in range(40)], "identifier"),
        ("note", [f"this is the note of row {row}" for row in range(40)], "text"),
        *[(name, range(1, 41), "identifier") for name in ("PassengerId", "PASSENGERID", "RowNumber", "Sr. No.")],
        ("customer_id", [row * row for row in range(40)], "identifier"),
        ("paid", [row * row for row in range(40)], "number"),
        ("year", range(1980, 2020), "number"),
        ("shop_id", [1, 2] * 20, "number"),
    ],
)
def test_identifiers_are_told_from_features(tmp_path, name, cells, kind):
    data = read(tmp_path, table(**{name: cells}, town=["Oslo", "Lima"] * 20))
    assert verdicts(data)[name] == (kind, 0)
    assert {name: ids.tolist() for name, ids in data.ids.items()} == (
        {name: [*map(str, cells)]} if kind == "identifier" else {}
    )


@pytest.mark.parametrize("cells", [range(39), ["north", "south", "east"] * 13])
def test_a_row_of_totals_is_refused(tmp_path, cells):
    text = table(id=[*cells, "Total"], a=NUMBERS)
    assert "line 41, column 'id': 'Total' marks a row of totals" in refusal(tmp_path, text)
    assert len(read(tmp_path, text, id="id").X) == 40


def test_a_total_that_repeats_is_a_value(tmp_path):
    assert read(tmp_path, table(cover=["partial", "total"] * 5)).feature_names == ["cover=partial", "cover=total"]


def test_numeric_makes_other_cells_blanks_in_training_and_prediction(tmp_path):
    text = table(doors=["2", "4", "many"] * 5)
    assert verdicts(read(tmp_path, text))["doors"] == ("category", 0)
    data = read(tmp_path, text, numeric="doors")
    assert verdicts(data)["doors"] == ("number", 5)
    assert data.warnings == ["The column 'doors' has 5 other cells read as blank, such as 'many'."]
    np.testing.assert_array_equal(for_model(tmp_path, data, "doors\nfew\n3\n")[0], [[np.nan], [3]])
    assert "Nor is any other cell" in refusal(tmp_path, table(a=["x", "z"] * 3), numeric="a")


def test_id_keeps_a_column_as_it_is_written(tmp_path):
    data = read(tmp_path, table(zip=["007", "1.50", ""], a=[1, 2, 3]), id="zip")
    assert (verdicts(data)["zip"], data.feature_names) == (("identifier", 1), ["a"])
    assert data.ids["zip"].tolist() == ["007", "1.50", ""]


def test_text_makes_words_of_any_column(tmp_path):
    data = read(tmp_path, table(tags=["red red 007", "1.50", ""], a=[1, 2, 3]), text="tags")
    assert (verdicts(data)["tags"], data.feature_names) == (("text", 1), ["tags", "a"])
    assert [sorted(row.data) for row in data.X[:, 2:]] == [[1, 2], [1], []]


def test_blank_adds_spellings_which_prediction_keeps(tmp_path):
    data = read(tmp_path, table(a=[1.5, -999, "-999.0", "Unknown", 2]), blank=[-999, "unknown"])
    np.testing.assert_array_equal(data.X[:, 0], [1.5, np.nan, np.nan, np.nan, 2])
    assert np.isnan(for_model(tmp_path, data, "a\n-999\nUNKNOWN\n")[0]).all()


def test_strict_lists_every_column_and_holds_in_prediction(tmp_path):
    message = refusal(tmp_path, table(a=[1, "", 3], town=["Oslo", "Lima", "Oslo"]), strict=True)
    assert "line 3, column 'a': the cell is empty" in message
    assert "line 2, column 'town': 'Oslo'" in message
    data = read(tmp_path, table(a=[1, 2, 3], town=["Oslo", "Lima", "Oslo"]), strict=True, categorical="town")
    assert "'Pune' did not occur in training" in refusal(tmp_path, "a,town\n1,Pune\n", like=data)
