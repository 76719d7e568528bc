"""The `predict` job, and evaluation: both line a stored data set up with a model."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.support.made_tables import as_csv, graded_customers
from tests.support.servers import csv, ok, refusal

pytest_plugins = ["tests.support.servers"]

HEADER = ["ticket", "prediction", "probability_high", "probability_low"]


def scored(server, model, dataset, keep=None):
    job = server.client.wait(server.client.submit_prediction(model, dataset["id"], keep)["id"])
    assert job["state"] == "succeeded", job["error"]
    return job


def table_of(server, job):
    return pd.read_csv(io.BytesIO(server.http.get(f"/v1/jobs/{job['id']}/result").content), dtype={"ticket": str})


@pytest.fixture(scope="module")
def new_rows():
    """Enough for three tasks, with other codes for the towns than training had."""
    frame = graded_customers(9_000, seed=1)
    frame.loc[::9, "town"] = "Aarau"
    frame.loc[0, "ticket"] = "=1+1"
    return frame


@pytest.fixture(scope="module")
def stored(server, new_rows):
    return server.upload(as_csv(new_rows))


def test_a_job_scores_a_stored_set_in_its_order(server, customer_model, new_rows, stored, tmp_path):
    job, expected = scored(server, customer_model, stored), server.client.predict(customer_model, new_rows)
    assert (job["kind"], job["model_id"], job["progress"]) == (
        "predict",
        customer_model,
        {"stage": "predict", "fraction": 1},
    )
    report = job["report"]
    assert (report["rows"], report["header"], report["warnings"]) == (9_000, HEADER, expected["warnings"])
    assert "1,286 blank cells" in report["warnings"][0] and "1,000 in 'town'" in report["warnings"][0]

    exact = pd.read_parquet(server.client.download_result(job["id"], tmp_path / "out.parquet"))
    assert list(exact) == HEADER and exact.ticket.tolist() == new_rows.ticket.tolist()
    assert exact.prediction.tolist() == expected["predictions"]
    np.testing.assert_allclose(exact[HEADER[2:]], expected["probabilities"], atol=1e-5)

    text = pd.read_csv(server.client.download_result(job["id"], tmp_path / "out.csv"))
    assert text.ticket[0] == "'=1+1"
    pd.testing.assert_frame_equal(text[1:], exact[1:], check_dtype=False)


def test_keep_names_any_stored_column(server, customer_model, new_rows, stored):
    table = table_of(server, scored(server, customer_model, stored, ["grade", "Town", "age", "joined"]))
    assert list(table) == ["grade", "town", "age", "joined", *HEADER[1:]]
    expected = new_rows[["grade", "town", "age"]].assign(joined=new_rows.joined.dt.strftime("%Y-%m-%d"))
    pd.testing.assert_frame_equal(table.iloc[:, :4], expected, check_dtype=False)
    assert list(table_of(server, scored(server, customer_model, stored, []))) == HEADER[1:]


def test_ids_that_were_stored_as_numbers_never_change_unnoticed(server, pet_model):
    def upload(ids, **options):
        return server.upload(csv("pet_id,x1,x2", ids, [2, -2], [0, 0]), no_label=True, **options)

    long, padded = [str(2**62 + 1), str(2**62 + 9)], ["007", "042"]
    with pytest.raises(ValueError, match=r"'pet_id'.*option `id`"):
        server.client.submit_prediction(pet_model, upload(long)["id"])
    assert "leading zeros" in scored(server, pet_model, upload(padded))["report"]["warnings"][0]
    for ids in (long, padded):
        job = scored(server, pet_model, upload(ids, id="pet_id"))
        assert server.http.get(f"/v1/jobs/{job['id']}/result").text.split()[1:] == [f"{ids[0]},cat", f"{ids[1]},dog"]
        assert job["report"]["warnings"] == []


def test_a_set_whose_last_feature_was_taken_for_its_label_is_scored(server, customer_model, new_rows):
    rows = new_rows[:300][["joined", "ticket", "member", "age", "income", "town"]]
    dataset = server.upload(as_csv(rows))
    assert dataset["label"] == "town"
    table = table_of(server, scored(server, customer_model, dataset))
    assert table.prediction.tolist() == server.client.predict(customer_model, rows)["predictions"]


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"kind": "guess"}, 422, "train or predict"),
        ({"keep": ["nothing"]}, 422, "nothing"),
        ({"params": {}}, 422, "params"),
        ({"model_id": None}, 422, "model_id"),
        ({"model_id": "nobody"}, 404, "nobody"),
        ({"dataset_id": "nothing"}, 404, "nothing"),
    ],
)
def test_a_bad_request_is_refused_before_it_is_queued(server, customer_model, stored, change, status, words):
    before = len(list(server.client.records("jobs")))
    request = {"kind": "predict", "model_id": customer_model, "dataset_id": stored["id"]} | change
    assert words in refusal(server.http.post("/v1/jobs", json=request), status)
    assert len(list(server.client.records("jobs"))) == before


def test_a_set_that_lacks_columns_is_refused_and_not_held(server, customer_model, new_rows):
    dataset = server.upload(as_csv(new_rows[:50].drop(columns=["age", "town"])))
    request = {"kind": "predict", "model_id": customer_model, "dataset_id": dataset["id"]}
    assert "'age', 'town'" in refusal(server.http.post("/v1/jobs", json=request), 422)
    server.client.delete("datasets", dataset["id"])


def test_a_blank_fails_the_job_of_a_model_that_fills_nothing(server, pet_model):
    rows = pd.DataFrame({"x1": np.arange(5_000.0), "x2": 0.5})
    rows.loc[4_500, "x1"] = None
    job = server.client.submit_prediction(pet_model, server.upload(as_csv(rows), no_label=True)["id"])
    job = server.client.wait(job["id"])
    assert job["state"] == "failed" and "row 4501" in job["error"] and "'x1'" in job["error"]


def test_a_key_repeats_a_job_and_deletion_removes_its_table(server, customer_model, stored):
    client = server.client
    client.set_alias("customers", customer_model)
    job = client.wait(client.submit_prediction("customers", stored["id"], idempotency_key="scoring")["id"])
    assert job["model_id"] == customer_model
    assert client.submit_prediction("customers", stored["id"], idempotency_key="scoring") == job
    client.delete("aliases", "customers")
    with pytest.raises(ValueError, match="different job"):
        client.submit(stored["id"], idempotency_key="scoring")
    assert job in ok(server.http.get("/v1/jobs"))["items"]

    assert "csv" in refusal(server.http.get(f"/v1/jobs/{job['id']}/result?format=xlsx"), 422)
    assert "no table" in refusal(server.http.get(f"/v1/jobs/{client.model(customer_model)['job_id']}/result"), 404)
    assert list((server.data_dir / "results").glob(f"{job['id']}*"))
    client.delete("jobs", job["id"])
    assert not list((server.data_dir / "results").glob(f"{job['id']}*"))


def test_evaluation_finds_the_label_by_the_models_name_for_it(server, customer_model, new_rows):
    def evaluation(frame, **options):
        request = {"dataset_id": server.upload(as_csv(frame), **options)["id"]}
        return server.http.post(f"/v1/models/{customer_model}/evaluate", json=request)

    rows = new_rows[:400]
    accuracy = np.mean(server.client.predict(customer_model, rows)["predictions"] == rows.grade)
    assert 0.7 < accuracy < 1
    opposite = rows.grade.map({"high": "low", "low": "high"})
    label_first = rows[["grade", "age", "ticket", "joined", "town", "income", "member"]]
    for frame in (rows, label_first, rows.assign(opposite=opposite), rows.rename(columns={"grade": "GRADE"})):
        assert ok(evaluation(frame))["accuracy"] == pytest.approx(accuracy)

    renamed = rows.rename(columns={"grade": "mark"})
    for frame in (renamed, label_first.drop(columns="grade")):
        assert "the model's label is 'grade'" in refusal(evaluation(frame), 422)
    assert ok(evaluation(renamed, label="mark"))["accuracy"] == pytest.approx(accuracy)
