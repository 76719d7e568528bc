import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from kmdr_service.api.server import running
from kmdr_service.client import Client
from kmdr_service.service.settings import Settings
from tests.support.servers import SMALL, blobs, csv, npz, ok, refusal

pytest_plugins = ["tests.support.servers"]


def test_a_file_becomes_predictions_on_each_device(device, tmp_path):
    from sklearn.svm import SVC

    X, y = blobs(3_000, spread=1.2)
    (tmp_path / "train.npz").write_bytes(npz(X, y))
    rows, truth = blobs(500, seed=1, spread=1.2)
    settings = Settings(port=0, dashboard_port=0, data_dir=tmp_path / "data", device=device)
    with ExitStack() as stack:
        client = stack.enter_context(Client(stack.enter_context(running(settings))))
        dataset = client.upload(tmp_path / "train.npz")
        answers = {}
        for refine in (False, True):
            job = client.wait(client.submit(dataset["id"], params={"gamma": 0.5, "refine": refine, "gap": 0})["id"])
            assert job["state"] == "succeeded", job["error"]
            answers[refine] = client.predict(job["model_id"], rows)
            assert job["report"]["device"] == answers[refine]["device"] == device
            assert np.mean(answers[refine]["predictions"] == truth) > 0.92
        cluster = client.cluster()
    assert {worker["device"] for worker in cluster["workers"]} == {cluster["serving"]["device"]} == {device}
    assert cluster["dashboard"].startswith("http://127.0.0.1:")
    assert answers[True]["scores"] == pytest.approx(SVC(gamma=0.5).fit(X, y).decision_function(rows), abs=2e-2)


def test_a_job_is_accepted_followed_and_deleted(server, pets):
    response = server.http.post("/v1/jobs", json={"dataset_id": pets["id"], "params": {"n_subsamples": 4}})
    accepted = ok(response, 202)
    job = ok(server.http.get(response.headers["location"], params={"wait": 60}))
    assert (accepted["state"], job["state"], job["progress"]["fraction"]) == ("queued", "succeeded", 1)
    assert job["report"]["params"]["random_state"] == accepted["params"]["random_state"] is not None
    model = server.client.model(job["model_id"])
    assert (model["task"], model["classes"], model["columns"]) == ("classification", ["cat", "dog"], ["x1", "x2"])
    assert (model["job_id"], model["report"]) == (job["id"], job["report"])
    logged = [event["event"] for event in server.events() if event.get("job_id") == job["id"]]
    assert logged == ["job queued", "job started", "job succeeded"]
    assert server.client.cancel(job["id"]) == job
    assert job in ok(server.http.get("/v1/jobs", params={"state": "succeeded"}))["items"]
    assert job not in ok(server.http.get("/v1/jobs", params={"state": "failed"}))["items"]
    server.client.delete("jobs", job["id"])
    refusal(server.http.get(response.headers["location"]), 404)
    assert server.client.predict(model["id"], [[2, 0]])["predictions"] == ["cat"]


def test_events_carry_progress_and_end_with_the_job(server):
    dataset = server.upload(npz(*blobs(6_000, spread=2)))
    params = SMALL | {"n_subsamples": 64, "subsamples_per_task": 1, "refine": True, "gap": 0}
    job = server.client.submit(dataset["id"], params=params)
    with server.http.stream("GET", f"/v1/jobs/{job['id']}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]
    assert events[-1] == server.client.job(job["id"]) and events[-1]["state"] == "succeeded"
    assert any(event["progress"] for event in events[:-1])
    assert events[-1]["report"]["refinement"]
    assert server.http.get(f"/v1/jobs/{job['id']}/events").text.count("data:") == 1
    refusal(server.http.get("/v1/jobs/none/events"), 404)


def test_an_idempotency_key_makes_one_job(server, pets):
    def submit(key, **params):
        body = {"dataset_id": pets["id"], "params": {"n_subsamples": 2} | params}
        return server.http.post("/v1/jobs", json=body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(4) as threads:
        [job_id] = {ok(response, 202)["id"] for response in threads.map(submit, ["key", '"key"'] * 4)}
    server.client.wait(job_id)
    assert ok(submit("key"), 202)["state"] == "succeeded"
    assert "different job" in refusal(submit("key", C=2), 422)
    server.client.delete("jobs", job_id)
    assert ok(submit("key", C=2), 202)["id"] != job_id


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"params": {"c": 1}}, "params.c: no such parameter"),
        ({"params": {"C": float("nan")}}, "params.C"),
        ({"params": {"n_subsamples": 10**9}}, "65536"),
        ({"params": {"subsample_size": 10**9}}, "4194304"),
        ({"params": {"class_weight": {"bird": 2}}}, "bird"),
        ({"task": "ranking"}, "one_class"),
        ({"task": "regression"}, "numeric"),
        ({"test_fraction": 1}, "test_fraction"),
        ({"search": {"grid": {"C": [1] * 40, "gamma": [1] * 40}}}, "1,600 points"),
        ({"search": {"grid": {"C": [-1]}}}, "C"),
    ],
)
def test_a_bad_job_is_refused_before_it_is_queued(server, pets, body, words):
    before = len(list(server.client.records("jobs")))
    content = json.dumps({"dataset_id": pets["id"]} | body)
    response = server.http.post("/v1/jobs", content=content, headers={"Content-Type": "application/json"})
    assert words in refusal(response, 422)
    assert len(list(server.client.records("jobs"))) == before


