import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import httpx
import numpy as np
import pandas as pd
import pytest

from kmdr_service.api.app import create_app
from kmdr_service.backends.kernels import Kernel
from kmdr_service.client import Client, ServiceError
from kmdr_service.formats.models.files import read_model, save_model
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.serving.resident import ResidentModel
from kmdr_service.service.settings import Settings
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.processes import free_ports
from tests.support.servers import blobs, csv, npz, ok, refusal

pytest_plugins = ["tests.support.servers"]

ROWS = [[2.0, 0.25], [-2.0, 0.5]]


def import_constant(server, folder, value, vectors=1):
    """A regression model that answers `value` to everything."""
    X = np.random.default_rng(0).normal(size=(vectors, 2))
    arrays = X, np.zeros((1, vectors)), np.array([float(value)]), np.array([vectors]), np.arange(vectors)
    save_model(Model("regression", Kernel("rbf"), *arrays), folder / "constant.kmdr")
    return server.client.upload_model(folder / "constant.kmdr")["id"]


def test_every_form_of_rows_gives_the_same_answer(server, pet_model, tmp_path):
    expected = server.client.predict(pet_model, ROWS)
    assert (expected["predictions"], expected["classes"], expected["device"]) == (["cat", "dog"], ["cat", "dog"], "cpu")
    assert expected["scores"][0] < 0 < expected["scores"][1] and "probabilities" not in expected
    shuffled = b"pet,x2,x1\ndog,0.25,2\ndog,0.5,-2\n"
    (tmp_path / "rows.csv").write_bytes(b"x2,x1\n0.25,2\n0.5,-2\n")
    route = f"/v1/models/{pet_model}/predict"
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    for answer in (
        server.client.predict(pet_model, np.array(ROWS)),
        server.client.predict(pet_model, [{"x2": x2, "x1": x1} for x1, x2 in ROWS]),
        server.client.predict(pet_model, pd.DataFrame(ROWS, columns=["x1", "x2"])[["x2", "x1"]]),
        server.client.predict(pet_model, tmp_path / "rows.csv"),
        ok(server.http.post(route, content=shuffled, headers=as_curl)),
        ok(server.http.post(route, content=json.dumps({"rows": ROWS}), headers=as_curl)),
        ok(server.http.post(route, files={"file": ("rows.csv", shuffled)})),
    ):
        assert answer["predictions"] == expected["predictions"]
        assert answer["scores"] == pytest.approx(expected["scores"], abs=1e-5)


def test_a_file_to_predict_takes_the_reading_options(server, pet_model, tmp_path):
    expected = pytest.approx(server.client.predict(pet_model, ROWS)["scores"], abs=1e-5)
    path, route = tmp_path / "rows.csv", f"/v1/models/{pet_model}/predict"
    path.write_text("7;2,000;0,250;8\n7;-2,000;0,500;8\n", encoding="utf-16")
    with pytest.raises(ServiceError, match="`encoding`"):
        server.client.predict(pet_model, path)
    answer = server.client.predict(pet_model, path, encoding="utf-16", decimal=",", drop=[1, 4])
    assert answer["scores"] == expected
    form = {"data": {"decimal": ",", "drop": "4"}, "files": {"file": path.read_bytes()}}
    assert ok(server.http.post(route, params={"encoding": "utf-16", "drop": 1}, **form))["scores"] == expected
    for option in ("decimals", "categorical", "n_features"):
        with pytest.raises(ServiceError, match=option):
            server.client.predict(pet_model, path, **{option: 3})
    with pytest.raises(ValueError, match="for a file"):
        server.client.predict(pet_model, ROWS, decimal=",")


def test_an_option_may_be_split_between_the_query_and_the_form(server):
    form = {"data": {"drop": "b"}, "files": {"file": b"a,b,c,y\n1,2,3,0\n4,5,6,1\n"}}
    assert ok(server.http.post("/v1/datasets", params={"drop": "a"}, **form), 201)["columns"] == ["c"]


def test_a_body_that_curl_mangled_or_mislabelled_gets_a_hint(server, pet_model):
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    for route, body, hint in [
        (f"/v1/models/{pet_model}/predict", b"x1,x2" + b"1,2" * 3, "--data-binary"),
        (f"/v1/models/{pet_model}/predict", b"[[1, 2]]", "application/json"),
        ("/v1/datasets", b'{"path": "a.csv"}', "application/json"),
    ]:
        assert hint in refusal(server.http.post(route, content=body, headers=as_curl), 422)
    assert "curl" not in refusal(server.http.post("/v1/datasets", content=b"a,y\n1,0\ninf,1\n", headers=as_curl), 422)


def test_the_client_sends_polars_frames_and_refuses_a_repeated_column(server, pet_model):
    with pytest.raises(ValueError, match="two columns are named 'x1'"):
        server.client.predict(pet_model, pd.DataFrame([[2, 0, -2]], columns=["x1", "x2", "x1"]))
    frame = pytest.importorskip("polars").DataFrame({"x2": [0.25, 0.5], "x1": [2, -2]})
    assert server.client.predict(pet_model, frame)["predictions"] == ["cat", "dog"]


