"""The service and its cluster in the test's own process, for tests that start it many times."""

from contextlib import contextmanager

from distributed import LocalCluster
from fastapi.testclient import TestClient

from kmdr_service.api.app import create_app
from kmdr_service.service.core import open_service
from kmdr_service.service.settings import Settings
from tests.support.processes import wait_until
from tests.support.servers import ok


def cluster_of(workers):
    return LocalCluster(n_workers=workers, threads_per_worker=1, processes=False, dashboard_address="127.0.0.1:0")


@contextmanager
def served(folder, cluster):
    """An HTTP client. Like most ASGI servers, it sends lifespan events."""
    settings = Settings(data_dir=folder, scheduler=cluster.scheduler_address, device="cpu")
    with open_service(settings) as service, TestClient(create_app(service), "http://localhost") as http:
        yield http


def ended(http, job):
    wait_until(lambda: ok(http.get(f"/v1/jobs/{job['id']}"))["state"] not in ("queued", "running"), 200)
    return ok(http.get(f"/v1/jobs/{job['id']}"))
