"""The service as other people's tools see it: Triton's client, Prometheus, and an OpenAPI fuzzer."""

import json

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings

from tests.support.servers import blobs, npz, ok, refusal

pytest_plugins = ["tests.support.servers"]


@pytest.fixture
def triton(server):
    http = pytest.importorskip("tritonclient.http")
    with http.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield http, client


def test_triton_reads_the_metadata(triton, pet_model):
    http, client = triton
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(pet_model) and client.is_model_ready(pet_model, "1")
    assert not client.is_model_ready("none") and not client.is_model_ready(pet_model, "2")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata(pet_model)
    assert metadata["inputs"] == [{"name": "input", "datatype": "FP64", "shape": [-1, 2]}]
    assert metadata["outputs"] == [
        {"name": "predictions", "datatype": "BYTES", "shape": [-1]},
        {"name": "scores", "datatype": "FP64", "shape": [-1]},
    ]
    with pytest.raises(http.InferenceServerException, match="no model"):
        client.get_model_metadata("none")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("datatype", "dtype", "rows"), [("FP64", "f8", 1), ("FP32", "f4", 15_000), ("INT16", "i2", 9)])
def test_triton_gets_the_answers_of_the_rest_route(server, triton, pet_model, binary, datatype, dtype, rows):
    http, client = triton
    X = blobs(rows)[0].astype(dtype)
    tensor = http.InferInput("input", X.shape, datatype).set_data_from_numpy(X, binary)
    outputs = [http.InferRequestedOutput("scores", binary), http.InferRequestedOutput("predictions")]
    result = client.infer(pet_model, [tensor], outputs=outputs, request_id="7")
    expected = server.client.predict(pet_model, X)
    assert result.get_response()["id"] == "7" and ("data" in result.get_output("scores")) != binary
    assert result.as_numpy("scores") == pytest.approx(expected["scores"], abs=1e-4)
    assert [label.decode() for label in result.as_numpy("predictions")] == expected["predictions"]


def test_triton_gets_every_output_by_default(server, triton):
    http, client = triton
    X, y = blobs(300, classes=3)
    model = server.train(server.upload(npz(X, y)), {"probability": True})["model_id"]
    result = client.infer(model, [http.InferInput("input", X.shape, "FP64").set_data_from_numpy(X)], model_version="1")
    expected = server.client.predict(model, X)
    for name in ("predictions", "scores", "probabilities"):
        np.testing.assert_allclose(result.as_numpy(name), expected[name], atol=1e-5)


def test_nested_tensor_data_is_taken(server, pet_model):
    tensor = {"name": "x", "shape": [2, 2], "datatype": "FP32", "data": [[2, 0], [-2, 0]]}
    answer = ok(server.http.post(f"/v2/models/{pet_model}/infer", json={"inputs": [tensor]}))
    assert answer["outputs"][0]["data"] == ["cat", "dog"] and answer["id"]


def test_a_tensor_of_undeclared_length_is_taken_up_to_the_limit(server, pet_model):
    route = f"/v2/models/{pet_model}/infer"
    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP64", "parameters": {"binary_data_size": 16}}
    header = json.dumps({"inputs": [tensor]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    answer = ok(server.http.post(route, content=iter([header, np.array([-2.0, 0]).tobytes()]), headers=headers))
    assert answer["outputs"][0]["data"] == ["dog"]
    for content in (iter([header, bytes(3_000_000)]), header + bytes(3_000_000)):
        assert "KMDR_MAX_REQUEST_BYTES" in refusal(server.http.post(route, content=content, headers=headers), 413)


@pytest.mark.parametrize(
    ("change", "tail", "words"),
    [
        ({"shape": [1, 3], "data": [1, 2, 3]}, b"", "[rows, 2]"),
        ({"shape": [10**30, 2]}, b"", "holds 2"),
        ({"data": ["1", 2]}, b"", "numbers"),
        ({"shape": [2, 2], "data": [[1, 2, 3], [4]]}, b"", "differ"),
        ({"datatype": "TEXT"}, b"", "FP32"),
        ({"parameters": {"binary_data_size": 16}}, bytes(15), "15 bytes follow"),
        ({"parameters": {"binary_data_size": 16}}, np.array([1, np.inf]).tobytes(), "row 0, column 1"),
    ],
)
def test_a_bad_tensor_is_refused_with_an_error_member(server, pet_model, change, tail, words):
    header = json.dumps({"inputs": [{"name": "input", "shape": [1, 2], "datatype": "FP64", "data": [1, 2]} | change]})
    headers = {"Inference-Header-Content-Length": str(len(header))}
    response = server.http.post(f"/v2/models/{pet_model}/infer", content=header.encode() + tail, headers=headers)
    assert words in refusal(response, 422) == response.json()["error"]


def test_metrics_count_by_route_and_not_by_path(server, pet_model):
    rows = server.metric("kmdr_predicted_rows_total")
    server.client.predict(pet_model, [[0, 0]] * 3)
    server.http.get("/v1/no-such-route")
    text = server.http.get("/metrics").text
    assert server.metric("kmdr_predicted_rows_total") == rows + 3
    assert server.metric("kmdr_workers") == 1 and server.metric('kmdr_jobs_finished_total{state="succeeded"}') >= 1
    assert 'route="POST /v1/models/{model_id}/predict",status="200"' in text
    assert pet_model not in text and "no-such-route" not in text


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"])
def test_a_load_balancer_may_probe_with_head(server, path):
    head, get = server.http.head(path), server.http.get(path)
    assert (head.status_code, head.content, head.headers["content-length"]) == (200, b"", str(len(get.content)))
    assert list(ok(server.http.get("/openapi.json"))["paths"][path]) == ["get"]


def test_a_wrong_path_or_method_is_pointed_to_the_reference(server):
    assert "/docs" in refusal(server.http.get("/v1/nothing"), 404)
    assert "PATCH" in refusal(server.http.patch("/v1/jobs"), 405)
    assert "GET" in refusal(server.http.get("/v1/models/a/predict"), 405)


def test_generated_requests_meet_no_server_error(server, tmp_path, monkeypatch):
    schemathesis = pytest.importorskip("schemathesis")
    monkeypatch.chdir(tmp_path)
    description = ok(server.http.get("/openapi.json"))
    dataset = server.upload(npz(*blobs(40)))
    job = server.train(dataset)
    real = {"dataset_id": dataset["id"], "job_id": job["id"], "model_id": job["model_id"], "name": job["model_id"]}
    calls = []

    def exercise(operation, mode):
        @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(generation_mode=mode))
        def call(case):
            # Made-up ids would end nearly every request at a 404.
            if len(calls) % 4 and case.method != "DELETE":
                for values in (case.path_parameters, case.body):
                    if isinstance(values, dict):
                        values.update({name: real[name] for name in values if name in real})
            response = case.call(base_url=server.url)
            calls.append(response.status_code)
            assert response.status_code < 500, case.as_curl_command()
            if response.status_code == 202:
                server.client.cancel(response.json()["id"])

        call()

    for result in schemathesis.openapi.from_dict(description).get_all_operations():
        operation = result.ok()
        exercise(operation, schemathesis.GenerationMode.POSITIVE)
        if operation.body or operation.query:
            exercise(operation, schemathesis.GenerationMode.NEGATIVE)
    assert len(calls) > 300 and {200, 404, 422} <= set(calls)
