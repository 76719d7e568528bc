import asyncio
import shutil
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest
from fastapi import Response

from kmdr_service.api.middleware.guards import Guard, check_exposure
from kmdr_service.api.server import running
from kmdr_service.backends.kernels import Kernel
from kmdr_service.errors import InvalidInput
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.service.datasets import locate_import
from kmdr_service.service.errors import Forbidden
from kmdr_service.service.jobs.live_job import LiveJob
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.records import JobRecord
from kmdr_service.service.serving.resident import ResidentModel
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store
from tests.support.processes import ROOT
from tests.support.servers import refusal

pytest_plugins = ["tests.support.servers"]


def through_guard(path, **headers):
    async def call():
        guard = Guard(Response("in"), Settings(api_key="s3cret"), Metrics())
        async with httpx.AsyncClient(transport=httpx.ASGITransport(guard), base_url="http://any.test") as client:
            return await client.get(path, headers=headers)

    return asyncio.run(call())


@pytest.mark.parametrize("path", ["/v1/jobs", "/v2", "/v2/models/a/ready", "/metrics", "/%761/jobs"])
def test_the_key_guards_the_api(path):
    for given in (b"", b"s3cret", b"Basic s3cret", b"Bearer s3cre", b"Bearer s3crett", b"Bearer \xff"):
        response = through_guard(path, authorization=given)
        assert "Bearer KEY" in refusal(response, 401) and response.headers["www-authenticate"] == "Bearer"
    assert through_guard(path, authorization="bearer s3cret").text == "in"


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/docs", "/"])
def test_health_and_pages_need_no_key(path):
    assert through_guard(path).text == "in"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.test"},
    ],
)
def test_without_a_key_another_sites_page_is_refused(server, headers):
    refusal(server.http.post("/v1/datasets", content=b"1 1:1\n-1 1:2\n", headers=headers), 403)
    refusal(server.http.get("/v1/jobs", headers=headers), 403)


@pytest.mark.parametrize("host", ["localhost:9", "127.0.0.1:9", "[::1]:9", "B.test"])
def test_without_a_key_our_own_page_is_served(server, host):
    response = server.http.get("/v1/jobs", headers={"Host": host, "Origin": f"http://{host}"})
    assert response.status_code == 200 and "frame-ancestors 'none'" in response.headers["content-security-policy"]


def test_listening_beyond_loopback_takes_a_key_or_plain_words(tmp_path, monkeypatch):
    monkeypatch.setenv("KMDR_API_KEY", "")
    with pytest.raises(InvalidInput, match="KMDR_API_KEY"), running(Settings(host="0.0.0.0", data_dir=tmp_path / "d")):
        pass
    assert not (tmp_path / "d").exists()
    check_exposure("0.0.0.0", Settings(api_key="k"))
    check_exposure("0.0.0.0", Settings(allow_unauthenticated=True))
    check_exposure("::1", Settings())


def test_a_busy_port_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = Settings(port=taken.getsockname()[1], data_dir=tmp_path)
        with pytest.raises(InvalidInput, match="--port"), running(settings):
            pass


def test_imports_are_off_by_default():
    with pytest.raises(Forbidden, match="KMDR_IMPORT_DIR"):
        locate_import(Settings().import_dir, "a.csv")


def test_a_data_directory_has_one_server_and_a_version(tmp_path):
    with closing(Store(tmp_path)), pytest.raises(InvalidInput, match="another server"):
        Store(tmp_path)
    with closing(sqlite3.connect(tmp_path / "records.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
    shutil.copy(ROOT / "tests/fixtures/0.1.0/data-directory/records.sqlite", tmp_path)
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "records.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,), "release 0.1.0 must now refuse it"
        database.execute("PRAGMA user_version = 4")
    with pytest.raises(InvalidInput, match="newer release"):
        Store(tmp_path)


def test_progress_keeps_its_plots_and_a_final_state_never_changes():
    job = LiveJob(JobRecord(id="j", kind="train", dataset_id="d", state="running"))
    curve, gaps = [{"k": 1, "score": 0.5}], [{"seconds": 1, "round": 1, "gap": 0.1, "violation": 1}]
    job.report_progress({"stage": "solve", "fraction": 1, "curve": curve})
    job.report_progress({"stage": "refine", "fraction": 0.5, "refinement": gaps})
    job.update(state="cancelled")
    job.update(state="running", progress=None)
    assert job.record.state == "cancelled"
    assert job.record.progress == {"stage": "refine", "fraction": 0.5, "curve": curve, "refinement": gaps}


@pytest.mark.parametrize("has_bad_row", [False, True])
def test_waiting_requests_share_a_call_and_a_bad_one_fails_alone(device, has_bad_row):
    arrays = np.ones((1, 1)), np.ones((1, 1)), np.zeros(1), np.array([1]), np.arange(1)
    metrics = Metrics()
    model = Model("regression", Kernel("linear"), *arrays)
    resident = ResidentModel("identity", model, Predictor(model, device), metrics)
    requests = [np.full((rows, 1), float(rows)) for rows in range(1, 9)]

    async def ask_together(threads):
        inputs = [*requests, np.full((1, 1), np.nan if has_bad_row else 0), np.ones((1, 1))]
        tasks = [asyncio.create_task(resident.predict_batched(X, threads)) for X in inputs]
        await asyncio.sleep(0)
        tasks.pop().cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    with ThreadPoolExecutor(1) as threads:
        *answers, last = asyncio.run(ask_together(threads))
    for X, answer in zip(requests, answers, strict=True):
        assert answer.predictions == pytest.approx(X[:, 0], rel=1e-5)
    assert isinstance(last, InvalidInput) == has_bad_row
    assert (metrics.registry.get_sample_value("kmdr_prediction_batches_total") == 1) != has_bad_row
