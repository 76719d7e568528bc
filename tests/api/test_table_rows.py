"""Tables with text, dates and blanks in uploads, JSON rows, tensors and frames, and answers that are tables."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kmdr_service.errors import InvalidInput
from tests.support.made_tables import as_csv, graded_customers
from tests.support.servers import ok, refusal

pytest_plugins = ["tests.support.servers"]

FEATURES = ["age", "income", "member", "town", "joined"]
ROWS = [
    {"ticket": "007", "age": None, "income": "$30,000.50", "member": 1, "town": "OSLO", "joined": "14 Mar 2021"},
    {"ticket": "=A1", "age": 40, "income": 9e3, "member": 0, "town": "Zug", "joined": None},
]
AS_FILE = b"ticket,age,income,member,town,joined\n007,,30000.5,1,Oslo,2021-03-14\n=A1,40,9000,0,Zug,\n"
WARNING = (
    "2 blank cells were filled with the training median (1 in 'age', 1 in 'joined'); "
    "1 cell holds a category that training never saw, taken as \"other\" (1 in 'town')."
)


@pytest.fixture(scope="module")
def expected(server, customer_model):
    return ok(server.http.post(f"/v1/models/{customer_model}/predict", content=AS_FILE))


def kinds(columns):
    return {column["name"]: (column["kind"], column["blanks"]) for column in columns}


def test_an_upload_and_a_report_have_a_line_for_each_column(server, customer_model):
    model = server.client.model(customer_model)
    dataset = server.client.dataset(model["dataset_id"])
    assert kinds(dataset["found"]) == kinds(model["report"]["columns"])
    assert kinds(dataset["found"]) == {
        "ticket": ("identifier", 0),
        "age": ("number", 86),
        "income": ("number", 0),
        "member": ("number", 0),
        "town": ("category", 0),
        "joined": ("date", 0),
        "grade": ("label", 0),
    }
    for record in (dataset, model):
        assert (record["columns"], record["ids"], record["dates"]) == (FEATURES, ["ticket"], ["joined"])
        assert record["categories"] == {"town": ["Graz", "Lima", "Oslo", "Pune", "Turku"]}
        assert record["features"] == len(record["feature_names"]) == len(dataset["low"]) == 9
    sample = server.client.sample(dataset["id"])
    assert None in [row[0] for row in sample["rows"]]
    assert (
        np.mean(np.equal(server.client.predict(customer_model, sample["rows"])["predictions"], sample["labels"])) > 0.8
    )


def test_options_overrule_what_is_found(server, tmp_path):
    lines = [f"{row % 7},{row if row % 5 else -999},0{row % 9 + 1}/03/2021,{row % 3},{row % 2}" for row in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["code,size,day,zone,y", *lines]))
    dataset = server.client.upload(tmp_path / "t.csv", id="code", blank=-999, day_first=False, categorical=["zone"])
    assert [*kinds(dataset["found"]).values()] == [
        ("identifier", 0),
        ("number", 8),
        ("date", 0),
        ("category", 0),
        ("label", 0),
    ]
    assert server.client.sample(dataset["id"])["rows"][1] == [1, "2021-02-03", "1"]


def test_one_refusal_names_every_faulty_column_and_stores_nothing(server):
    rows = [[f"{row}.5", f"{row}.25", f"0{row % 9 + 1}/03/2021", row % 2] for row in range(40)]
    rows[3][0], rows[30][1] = "12o.5", "#REF!"
    before = list(server.client.records("datasets")), sorted(server.data_dir.glob("*/*"))
    detail = refusal(server.http.post("/v1/datasets", content=as_csv(pd.DataFrame(rows, columns=[*"abcy"]))), 422)
    assert all(words in detail for words in ("'a'", "line 5", "12o.5", "'b'", "line 32", "#REF!", "'c'", "day_first"))
    assert (list(server.client.records("datasets")), sorted(server.data_dir.glob("*/*"))) == before


def test_json_rows_hold_nulls_and_text(server, customer_model, expected):
    assert (expected["warnings"], expected["ids"]) == ([WARNING], {"ticket": ["007", "=A1"]})
    for rows in (ROWS, [[row[name] for name in FEATURES] for row in ROWS]):
        answer = server.client.predict(customer_model, rows)
        assert answer["scores"] == pytest.approx(expected["scores"], abs=1e-6) and answer["warnings"] == [WARNING]
    assert server.client.predict(customer_model, ROWS, keep="town")["ids"] == {"town": ["OSLO", "Zug"]}
    assert server.client.predict(customer_model, [[40, 9e3, 0, "Lima", "2021-03-14"]])["warnings"] == []


def test_a_model_of_full_rows_refuses_a_null(server, pet_model):
    detail = refusal(server.http.post(f"/v1/models/{pet_model}/predict", json={"rows": [[1, 2], [None, 2]]}), 422)
    assert "row 2" in detail and "'x1'" in detail and "missing" in detail


@pytest.mark.parametrize("body", [{"json": {"rows": ROWS}}, {"content": AS_FILE}, {"files": {"file": AS_FILE}}])
def test_an_answer_is_a_table_on_request(server, customer_model, expected, body):
    def ask(accept, **query):
        return server.http.post(
            f"/v1/models/{customer_model}/predict", params=query, headers={"Accept": accept}, **body
        )

    response = ask("text/csv")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert json.loads(response.headers["kmdr-warnings"]) == [WARNING]
    table = pd.read_csv(io.StringIO(response.text), dtype={"ticket": str})
    assert list(table) == ["ticket", "prediction", "probability_high", "probability_low"]
    assert (table.ticket.tolist(), table.prediction.tolist()) == (["007", "'=A1"], expected["predictions"])
    np.testing.assert_allclose(table.iloc[:, 2:], expected["probabilities"], atol=1e-6)

    assert ask("text/csv", keep=["member", "ticket"]).text.startswith("member,ticket,prediction,")
    assert ask("text/csv", keep="").text.startswith("prediction,")
    assert "nothing" in refusal(ask("text/csv", keep="nothing"), 422)
    assert ok(ask("application/json, text/csv;q=0.5"))["predictions"] == expected["predictions"]


def test_a_warning_with_any_column_name_fits_a_header(server):
    names = [f"größe\r\nX-Other: {'☃' * 50}{number}" for number in range(6)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 6)), columns=names)
    model = server.train(server.client.upload(frame.assign(y=[0, 1] * 20)), {"missing": "fill"})["model_id"]
    response = server.http.post(
        f"/v1/models/{model}/predict", json={"rows": [[None] * 6]}, headers={"Accept": "text/csv"}
    )
    assert json.loads(response.headers["kmdr-warnings"])[0].startswith("6 blank cells")
    assert "x-other" not in response.headers


def test_the_inference_protocol_takes_columns_or_a_matrix_of_text(server, customer_model, expected):
    def check(inputs):
        answer = ok(server.http.post(f"/v2/models/{customer_model}/infer", json={"inputs": inputs}))
        assert answer["outputs"][1]["data"] == pytest.approx(expected["scores"], abs=1e-6)
        assert answer["parameters"]["warning"] == WARNING

    described = ok(server.http.get(f"/v2/models/{customer_model}"))["inputs"]
    assert [it["name"] for it in described] == FEATURES
    assert [it["datatype"] for it in described] == ["FP64"] * 3 + ["BYTES"] * 2
    rows = [ROWS[0] | {"income": 30_000.5}, ROWS[1]]
    columns = [it | {"shape": [2], "data": [row[it["name"]] for row in rows]} for it in described]
    check(columns[::-1])
    check([{"name": "x", "datatype": "BYTES", "shape": [2, 5], "data": [row[it] for row in ROWS for it in FEATURES]}])
    for inputs, words in ((columns[1:], "'age'"), ([*columns[:4], columns[4] | {"shape": [1], "data": [""]}], "same")):
        assert words in refusal(server.http.post(f"/v2/models/{customer_model}/infer", json={"inputs": inputs}), 422)


def test_tritons_client_sends_text_as_binary_tensors(server, customer_model, expected):
    triton = pytest.importorskip("tritonclient.http")
    numbers = {"age": [np.nan, 40], "income": [30_000.5, 9e3], "member": [1.0, 0]}
    texts = {"town": ["Oslo", "Zug"], "joined": ["2021-03-14", ""]}
    inputs = [triton.InferInput(name, [2], "FP64").set_data_from_numpy(np.array(it)) for name, it in numbers.items()]
    inputs += [
        triton.InferInput(name, [2], "BYTES").set_data_from_numpy(np.array(it, object)) for name, it in texts.items()
    ]
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        assert client.infer(customer_model, inputs).as_numpy("scores") == pytest.approx(expected["scores"], abs=1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_the_client_sends_a_frame_as_it_would_the_file(server, customer_model, library):
    rows = graded_customers(200, seed=2).astype({"town": "category", "age": "Int64"})
    rows.loc[1, ["town", "joined"]] = None
    module = pytest.importorskip(library)
    frame = rows if library == "pandas" else (module.from_pandas if library == "polars" else module.table)(rows)
    as_file, as_frame = server.upload(as_csv(rows)), server.client.upload(frame)
    assert kinds(as_frame["found"]) == kinds(as_file["found"])
    assert server.client.sample(as_frame["id"]) == server.client.sample(as_file["id"])
    expected = ok(server.http.post(f"/v1/models/{customer_model}/predict", content=as_csv(rows)))
    answer = server.client.predict(customer_model, frame)
    assert answer["scores"] == pytest.approx(expected["scores"], abs=1e-6)
    assert answer["warnings"] == expected["warnings"]


def test_a_frame_with_two_columns_of_one_name_is_refused(server, customer_model):
    frame = pd.DataFrame([[1, 2]], columns=["age", "age"])
    for send in (server.client.upload, lambda rows: server.client.predict(customer_model, rows)):
        with pytest.raises(ValueError, match="two columns are named 'age'"):
            send(frame)


@pytest.mark.parametrize("rows", [np.eye(2), sparse.eye(2, format="csr"), [[1, 2]]])
def test_rows_that_are_no_frame_are_not_uploaded_and_the_error_says_how_to_save_them(server, rows):
    with pytest.raises(InvalidInput, match=f"not a {type(rows).__name__}. Save an array"):
        server.client.upload(rows)
