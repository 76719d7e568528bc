"""Real servers for the REST tests. Loaded as a plugin, so that the test files share one. PYTEST_DONT_REWRITE"""

import io
import json
import signal
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import httpx
import numpy as np
import pytest

from kmdr_service.client import Client
from tests.support.made_tables import as_csv, graded_customers
from tests.support.processes import clean_environment, free_ports, started, wait_until

SMALL = {"n_subsamples": 8, "subsample_size": 128, "C": 10, "random_state": 1}


@dataclass
class Server:
    url: str
    data_dir: Path
    process: Popen
    client: Client
    http: httpx.Client

    def events(self):
        """What the server has logged."""
        lines = (self.data_dir.parent / "server.log").read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def metric(self, name):
        [line] = [line for line in self.http.get("/metrics").text.splitlines() if line.startswith(name + " ")]
        return float(line.split()[-1])

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def upload(self, content, **query):
        return ok(self.http.post("/v1/datasets", params=query, content=content), 201)

    def train(self, dataset, params=None, **plan):
        job = self.client.submit(dataset["id"], params=SMALL | (params or {}), **plan)
        job = self.client.wait(job["id"], timeout=200)
        assert job["state"] == "succeeded", job["error"]
        return job


@contextmanager
def server_in(folder, port=None, **settings):
    """`kmdr serve` as a process, with its data and its log in `folder`."""
    port = port or free_ports(1)[0]
    settings = {"device": "cpu", "port": port, "dashboard_port": 0, "data_dir": folder / "data"} | settings
    environment = clean_environment(**{f"KMDR_{name.upper()}": value for name, value in settings.items()})
    url, key = f"http://127.0.0.1:{port}", settings.get("api_key")
    with ExitStack() as stack:
        log = stack.enter_context((folder / "server.log").open("a"))
        command = [sys.executable, "-m", "kmdr_service", "serve"]
        process = stack.enter_context(started(command, env=environment, stdout=log, stderr=log))
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        http = stack.enter_context(httpx.Client(base_url=url, headers=headers, timeout=120))

        def is_up():
            assert process.poll() is None, (folder / "server.log").read_text()
            try:
                return http.get("/readyz").is_success
            except httpx.ConnectError:
                return False

        wait_until(is_up, 280)
        yield Server(url, folder / "data", process, stack.enter_context(Client(url, key)), http)


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response, status):
    """The detail of a well-formed problem."""
    body = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert body["status"] == status and body["title"]
    return body["detail"]


def blobs(rows, classes=2, seed=0, spread=0.5):
    """Clouds around points on a circle."""
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    angles = 2 * np.pi * y / classes
    return random.normal(2 * np.column_stack([np.cos(angles), np.sin(angles)]), spread), y


def npz(X, y):
    buffer = io.BytesIO()
    np.savez(buffer, X=X, y=y)
    return buffer.getvalue()


def csv(header, *columns):
    return "".join([f"{header}\n", *(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))]).encode()


@pytest.fixture(scope="session")
def import_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("imports")


@pytest.fixture(scope="session")
def server(tmp_path_factory, import_dir):
    """Without a key, and with limits small enough to reach."""
    limits = {
        "max_upload_bytes": "8MiB",
        "max_unpacked_bytes": "16MiB",
        "max_request_bytes": "2MiB",
        "max_request_rows": 20_000,
        "max_resident_bytes": "1MiB",
    }
    with server_in(
        tmp_path_factory.mktemp("server"), import_dir=import_dir, allowed_hosts="a.test,b.test", **limits
    ) as it:
        yield it


@pytest.fixture(scope="session")
def pets(server):
    """A table with names and text labels: cats lie around (2, 0) and dogs around (-2, 0)."""
    X, y = blobs(1_500)
    return server.upload(csv("x1,x2,pet", *X.T, np.array(["cat", "dog"])[y]), filename="pets.csv")


@pytest.fixture(scope="session")
def pet_model(server, pets):
    return server.train(pets)["model_id"]


@pytest.fixture(scope="session")
def customer_model(server):
    """A calibrated classifier of a table with ids, blanks, a category and a date."""
    dataset = server.upload(as_csv(graded_customers(600)), filename="customers.csv")
    return server.train(dataset, {"scaling": "numeric", "probability": True})["model_id"]
