"""Rows for prediction line up with the training data, however they arrive."""

import io

import numpy as np
import pandas as pd
import pytest

from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.frames import frame_for_model
from kmdr_service.formats.stored_rows import chunk_for_model
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.model.inputs import Inputs
from tests.support.data_files import for_model, read

TABLE = "label,size,colour,doors\n0,1.5,red,2\n1,2.5,blue,4\n"
CODED = [[1.5, 0, 1, 1, 0], [2.5, 1, 0, 0, 1]]


@pytest.fixture
def training(tmp_path):
    return read(tmp_path, TABLE, label="label", categorical=["colour", "doors"])


@pytest.mark.parametrize(
    ("text", "y"),
    [
        (TABLE, [0, 1]),
        ("doors,label,colour,size\n2,0,red,1.5\n4,1,blue,2.5\n", [0, 1]),
        ("doors,colour,size\n2,red,1.5\n4,blue,2.5\n", None),
        (" DOORS ;Colour;note;Size\n2,0;Red;x;1,5\n4,0;BLUE;y;2,5\n", None),
        ("label,size,colour,doors\n?,1.5,red,2\n,2.5,blue,4\n", None),
        ("1.5,red,2\n2.5,blue,4\n", None),
    ],
)
def test_columns_are_found_by_name(tmp_path, training, text, y):
    assert for_model(tmp_path, training, text)[:2] == (CODED, y)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("size,doors,label\n1,2,0\n", "needs the column 'colour'"),
        ("size,colour,doors\n1,red,2\n1,green,2\n", "line 3, column 'colour': 'green' did not occur in training"),
        ("size,colour,doors\n?,red,2\n", "line 2, column 'size'"),
        ("size,colour,doors,size\n1,red,2,1\n", "both named 'size'"),
        ("0,1.5,red,2\n", "option `label`"),
        ("1.5,red\n", "2 columns, and the model needs 3"),
    ],
)
def test_files_that_do_not_line_up(tmp_path, training, text, words):
    with pytest.raises(InvalidInput, match=words):
        for_model(tmp_path, training, text, strict=True)


def test_the_label_can_have_another_name_or_a_number(tmp_path, training):
    assert for_model(tmp_path, training, TABLE.replace("label", "truth"), label="truth")[:2] == (CODED, [0, 1])
    assert for_model(tmp_path, training, TABLE.partition("\n")[2], label=1)[:2] == (CODED, [0, 1])


def test_a_last_column_of_text_is_the_label(tmp_path):
    assert for_model(tmp_path, read(tmp_path, "a,b,y\n1,2,cat\n"), "3,4,dog\n")[:2] == ([[3, 4]], ["dog"])


def test_the_last_feature_can_show_the_decimal_comma(tmp_path):
    assert for_model(tmp_path, read(tmp_path, "a,b,y\n1,2,cat\n"), "a;b\n3;4,5\n")[0] == [[3, 4.5]]


def test_names_that_differ_only_in_case_stay_apart(tmp_path):
    training = read(tmp_path, "t,T,y\n1,2,0\n")
    assert for_model(tmp_path, training, "T,t\n2,1\n")[0] == [[1, 2]]
    with pytest.raises(InvalidInput, match="needs the column 'T'"):
        for_model(tmp_path, training, "t,y\n1,0\n")


def test_without_names_columns_go_by_position(tmp_path):
    plain = read(tmp_path, "1,2,0\n3,4,1\n")
    assert for_model(tmp_path, plain, "5,6\n")[:2] == ([[5, 6]], None)
    assert for_model(tmp_path, plain, "a,b,y\n5,6,1\n")[:2] == ([[5, 6]], [1])
    with pytest.raises(InvalidInput, match="4 columns, and the model needs 2"):
        for_model(tmp_path, plain, "5,6,7,1\n")
    label_first = read(tmp_path, "0,77,1,2\n1,78,3,4\n", label=1, drop=2)
    assert for_model(tmp_path, label_first, "1,79,5,6\n")[:2] == ([[5, 6]], [1])
    assert for_model(tmp_path, label_first, "5,6\n")[:2] == ([[5, 6]], None)
    with pytest.raises(InvalidInput, match=r"3 columns .* the model needs 2"):
        for_model(tmp_path, label_first, "79,5,6\n")


