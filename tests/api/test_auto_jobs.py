"""`auto` through REST."""

import json

import numpy as np
import pytest

from kmdr_service.cli import main
from kmdr_service.examples.customers import customers_csv
from kmdr_service.formats.models.files import read_model
from tests.support.processes import wait_until
from tests.support.servers import blobs, csv, npz, ok, refusal, server_in

pytest_plugins = ["tests.support.servers"]

FEW_CUSTOMERS = b"".join(customers_csv().splitlines(keepends=True)[:301])
QUICK = {"auto": True, "kernel": "rbf", "scaling": "numeric", "random_state": 1}


def quantities(rows):
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    return csv("x,noise,y", x, noise, np.sin(2 * x))


def finished(server, job):
    job = server.client.wait(job["id"], timeout=200)
    assert job["state"] == "succeeded", job["error"]
    return job


def test_the_task_is_found_and_a_given_default_is_kept(server):
    dataset = server.upload(quantities(300))["id"]
    job = ok(server.http.post("/v1/jobs", json={"dataset_id": dataset, "params": QUICK | {"C": 1}}), 202)
    assert (job["task"], job["params"]["C"]) == ("regression", 1) and "gamma" not in job["params"]
    report = finished(server, job)["report"]
    assert report["params"]["C"] == 1 and report["auto"]["scores"]["rmse"] < report["baseline"]["rmse"] / 2
    assert next(iter(report["importances"])) == "x"
    with pytest.raises(ValueError, match="look continuous"):
        server.client.submit(dataset, params=QUICK)
    unlabelled = server.upload(quantities(30), no_label=True)["id"]
    assert "one_class" in refusal(server.http.post("/v1/jobs", json={"dataset_id": unlabelled, "params": QUICK}), 422)


def test_an_idempotency_key_tells_what_was_given_from_what_was_left_to_auto(server):
    dataset = server.upload(quantities(300))["id"]
    first, second = (server.client.submit(dataset, None, QUICK, idempotency_key="auto") for _ in range(2))
    server.client.cancel(first["id"])
    assert first["id"] == second["id"]
    for task, params in (("classification", QUICK), (None, QUICK | {"C": 1})):
        with pytest.raises(ValueError, match="different job"):
            server.client.submit(dataset, task, params, idempotency_key="auto")


def test_a_model_shows_and_is_evaluated_by_its_positive_class(server):
    params = QUICK | {"positive_label": "left", "threshold": 0.2}
    model = finished(server, server.client.submit(server.upload(FEW_CUSTOMERS)["id"], None, params))["model_id"]
    assert server.client.model(model).items() >= {"positive_label": "left", "threshold": 0.2}.items()
    content = customers_csv("new-customers.csv")
    scores = server.client.evaluate(model, server.upload(content)["id"])
    chances = np.array(
        ok(server.http.post(f"/v1/models/{model}/predict", content=content, headers={"Content-Type": "text/csv"}))[
            "probabilities"
        ]
    )[:, 0]
    left = np.array([line.endswith(b"left") for line in content.splitlines()[1:]])
    assert scores["positive_label"] == "left"
    assert scores["recall"] == pytest.approx((chances[left] >= 0.2).mean())
    assert scores["log_loss"] == pytest.approx(-np.log(np.where(left, chances, 1 - chances)).mean())


def test_progress_only_goes_forward(server):
    job = server.client.submit(server.upload(customers_csv())["id"], None, QUICK)
    lines = server.http.get(f"/v1/jobs/{job['id']}/events").text.splitlines()
    records = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
    order = ["prepare", "search", "judge", "refine", "calibrate"]
    steps = [(order.index(it["progress"]["stage"]), it["progress"]["fraction"]) for it in records if it["progress"]]
    assert steps == sorted(steps) and records[-1]["state"] == "succeeded"


def test_a_search_is_cancelled_and_frees_the_workers(server):
    X = np.random.default_rng(0).normal(size=(20_000, 40))
    job = server.client.submit(server.upload(npz(X, X[:, 0] > 0))["id"], params={"auto": True})["id"]
    wait_until(lambda: (server.client.job(job)["progress"] or {}).get("stage") == "search")
    assert server.client.cancel(job)["state"] == "cancelled"
    server.train(server.upload(npz(*blobs(300))))
    assert server.client.job(job)["model_id"] is None


def test_one_seed_gives_one_model_here_and_on_two_workers_after_a_restart(tmp_path):
    (tmp_path / "data.csv").write_bytes(quantities(600))
    with server_in(tmp_path, max_running_jobs=1) as server:
        endless = server.client.submit(
            server.upload(npz(*blobs(8_000, spread=2)))["id"], params={"n_subsamples": 65_536}
        )
        dataset = server.client.upload(tmp_path / "data.csv")["id"]
        job = server.client.submit(dataset, None, {"auto": True, "C": 1, "random_state": 7})
    with server_in(tmp_path, workers=2) as server:
        server.client.cancel(endless["id"])
        resumed = finished(server, job)
        server.client.download(resumed["model_id"], tmp_path / "there.kmdr")
    assert (resumed["task"], resumed["params"]) == ("regression", job["params"])
    assert (
        main(["auto", f"{tmp_path}/data.csv", "-o", f"{tmp_path}/here.kmdr", "--C=1", "--seed=7", "--device=cpu"]) == 0
    )
    here, there = (read_model(tmp_path / name) for name in ("here.kmdr", "there.kmdr"))
    assert there.report["auto"]["params"] == here.report["auto"]["params"]
    np.testing.assert_allclose(there.dual_coef, here.dual_coef, atol=1e-9)
