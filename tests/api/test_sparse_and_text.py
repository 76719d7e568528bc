"""Sparse rows and text through the service, and on its page."""

import io

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from tests.support.browsers import card, expect
from tests.support.made_tables import as_csv
from tests.support.page_steps import predict, run_curl
from tests.support.servers import ok
from tests.support.sparse_rows import reviews, skewed

pytest_plugins = ["tests.support.servers", "tests.support.browsers"]
X, y = skewed(400, 2_000_000)
TEXTS = ["Superb, I loved this one", "dull and broken"]


@pytest.fixture(scope="module")
def sparse_job(server):
    dump_svmlight_file(X, y, content := io.BytesIO(), zero_based=False)
    return server.train(server.upload(content.getvalue(), n_features=2_000_000))


@pytest.fixture(scope="module")
def text_job(server):
    return server.train(server.upload(as_csv(reviews(150)[["review_id", "review", "verdict"]])))


def scored(server, job):
    request = {"kind": "predict", "model_id": job["model_id"], "dataset_id": job["dataset_id"]}
    scoring = server.client.wait(server.http.post("/v1/jobs", json=request).json()["id"])
    return server.http.get(f"/v1/jobs/{scoring['id']}/result?format=csv").text.splitlines()


def test_wide_rows_are_stored_trained_and_served(server, sparse_job):
    record, model = server.client.dataset(sparse_job["dataset_id"]), sparse_job["model_id"]
    assert (record["features"], record["sparse"], record["low"]) == (2_000_000, True, [])
    answer = server.client.predict(model, X)
    assert np.mean(answer["predictions"] == y) > 0.9
    from_sample = server.client.predict(model, server.client.sample(record["id"])["rows"])
    np.testing.assert_allclose(from_sample["scores"], answer["scores"], atol=1e-5)
    assert scored(server, sparse_job)[1:] == list(map(str, answer["predictions"]))


def test_a_text_model_is_served_from_raw_strings(server, text_job):
    model = text_job["model_id"]
    for rows in (TEXTS, [[text] for text in TEXTS], [{"review": text} for text in TEXTS]):
        assert server.client.predict(model, rows, keep=["review"])["predictions"] == ["good", "bad"]
    tensor = {"name": "review", "datatype": "BYTES", "shape": [2], "data": TEXTS}
    assert ok(server.http.get(f"/v2/models/{model}"))["inputs"][0]["datatype"] == "BYTES"
    assert ok(server.http.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]}))["outputs"][0]["data"] == [
        "good",
        "bad",
    ]
    assert server.client.sample(text_job["dataset_id"])["rows"][0][0] in set(reviews(150).review)
    assert scored(server, text_job)[:2] == ["review_id,prediction", f"r0-0,{reviews(150).verdict[0]}"]


def test_the_page_tries_a_sparse_row_and_a_text(page, server, sparse_job, text_job):
    page.goto(f"{server.url}/#/datasets/{sparse_job['dataset_id']}")
    expect(page.get_by_text("Sparse rows of 2,000,000 numbers")).to_be_visible()
    page.goto(f"{server.url}/#/models/{sparse_job['model_id']}")
    predict(page, {})
    assert run_curl(page)["scores"] == pytest.approx(
        server.client.predict(sparse_job["model_id"], X[0])["scores"], abs=1e-4
    )
    page.goto(f"{server.url}/#/models/{text_job['model_id']}")
    expect(card(page, "Try a row").get_by_label("review")).to_be_visible()
    assert predict(page, {"review": TEXTS[1]}) == "bad"