def test_a_failed_download_names_its_target(server, pet_model, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/m\.kmdr"):
        server.client.download(pet_model, tmp_path / "missing" / "m.kmdr")


def test_a_libsvm_model_takes_wider_rows_with_a_warning(server, tmp_path):
    (tmp_path / "model").write_text(NARROW_LIBSVM_MODEL)
    model = server.client.upload_model(tmp_path / "model")["id"]
    row, text, f = [1, 0.6, 0.8], b"1 1:1 2:0.6 3:0.8\n", np.exp(-1) - np.exp(-5)
    for answer in (
        server.client.predict(model, [row]),
        ok(server.http.post(f"/v1/models/{model}/predict", content=text)),
    ):
        assert answer["scores"] == pytest.approx([f], abs=1e-5) and "3 features" in answer["warnings"][0]
    tensor = {"name": "input", "shape": [1, 3], "datatype": "FP64", "data": row}
    answer = ok(server.http.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]}))
    assert answer["outputs"][1]["data"] == pytest.approx([f], abs=1e-5) and "warning" in answer["parameters"]
    for content in (text + b"-1 1:-1\n", b"1,0.6,0.8,1\n-1,0,0,-1\n"):
        measures = server.client.evaluate(model, server.upload(content)["id"])
        assert measures["accuracy"] == 1 and "3 features" in measures["warnings"][0]
    narrow = server.client.predict(model, [[1]])
    assert narrow["scores"] == pytest.approx([1 - np.exp(-4)], abs=1e-5) and narrow["warnings"] == []
    for rows in ([[]], [row, [1]], [[1, 1.7e308, 1.7e308]]):
        refusal(server.http.post(f"/v1/models/{model}/predict", json={"rows": rows}), 422)


def ask_broken_service(method, path, **faults):
    app = create_app(Mock(settings=Settings(), metrics=Metrics(), **faults))

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, raise_app_exceptions=False)) as http:
            return await http.request(method, f"http://localhost{path}")

    return asyncio.run(ask())


@pytest.mark.parametrize("path", ["/readyz", "/v2/health/ready"])
def test_both_readiness_routes_tell_of_a_broken_device(path):
    response = ask_broken_service("GET", path, **{"device.fault.return_value": "it fell off the bus"})
    assert "off the bus" in refusal(response, 503)


@pytest.mark.parametrize("path", ["/v1/models/a/predict", "/v2/models/a/infer"])
@pytest.mark.parametrize(("error", "status", "words"), [(MemoryError, 503, "out of memory"), (KeyError, 500, "log")])
def test_a_prediction_that_fails_is_a_problem_detail(path, error, status, words):
    assert words in refusal(ask_broken_service("POST", path, **{"models.if_resident.side_effect": error}), status)


def test_libsvm_text_keeps_the_index_base_of_training(server):
    dataset = server.upload(b"1 0:2 1:1\n-1 0:-2 1:1\n")
    model = server.train(dataset, {"kernel": "linear", "C": 1})["model_id"]
    answer = ok(server.http.post(f"/v1/models/{model}/predict", content=b"1 1:5\n"))
    assert answer["scores"] == pytest.approx([0], abs=1e-3)


def test_a_sample_can_be_predicted_with_its_categories(server):
    colours = np.array(["red", "green", "blue"])[np.arange(90) % 3]
    table = csv("colour,noise,y", colours, np.sin(np.arange(90)), (colours == "red").astype(int))
    dataset = server.upload(table, categorical="colour")
    model, sample = server.train(dataset)["model_id"], server.client.sample(dataset["id"], 20)
    assert server.client.predict(model, sample["rows"])["predictions"] == sample["labels"]


def test_evaluation_lines_columns_up_by_name(server, pet_model):
    other = server.upload(b"pet,x2,x1\ncat,0,2\ndog,0,-2\ncat,0,-2\ndog,0,-2\n", label="pet")
    scores = server.client.evaluate(pet_model, other["id"])
    assert (scores["accuracy"], scores["confusion_matrix"]) == (0.75, [[1, 1], [0, 2]])
    with pytest.raises(ServiceError, match="x2"):
        server.client.evaluate(pet_model, server.upload(b"x1,x3,pet\n1,2,cat\n2,1,dog\n")["id"])


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ('{"rows": [[1, 2, 3]]}', 422, ["3 values", "needs 2"]),
        ('{"rows": [{"x1": 1}]}', 422, ["x2"]),
        ('{"rows": [{}]}', 422, ["has none"]),
        ('{"rows": [[1, NaN]]}', 422, ["row 1, column 'x2'", "nan"]),
        ('{"rows": [[1, null]]}', 422, ["row 1, column 'x2'", "empty"]),
        ('{"rows": [[1, 2], [1]]}', 422, ["row 2", "needs 2"]),
        ('{"rows": [1, 2]}', 422, ["row 1", "must be a list"]),
        ('{"rows": [[1, 1%s]]}' % ("0" * 400), 422, ["row 1, column 'x2'"]),
        ('{"rows": []}', 422, ["empty"]),
        ("[[1, 2]]", 422, ["rows"]),
        ('{"rows": ' + "[" * 100_000, 422, ["not valid JSON"]),
        (json.dumps({"rows": [[1, 2]] * 20_001}), 413, ["20,000 rows"]),
        (" " * 3_000_000, 413, ["KMDR_MAX_REQUEST_BYTES"]),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_rows_are_refused(server, pet_model, body, status, words):
    headers = {"Content-Type": "application/json"}
    detail = refusal(server.http.post(f"/v1/models/{pet_model}/predict", content=body, headers=headers), status)
    assert all(word in detail for word in words), detail