def test_one_class_only_is_refused_and_leaves_the_data_set_free(server):
    dataset = server.upload(b"3 1:1\n3 1:2\n")
    assert "class" in refusal(server.http.post("/v1/jobs", json={"dataset_id": dataset["id"]}), 422)
    server.client.delete("datasets", dataset["id"])
    assert "no data set" in refusal(server.http.post("/v1/jobs", json={"dataset_id": dataset["id"]}), 404)


@pytest.mark.parametrize(
    ("content", "media_type", "status", "words"),
    [
        (b'{"dataset_id": "a"}', "application/x-www-form-urlencoded", 415, "application/json"),
        (b'{"dataset_id": ', "application/json", 422, "not valid JSON"),
        (b'{"dataset_id": "\\ud800"}', "application/json", 422, "not valid JSON"),
        (b"[" * 100_000, "application/json", 422, "not valid JSON"),
        (b" " * 2_000_000, "application/json", 413, "1,048,576"),
    ],
    ids=["form", "cut short", "half a character", "deep", "long"],
)
def test_a_bad_body_is_a_problem_detail(server, content, media_type, status, words):
    response = server.http.post("/v1/jobs", content=content, headers={"Content-Type": media_type})
    assert words in refusal(response, status)


def test_many_classes_with_probabilities_and_a_test_score(server):
    X, y = blobs(900, classes=3)
    dataset = server.upload(npz(X, 10 * y))
    job = server.train(dataset, {"probability": True}, test_fraction=0.2)
    assert job["report"]["test"]["rows"] == pytest.approx(180, abs=2) and job["report"]["test"]["accuracy"] > 0.95
    answer = server.client.predict(job["model_id"], X[:50])
    assert answer["classes"] == [0, 10, 20] and np.shape(answer["scores"]) == (50, 3)
    assert answer["predictions"] == (10 * np.argmax(answer["probabilities"], axis=1)).tolist()
    assert np.sum(answer["probabilities"], axis=1) == pytest.approx(1)
    scores = server.client.evaluate(job["model_id"], dataset["id"])
    assert scores["accuracy"] == np.mean(server.client.predict(job["model_id"], X)["predictions"] == 10 * y) > 0.95
    assert np.sum(scores["confusion_matrix"], axis=1).tolist() == dataset["class_counts"]


def test_regression(server):
    x = np.linspace(-3, 3, 1_200)
    dataset = server.upload(csv("x,y", x, 100 * np.sin(x)))
    model = server.train(dataset, {"refine": True, "scaling": "standard", "epsilon": 0.01}, task="regression")[
        "model_id"
    ]
    assert server.client.predict(model, [[1.0]])["predictions"] == pytest.approx([100 * np.sin(1)], abs=2)
    assert server.client.evaluate(model, dataset["id"])["rmse"] < 2


def test_one_class(server):
    dataset = server.upload(npz(*blobs(1_000, classes=1)))
    model = server.train(dataset, {"nu": 0.1, "refine": True}, task="one_class")["model_id"]
    assert server.client.predict(model, [[2, 0], [20, 20]])["predictions"] == [1, -1]
    assert server.client.evaluate(model, dataset["id"])["flagged"] == pytest.approx(0.1, abs=0.03)


def test_a_search_refits_its_best_point(server, pets):
    report = server.train(pets, search={"grid": {"gamma": [1e5, 0.5]}, "folds": 3})["report"]
    assert [len(row["fold_scores"]) for row in report["search"]["results"]] == [3, 3]
    assert report["search"]["best"]["params"]["gamma"] == report["params"]["gamma"] == 0.5