def test_an_npz_file_never_lends_a_feature_as_its_label(tmp_path):
    file = io.BytesIO()
    np.savez(file, X=np.ones((2, 3)))
    with pytest.raises(InvalidInput, match="3 columns, and the model needs 2"):
        for_model(tmp_path, read(tmp_path, "1,2,0\n"), file.getvalue())


@pytest.mark.parametrize(
    "rows",
    [
        [[1.5, "red", 2], ["2.5", "blue", 4.0]],
        [{"doors": "2", "Size": 1.5, "colour": "red", "label": 0}, {"size": 2.5, "colour": "blue", "doors": 4}],
        CODED,
    ],
)
def test_json_rows(training, rows):
    assert rows_for_model(rows, Inputs(training.columns, 5)).tolist() == CODED


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([[1, 2], [1, 2, 3]], "row 2: there are 3 values, and the model needs 2"),
        ([[1, 2], [1, None]], "row 2, column 'b': the cell is empty"),
        ([[1, "x"]], "row 1, column 'b': 'x'"),
        ([[1, float("nan")]], "row 1, column 'b': 'nan'"),
        ([[1, 10**400]], "row 1, column 'b'"),
        ([[1, [2]]], "row 1, column 'b'"),
        ([[[1], [2]]], "row 1, column 'a'"),
        ([{"a": 1, "b": 2}, {"a": 1}], "row 2: the model needs the column 'b'"),
        ([1, 2], "row 1: a row must be a list"),
        (["12"], "row 1: a row must be a list"),
        ([], "no rows"),
    ],
)
def test_json_rows_that_do_not_line_up(rows, words):
    with pytest.raises(InvalidInput, match=words):
        rows_for_model(rows, Inputs(Columns(names=["a", "b"]), 2))


def test_objects_need_a_model_with_names():
    with pytest.raises(InvalidInput, match="without column names"):
        rows_for_model([{"a": 1}], Inputs(Columns(), 1))


def test_data_frames(training):
    frame = pd.read_csv(io.StringIO(TABLE))
    assert frame_for_model(frame.iloc[:, ::-1], Inputs(training.columns, 5)).tolist() == CODED
    assert (
        frame_for_model(pd.DataFrame(CODED, columns=training.feature_names), Inputs(training.columns, 5)).tolist()
        == CODED
    )
    with pytest.raises(InvalidInput, match="needs the column 'size'"):
        frame_for_model(frame.drop(columns="size"), Inputs(training.columns, 5))


def align_features(X, source, inputs):
    return chunk_for_model(Chunk(X), source, inputs).X


def test_a_stored_table_is_coded_anew(tmp_path, training):
    stored = read(tmp_path, "doors,extra,colour,size,y\n4,9,blue,2.5,1\n", categorical="colour")
    assert align_features(stored.X, stored.columns, Inputs(training.columns, 5)).tolist() == CODED[1:]
    lacking = read(tmp_path, "doors,size,y\n4,2.5,1\n")
    with pytest.raises(InvalidInput, match="needs the column 'colour'"):
        align_features(lacking.X, lacking.columns, Inputs(training.columns, 5))


def test_stored_libsvm_rows_are_shifted_and_padded(tmp_path):
    stored = read(tmp_path, "1 1:5")
    assert align_features(stored.X, stored.columns, Inputs(Columns(index_base=0), 3)).tolist() == [[0, 5, 0]]
    assert align_features(stored.X, stored.columns, Inputs(Columns(index_base=1), 3)).tolist() == [[5, 0, 0]]
    wide = read(tmp_path, "1 1:1 3:1")
    with pytest.raises(InvalidInput, match="index 3, and the model's indices run from 1 to 2"):
        align_features(wide.X, wide.columns, Inputs(Columns(index_base=1), 2))