def test_a_file_of_too_many_rows_is_refused(server, pet_model):
    response = server.http.post(f"/v1/models/{pet_model}/predict", content=b"x1,x2\n" + b"1,2\n" * 20_001)
    assert "20,000 rows" in refusal(response, 413)


def test_each_format_comes_back_with_the_same_scores(server, tmp_path):
    import onnxruntime

    X, y = blobs(300)
    model = server.train(server.upload(npz(X, y)))["model_id"]
    expected = server.client.predict(model, X[:20])
    for file_format in ("kmdr", "libsvm"):
        imported = server.client.upload_model(server.client.download(model, tmp_path / file_format, file_format))
        assert imported["id"] != model and imported["classes"] == [0, 1]
        assert server.client.predict(imported["id"], X[:20])["scores"] == pytest.approx(expected["scores"], abs=1e-5)
    assert read_model(tmp_path / "kmdr").report == server.client.model(model)["report"]
    session = onnxruntime.InferenceSession(server.client.download(model, tmp_path / "m.onnx", "onnx"))
    assert session.run(None, {session.get_inputs()[0].name: X[:20]})[0].tolist() == expected["predictions"]
    assert not list((server.data_dir / "incoming").iterdir())


def test_what_a_format_cannot_hold_is_refused_and_the_old_file_stays(server, pet_model, tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(ServiceError, match="label") as refused:
        server.client.download(pet_model, tmp_path / "m", "libsvm")
    assert refused.value.status == 422
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_damaged_model_file_is_refused(server, pet_model):
    whole = server.http.get(f"/v1/models/{pet_model}/file").content
    before = sorted((server.data_dir / "models").iterdir())
    for content in (whole[:-9], b"svm_type c_svc\n", b"x,y\n1,2\n"):
        assert "model file" in refusal(server.http.post("/v1/models", content=content), 422)
    assert sorted((server.data_dir / "models").iterdir()) == before


def test_an_alias_switches_without_a_failed_request(server, tmp_path):
    client = server.client
    models = {import_constant(server, tmp_path, value): value for value in (1, 2)}
    first, second = models
    client.set_alias("live", first)
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda _: client.predict("live", ROWS), range(100))
        for model in (second, first) * 5 + (second,):
            assert client.set_alias("live", model) == {"name": "live", "model_id": model}
    assert all(answer["predictions"] == [models[answer["model_id"]]] * 2 for answer in answers)
    assert client.model("live")["id"] == second and {"name": "live", "model_id": second} in client.records("aliases")
    assert "live" in refusal(server.http.delete(f"/v1/models/{second}"), 409)
    assert "form of" in refusal(server.http.put(f"/v1/aliases/{first}", json={"model_id": second}), 422)
    refusal(server.http.put("/v1/aliases/live", json={"model_id": "none"}), 404)
    client.delete("aliases", "live")
    client.delete("models", second)
    for name in ("live", second):
        refusal(server.http.post(f"/v1/models/{name}/predict", json={"rows": ROWS}), 404)
    assert not (server.data_dir / "models" / f"{second}.kmdr").exists()


def test_resident_models_keep_to_their_budget(server, tmp_path):
    models = [import_constant(server, tmp_path, value, vectors=5_000) for value in range(10)]
    for _ in range(2):
        for value, model in enumerate(models):
            assert server.client.predict(model, ROWS)["predictions"] == [value] * 2
            assert 0 < server.metric("kmdr_resident_bytes") <= 2**20
    assert 1 < server.metric("kmdr_resident_models") < len(models)


def test_a_sparse_models_scaling_counts_as_resident_though_its_file_is_small():
    model = read_model(Path(__file__).parents[1] / "fixtures/models-v4/scaled_sparse.kmdr")
    assert ResidentModel("wide", model, Predictor(model, "cpu"), Mock()).nbytes > 24 * model.n_features


def test_the_client_names_a_server_that_is_not_there():
    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    with Client(url) as client, pytest.raises(ConnectionError, match=url):
        client.cluster()
    with pytest.raises(ValueError, match="http://"):
        Client("localhost:8000")
