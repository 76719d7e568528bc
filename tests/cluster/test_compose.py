"""There is no Docker engine in CI: Compose resolves the files, and their commands run as local processes."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from distributed import Client as DaskClient

from kmdr_service.client import Client
from kmdr_service.examples.files import write_examples
from tests.support.processes import ROOT, clean_environment, free_ports, started, wait_until

FILES = {"cuda": ["docker-compose.yml"], "cpu": ["docker-compose.yml", "docker-compose.cpu.yml"]}
KEY = "a-key-for-this-test"


@pytest.fixture(scope="module")
def compose():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
            if version.returncode == 0 and not version.stdout.startswith("1."):
                return command
    (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Docker Compose 2 or newer")


def resolve(compose, device, **variables):
    files = [f"--file={name}" for name in FILES[device]]
    command = [*compose, f"--env-file={os.devnull}", *files, "config", "--format=json"]
    return subprocess.run(command, cwd=ROOT, env=clean_environment(**variables), capture_output=True, text=True)


def services_of(compose, device, **variables):
    resolved = resolve(compose, device, KMDR_API_KEY=KEY, **variables)
    assert (resolved.returncode, resolved.stderr) == (0, "")
    return json.loads(resolved.stdout)["services"]


@pytest.mark.parametrize("variant", FILES)
def test_only_the_api_and_dashboard_are_published_and_all_share_the_data(compose, variant):
    services = services_of(compose, variant)
    published = {
        (name, port["host_ip"], port["target"]) for name in services for port in services[name].get("ports", [])
    }
    assert published == {("api", "127.0.0.1", 8000), ("scheduler", "127.0.0.1", 8787)}
    assert set(services) == {"api", "scheduler", "worker"}
    for service in services.values():
        assert {mount["target"]: mount["source"] for mount in service["volumes"]}["/data"] == "data"
        assert service["healthcheck"]["test"]
        assert "user" not in service
    assert services["api"]["environment"]["KMDR_DATA_DIR"] == "/data"
    assert services["api"]["environment"]["KMDR_DEVICE"] == variant
    with_gpus = {name for name, service in services.items() if '"gpu"' in json.dumps(service.get("deploy"))}
    assert with_gpus == {"cuda": {"api", "worker"}, "cpu": set()}[variant]


def test_a_key_is_asked_for(compose):
    resolved = resolve(compose, "cuda")
    assert resolved.returncode != 0
    assert "set KMDR_API_KEY" in resolved.stderr


def test_image_copies_what_the_context_holds_and_leaves_root():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    copied = {source for line in re.findall(r"^COPY (.*)", dockerfile, re.M) for source in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / source).exists() for source in copied)
    assert re.findall(r"^USER (.*)", dockerfile, re.M) == ["kmdr"]


def test_a_job_runs_through_the_files_own_commands(compose, device, tmp_path):
    api_port, dashboard_port, scheduler_port, worker_port = free_ports(4)
    services = services_of(
        compose,
        device,
        KMDR_PORT=api_port,
        KMDR_DASHBOARD_PORT=dashboard_port,
        INTERNAL_BIND="127.0.0.1",
        INTERNAL_SCHEDULER_HOST="127.0.0.1",
        INTERNAL_SCHEDULER_PORT=scheduler_port,
        INTERNAL_WORKER_PORT=worker_port,
        INTERNAL_DATA=tmp_path / "data",
    )

    def is_healthy(service):
        probe = service["healthcheck"]["test"][1:]
        return subprocess.run(probe, cwd=ROOT, env=clean_environment(), capture_output=True).returncode == 0

    assert not is_healthy(services["api"])
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                started(each["command"], cwd=ROOT, env=clean_environment(**each.get("environment", {})))
            )
            for each in services.values()
        ]
        wait_until(
            lambda: all(map(is_healthy, services.values())) or any(each.poll() is not None for each in processes)
        )
        assert [each.poll() for each in processes] == [None] * 3

        url = f"http://127.0.0.1:{api_port}"
        assert httpx.get(f"{url}/v1/jobs").status_code == 401
        client = Client(url, api_key=KEY)
        dataset = client.upload(write_examples(tmp_path)[0])
        job = client.wait(client.submit(dataset["id"], params={"n_subsamples": 8, "subsample_size": 200})["id"])
        assert (job["state"], job["report"]["device"]) == ("succeeded", device)
        assert client.predict(job["model_id"], [[0, 1], [2, 0]])["predictions"] == ["inner", "outer"]
        with DaskClient(f"tcp://127.0.0.1:{scheduler_port}", set_as_default=False) as dask:
            assert dask.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.extensions["spans"].spans)) == 0

        wait_until(lambda: {worker["device"] for worker in client.cluster()["workers"]} == {device})
        assert client.cluster()["dashboard"] == f"http://127.0.0.1:{dashboard_port}/status"
        assert httpx.get(client.cluster()["dashboard"], timeout=60).status_code == 200
