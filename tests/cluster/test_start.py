import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx
import psutil
import pytest
from distributed import LocalCluster

from kmdr_service.backends import has_gpu
from kmdr_service.cluster.start import ClusterHandle
from kmdr_service.errors import DeviceUnavailable
from tests.support.clusters import tls_required
from tests.support.processes import clean_environment, free_ports, started, wait_until


@contextmanager
def started_handle(*arguments, **options):
    with closing(ClusterHandle(*arguments, **options)) as handle:
        handle.start()
        yield handle


def ready_workers(handle):
    return [worker for worker in handle.describe()["workers"] if worker["ready"]]


def bare_scheduler(port=0):
    """Someone else's scheduler, whose workers know nothing of this package."""
    return LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        scheduler_port=port,
        dashboard_address="127.0.0.1:0",
    )


def listening_hosts(pid):
    return {link.laddr.ip for link in psutil.Process(pid).net_connections() if link.status == psutil.CONN_LISTEN}


def test_local_cluster_is_warm_private_and_replaces_a_killed_worker(device, monkeypatch):
    monkeypatch.setattr("kmdr_service.cluster.local.thread_count", lambda: 5)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        busy_port = busy.getsockname()[1]
        with started_handle(workers=2, device=device, dashboard_port=busy_port) as handle:
            assert "OMP_NUM_THREADS" not in os.environ
            description = json.loads(json.dumps(handle.describe()))
            assert description["state"] == "running"
            threads = {"cpu": 2, "cuda": 1}[device]
            assert [(each["device"], each["threads"]) for each in description["workers"]] == [(device, threads)] * 2

            dashboard = httpx.URL(description["dashboard"])
            assert dashboard.host == "127.0.0.1"
            assert dashboard.port != busy_port
            assert "bokeh" in httpx.get(dashboard, timeout=60).text.lower()

            client = handle.client()
            assert set(client.nthreads().values()) == {1}
            pids = client.run(os.getpid)
            assert set().union(*map(listening_hosts, [os.getpid(), *pids.values()])) == {"127.0.0.1"}

            address, pid = pids.popitem()
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: len({each["address"] for each in ready_workers(handle)} - {address}) == 2)
    assert handle.describe()["state"] == "down"
    with pytest.raises(ConnectionError, match="closed"):
        handle.client()


def test_local_cluster_restarts_after_its_scheduler_ends():
    with started_handle(device="cpu", dashboard_port=0) as handle:
        handle.client().shutdown()
        assert handle.describe()["state"] == "down"
        assert handle.client().submit(sum, [1, 2]).result() == 3
        assert len(ready_workers(handle)) == 1


def test_a_worker_puts_sigterm_off_but_does_not_ignore_it():
    with started_handle(device="cpu", dashboard_port=0) as handle:
        client = handle.client()
        [(address, pid)] = client.run(os.getpid).items()
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: client.run(signal.getitimer, signal.ITIMER_REAL)[address][0])
        client.run(signal.alarm, 1)  # spares the test the rest of the delay
        wait_until(lambda: {each["address"] for each in ready_workers(handle)} - {address})


def test_the_dashboard_gets_the_timings_of_tasks_without_spans():
    def has_timings(dask_scheduler):
        return any(key[:2] == ("execute", "abs") for key in dask_scheduler.cumulative_worker_metrics)

    with started_handle(device="cpu", dashboard_port=0) as handle:
        client = handle.client()
        assert client.submit(abs, -1).result() == 1
        wait_until(lambda: client.run_on_scheduler(has_timings), 60)
        assert len(ready_workers(handle)) == 1


def test_workers_end_with_a_killed_server():
    server = (
        "from kmdr_service.cluster.start import ClusterHandle\n"
        "handle = ClusterHandle(device='cpu', dashboard_port=0)\n"
        "handle.start()\n"
        "input('ready\\n')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started([sys.executable, "-c", server], env=clean_environment(), **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        children = psutil.Process(process.pid).children(recursive=True)
        assert children
        process.kill()
        wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_given_scheduler_may_come_late_and_restart_and_its_workers_are_warmed(monkeypatch):
    monkeypatch.setattr("kmdr_service.cluster.start.CONNECT_SECONDS", 1)
    monkeypatch.setattr("kmdr_service.cluster.start.WATCH_SECONDS", 0.2)
    (port,) = free_ports(1)
    with started_handle(f"tcp://127.0.0.1:{port}", device="cpu") as handle:
        with pytest.raises(ConnectionError, match=f"scheduler at tcp://127.0.0.1:{port}"):
            handle.client()
        assert handle.describe()["state"] == "down"
        for _ in range(2):
            with bare_scheduler(port) as cluster:
                wait_until(lambda: handle.describe()["state"] == "running")
                cluster.scale(1)
                assert wait_until(lambda: ready_workers(handle))[0]["device"] == "cpu"
                assert handle.client().submit(sum, [1, 2]).result() == 3
            assert handle.describe()["state"] == "down"


def test_a_lost_scheduler_is_down_while_it_is_dialled_again(monkeypatch):
    def dial():
        states.append(handle.describe()["state"])
        raise OSError("no scheduler")

    states = []
    with bare_scheduler() as cluster, closing(ClusterHandle(cluster.scheduler_address, device="cpu")) as handle:
        assert handle.describe()["state"] == "starting"
        handle.client().close()
        monkeypatch.setattr(handle, "_connect", dial)
        with pytest.raises(ConnectionError, match="no scheduler"):
            handle.client()
    assert states == ["down"]


def test_worker_whose_device_fails_leaves_and_the_reason_is_shown(monkeypatch):
    def refuse(device):
        raise DeviceUnavailable("the GPU has fallen off the bus")

    monkeypatch.setattr("kmdr_service.cluster.warm_up.get_backend", refuse)
    with bare_scheduler() as cluster, started_handle(cluster.scheduler_address, device="cuda") as handle:
        handle.client()
        cluster.scale(1)
        assert "fallen off the bus" in wait_until(lambda: handle.describe()["error"])
        assert handle.describe()["workers"] == []


def test_local_cluster_refuses_a_missing_gpu():
    if has_gpu():
        pytest.skip("there is a GPU")
    with pytest.raises(DeviceUnavailable, match="cuda"):
        ClusterHandle(device="cuda", dashboard_port=0).start()


def test_tls_comes_from_dasks_configuration(tmp_path):
    with tls_required(tmp_path), started_handle(device="cpu", dashboard_port=0) as handle:
        assert ready_workers(handle)[0]["address"].startswith("tls://")
        assert handle.client().submit(sum, [1, 2]).result() == 3
