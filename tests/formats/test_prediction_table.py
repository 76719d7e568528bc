import csv
import io

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kmdr_service.formats.prediction_table import csv_blocks, inert, read_parquet, table_part, write_parquet

TEXTS = st.lists(st.text(st.sampled_from("=+-@'\",\t\r\n 1.aé"), max_size=5), min_size=1, max_size=5)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r\n=1", "-1\n=2", "\uff1d1"])
def test_a_formula_gets_an_apostrophe(text):
    assert inert(text) == "'" + text


@pytest.mark.parametrize("text", ["", "-", "-1", "+1.5e-3", "-12%", "a=b", "a@b.test", "007"])
def test_other_text_and_signed_numbers_stay(text):
    assert inert(text) == text


@given(TEXTS)
@example(["a\r=1", "b\n=1", "c,=1", "d\t=1"])
def test_any_text_comes_back_in_its_own_cell(texts):
    cells = np.array(texts, object)
    part = table_part({texts[0]: cells}, cells, None, None)
    for separator in ",\t":
        written = b"".join(csv_blocks([part, part], separator)).decode()
        rows = list(csv.reader(io.StringIO(written, newline=""), delimiter=separator))
        assert rows == [[inert(texts[0]), "prediction"], *([inert(text)] * 2 for text in texts * 2)]
    write_parquet([part], file := io.BytesIO())
    [read] = read_parquet(io.BytesIO(file.getvalue()))
    assert {name: column.tolist() for name, column in read.items()} == {texts[0]: texts, "prediction": texts}


def test_a_kept_column_never_hides_a_result():
    kept = {name: np.array([name], object) for name in ("prediction", "prediction_input", "probability_1")}
    part = table_part(kept, np.array([1]), np.array([[0.25, 0.75]]), np.array([0, 1]))
    assert {name: column[0] for name, column in part.items()} == {
        "prediction_input_input": "prediction",
        "prediction_input": "prediction_input",
        "probability_1_input": "probability_1",
        "prediction": 1,
        "probability_0": 0.25,
        "probability_1": 0.75,
    }
