"""A precomputed kernel through the service."""

import numpy as np
import pytest
from sklearn.svm import SVC

from tests.support import oracle
from tests.support.servers import npz, refusal

pytest_plugins = ["tests.support.servers"]
X = np.random.default_rng(0).normal(size=(80, 3))
y, K = (X[:, 0] * X[:, 1] > 0).astype(int), oracle.kernel_matrix(X, X, kernel="rbf", gamma=0.5)
TEXT = "".join(
    f"{y[i]} 0:{i + 1} {' '.join(f'{j}:{value}' for j, value in enumerate(K[i].tolist(), 1))}\n" for i in range(80)
).encode()


@pytest.mark.parametrize("content", [TEXT, npz(K, y)], ids=["text", "array"])
def test_it_is_uploaded_trained_served_and_scored(server, content):
    job = server.train(server.upload(content), {"kernel": "precomputed", "C": 1, "tol": 1e-6, "refine": True})
    model, expected = job["model_id"], SVC(kernel="precomputed", tol=1e-6).fit(K, y).decision_function(K)
    np.testing.assert_allclose(server.client.predict(model, K)["scores"], expected, atol=1e-4)
    from_file = server.http.post(f"/v1/models/{model}/predict", content=TEXT).json()
    np.testing.assert_allclose(from_file["scores"], expected, atol=1e-4)
    request = {"kind": "predict", "model_id": model, "dataset_id": job["dataset_id"]}
    scoring = server.client.wait(server.http.post("/v1/jobs", json=request).json()["id"])
    table = server.http.get(f"/v1/jobs/{scoring['id']}/result?format=csv").text.split()
    assert table[1:] == [str(int(score > 0)) for score in expected]


def test_features_are_refused_before_the_job_is_queued(server):
    request = {"dataset_id": server.upload(npz(X, y))["id"], "params": {"kernel": "precomputed"}}
    assert "square matrix" in str(refusal(server.http.post("/v1/jobs", json=request), 422))
