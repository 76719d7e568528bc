"""Comparing models on the same rows, moving a threshold, and the way back of an alias."""

import numpy as np
import pytest

from kmdr_service import ServiceError
from kmdr_service.model.metrics import at_threshold, evaluate
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.servers import blobs, csv, npz, ok

pytest_plugins = ["tests.support.servers"]


def noisy(rows=200, seed=0):
    X, y = blobs(rows, seed=seed, spread=2)
    return csv("a,b,y", *X.T, y)


def compared(server, jobs, dataset):
    job = server.client.wait(server.client.submit_comparison([it["model_id"] for it in jobs], dataset["id"])["id"])
    assert job["state"] == "succeeded", job["error"]
    return job["report"], [line["how"] for line in job["report"]["models"]]


def test_equal_jobs_that_drew_other_test_rows_score_the_same(server):
    dataset, again = server.upload(noisy()), server.upload(noisy(), numeric="a")
    jobs = [server.train(dataset, {"refine": True, "random_state": seed}, test_fraction=0.2) for seed in (1, 2)]
    whole = server.train(again, {"refine": True, "random_state": 3})  # on every row, of another reading of the file
    assert jobs[0]["report"]["test"]["auc"] != pytest.approx(jobs[1]["report"]["test"]["auc"], abs=1e-2)
    report, hows = compared(server, [whole, *jobs], dataset)
    assert (report["rows"], report["seed"], hows) == (40, 1, ["retrained", "reported", "retrained"])
    for line in report["models"]:
        assert line["scores"]["confusion_matrix"] == jobs[0]["report"]["test"]["confusion_matrix"]
        assert line["scores"]["auc"] == pytest.approx(jobs[0]["report"]["test"]["auc"], abs=5e-3)


def test_auto_and_a_model_of_other_data_are_scored_on_the_rows_that_training_holds_out(server):
    X, y = blobs(300, spread=0.1)
    X[:, 1] = np.arange(300)  # so that a residual names its row
    dataset, other = (server.upload(npz(rows, rows[:, 1])) for rows in (X, X[y == 0]))
    plan = {"task": "regression"}
    auto = server.client.wait(server.client.submit(dataset["id"], params={"auto": True, "max_time": 1}, **plan)["id"])
    report, hows = compared(server, [auto, server.train(dataset, **plan), server.train(other, **plan)], dataset)
    assert hows == ["reported", "retrained", "evaluated"]
    truths = [np.add(*line["scores"]["residuals"].values()).round() for line in report["models"]]
    assert len(truths[0]) == 60 and np.array_equal(truths[0], truths[1]) and np.array_equal(truths[0], truths[2])


def test_on_a_test_set_models_are_taken_as_they_are(server):
    dataset, test = server.upload(noisy()), server.upload(noisy(90, seed=1))
    jobs = [server.train(dataset, {"C": C}) for C in (0.01, 100)]
    report, hows = compared(server, jobs, test)
    assert (report["rows"], report["seed"], hows) == (90, None, ["evaluated"] * 2)
    for job, line in zip(jobs, report["models"], strict=True):
        assert line["scores"].items() <= server.client.evaluate(job["model_id"], test["id"]).items()


def test_an_unfair_comparison_is_refused(server):
    dataset, grouped, gone = server.upload(noisy()), server.upload(noisy(), group="b"), server.upload(noisy())
    model = server.train(dataset)["model_id"]
    others = {
        "at least two": model,
        "different tasks": server.train(dataset, task="regression")["model_id"],
        "groups or order": server.train(grouped)["model_id"],
        "is deleted": server.train(gone)["model_id"],
    }
    server.client.delete("datasets", gone["id"])
    for reason, other in others.items():
        with pytest.raises(ServiceError, match=reason):
            server.client.submit_comparison([model, other], dataset["id"])


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_scores_at_a_threshold_are_those_of_predicting_with_it(positive, is_weighted):
    random, classes = np.random.default_rng(0), np.array(["a", "b"])
    chances = random.integers(101, size=300) / 100  # on the thresholds themselves
    truth, weights = classes[(random.random(300) < chances) * 1], random.integers(1, 5, 300) if is_weighted else None
    probabilities = np.column_stack([1 - chances, chances])

    def at(threshold):
        labels = classes[np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)]
        return evaluate("classification", classes, truth, labels, chances, weights, probabilities, positive)

    assert at(0.5).get("weighted", False) == is_weighted and at_threshold(at(0.5), 0.123) is None
    for threshold in (0.01, 0.29, 0.57, 0.99):
        assert at_threshold(at(0.5), threshold) == at(threshold)


def test_a_copy_has_the_threshold_and_its_scores(server, pet_model):
    client, dataset = server.client, server.upload(noisy())
    job = server.train(dataset, {"probability": True}, test_fraction=0.3, name="plain", tags="t")
    trained = server.train(dataset, {"threshold": 0.2}, test_fraction=0.3)
    copy = client.copy_model(job["model_id"], 0.2)
    assert (copy["name"], copy["tags"], copy["threshold"], copy["job_id"]) == ("plain at 0.2", ["t"], 0.2, job["id"])
    for name in ("accuracy", "f1", "per_class", "confusion_matrix"):
        assert copy["report"]["test"][name] == trained["report"]["test"][name] != job["report"]["test"][name]
    plain = client.evaluate(job["model_id"], dataset["id"])
    for threshold in (0.2, 0.49, 0.5, 0.51):  # around a half, probabilities are levelled to suit the sign
        moved = client.copy_model(job["model_id"], threshold)["id"]
        assert client.evaluate(moved, dataset["id"]) == at_threshold(plain, threshold)
    assert client.model(job["model_id"])["threshold"] is None
    assert "test" not in client.copy_model(job["model_id"], 0.123)["report"]
    with pytest.raises(ServiceError, match="`probability`"):
        client.copy_model(pet_model, 0.2)


def test_the_formats_that_cannot_hold_a_model_say_why(server, pet_model):
    formats = ok(server.http.get(f"/v1/models/{pet_model}/formats"))
    refused = server.http.get(f"/v1/models/{pet_model}/file?format=libsvm").json()["detail"]
    assert formats == {"kmdr": None, "libsvm": refused, "onnx": None}


def test_an_alias_goes_back_past_deleted_models(server):
    client = server.client
    models = [ok(server.http.post(f"/v1/models?name={n}", content=NARROW_LIBSVM_MODEL), 201)["id"] for n in range(4)]
    for model in (*models, models[-1]):
        client.set_alias("back", model)
    client.delete("models", models[2])
    [alias] = [it for it in client.records("aliases", history=True) if it["name"] == "back"]
    assert [it["model_name"] for it in (alias, *alias["earlier"])] == ["3", "1", "0"]
    for model in (models[1], models[0]):
        assert client.roll_back_alias("back") == {"name": "back", "model_id": model}
        assert client.predict("back", [[1]])["model_id"] == model
    with pytest.raises(ServiceError, match="no other model"):
        client.roll_back_alias("back")
