"""The service's connection to its Dask cluster, whether it started that cluster or was given an address."""

import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import dask.config
from distributed import Client, LocalCluster

from kmdr_service.backends import get_backend, unused_gpu
from kmdr_service.backends.protocol import Device
from kmdr_service.cluster import dask_compat
from kmdr_service.cluster.local import start_local_cluster
from kmdr_service.cluster.warm_up import FAILURE_TOPIC, WarmUp
from kmdr_service.cluster.worker_memory import describe_memory
from kmdr_service.errors import DeviceUnavailable

CONNECT_SECONDS = 5
DESCRIBE_SECONDS = 2
WATCH_SECONDS = 2
WARM_UP_SECONDS = 600  # the first start on a machine compiles the kernels
# Defaults only: the user's own Dask configuration wins.
DASK_DEFAULTS = {
    "distributed": {
        # Each connection keeps this many of its last messages for debugging, task graphs and all. Dask's is 1,000.
        "admin": {"low-level-log-length": 20},
        "scheduler": {"worker-ttl": "2 minutes"},
        # After this long a local cluster stops waiting for a restarting worker, and does not replace it.
        "deploy": {"lost-worker-timeout": "10 minutes"},
    }
}


class ClusterHandle:
    """Thread-safe. With a `scheduler` address, `workers` and `dashboard_port` are not used.

    TLS comes from Dask's own configuration (`distributed.comm.tls`).
    """

    def __init__(
        self,
        scheduler: str | None = None,
        workers: int | None = None,
        device: Device = "auto",
        dashboard_port: int = 8787,
    ) -> None:
        self._address = scheduler
        self._workers = workers
        self._device = device
        self._dashboard_port = dashboard_port
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._cluster: LocalCluster | None = None
        self._client: Client | None = None
        self._scheduler_id: str | None = None  # of the scheduler that has our plugin
        self._failure: str | None = None
        self._unused_gpu: str | None = None  # which local workers cannot tell, since they are given "cpu"

    def start(self) -> None:
        """Start a local cluster and wait until it is warm (or raise DeviceUnavailable).

        Given an address, return at once and connect in the background: that scheduler may come up later.
        """
        if self._address:
            threading.Thread(target=self._watch, name="kmdr-cluster-watch", daemon=True).start()
        else:
            self._connected()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._disconnect()

    def client(self) -> Client:
        """A connected client. Raises ConnectionError if the scheduler cannot be reached or restarted."""
        try:
            return self._connected()
        except Exception as error:
            name = f"the scheduler at {self._address}" if self._address else "the local cluster"
            raise ConnectionError(f"{name} is not available: {_reason(error)}") from error

    def describe(self) -> dict[str, Any]:
        """The cluster as JSON, within seconds even if it hangs. `state` is starting, running or down."""
        client = self._client
        answer: dict[str, Any] = {"scheduler": self._address, "dashboard": None, "workers": []}
        if client is None:
            is_down = self._failure is not None or self._closed.is_set()
            return answer | {"state": "down" if is_down else "starting", "error": self._failure}
        try:
            identity = dask_compat.scheduler_info(client, DESCRIBE_SECONDS)
            found = sorted(identity["workers"].items())
            workers = [_describe_worker(address, worker, self._unused_gpu) for address, worker in found]
            address = self._address or identity["address"]
            return {
                "scheduler": address,
                "dashboard": dask_compat.dashboard_link(address, identity),
                "workers": workers,
                "state": "running",
                "error": None if workers else _device_failure(client),
            }
        except Exception as error:
            return answer | {"state": "down", "error": _reason(error)}

    def _watch(self) -> None:
        # A restarted scheduler has forgotten the plugin; its workers should not wait for a job to get it.
        while not self._closed.is_set():
            with suppress(ConnectionError):
                self.client()
            self._closed.wait(WATCH_SECONDS)

    def _connected(self) -> Client:
        with self._lock:
            if self._closed.is_set():
                raise ConnectionError("the connection has been closed")
            try:
                if self._is_broken():
                    self._failure = "the connection to the scheduler is lost"  # `describe` says down, not starting
                    self._disconnect()
                client = self._client or self._connect()
                self._register_plugin(client)
            except Exception as error:
                self._failure = _reason(error)
                raise
            self._failure = None
            return client

    def _is_broken(self) -> bool:
        # Slowness does not count: closing a client would fail the jobs that are using it.
        if self._client is not None and not dask_compat.is_connected(self._client):
            return True
        return self._cluster is not None and not dask_compat.is_running(self._cluster)

    def _connect(self) -> Client:
        dask.config.update_defaults(DASK_DEFAULTS)
        address = self._address or self._start_cluster()
        with ExitStack() as on_failure:
            on_failure.callback(self._disconnect)
            client = Client(address, name="kmdr", set_as_default=False, timeout=CONNECT_SECONDS)
            on_failure.callback(client.close, timeout=CONNECT_SECONDS)
            self._register_plugin(client)
            if self._cluster is not None:
                self._wait_until_warm(client, len(dask_compat.worker_specs(self._cluster)))
            on_failure.pop_all()
        self._client = client
        return client

    def _start_cluster(self) -> str:
        if self._device == "auto":
            self._unused_gpu = unused_gpu()
        # Resolve "auto" here, so that a worker with a faulty GPU is refused instead of falling back to its CPU.
        self._device = "cuda" if get_backend(self._device).device == "cuda" else "cpu"
        self._cluster = start_local_cluster(self._device, self._workers, self._dashboard_port)
        dask_compat.disable_spans(self._cluster.scheduler)
        return str(self._cluster.scheduler_address)

    def _register_plugin(self, client: Client) -> None:
        scheduler_id = dask_compat.scheduler_info(client, CONNECT_SECONDS, n_workers=0)["id"]
        if scheduler_id != self._scheduler_id:
            # The scheduler stores the plugin and then waits for every worker, one of which may be hung.
            with suppress(TimeoutError):
                dask_compat.register_plugin(client, WarmUp(self._device), CONNECT_SECONDS)
            self._scheduler_id = scheduler_id

    def _wait_until_warm(self, client: Client, expected: int) -> None:
        deadline = time.monotonic() + WARM_UP_SECONDS
        while True:
            workers = dask_compat.scheduler_info(client, WARM_UP_SECONDS)["workers"].values()
            if sum("device" in worker["metrics"] for worker in workers) >= expected:
                return
            if failure := _device_failure(client, WARM_UP_SECONDS):
                raise DeviceUnavailable(failure)
            if time.monotonic() > deadline:
                raise DeviceUnavailable(f"the workers were not ready after {WARM_UP_SECONDS} s")
            if self._closed.wait(0.05):
                raise ConnectionError("closed while the workers were starting")

    def _disconnect(self) -> None:
        client, cluster = self._client, self._cluster
        self._client = self._cluster = None
        # Either may be half dead already.
        if client is not None:
            with suppress(Exception):
                client.close(timeout=CONNECT_SECONDS)
        if cluster is not None:
            with suppress(Exception):
                dask_compat.close_cluster(cluster, 4 * CONNECT_SECONDS)


def _device_failure(client: Client, seconds: float = DESCRIBE_SECONDS) -> str | None:
    events = dask_compat.logged_events(client, FAILURE_TOPIC, seconds)
    return str(events[-1]) if events else None


def _describe_worker(address: str, worker: Mapping[str, Any], warning: str | None) -> dict[str, Any]:
    heartbeat = worker["metrics"]
    return {
        "name": str(worker["name"]),
        "address": address,
        "ready": "device" in heartbeat,
        "device_name": heartbeat.get("device_name"),
        "warning": heartbeat.get("gpu_unused") or warning,
        "threads": heartbeat.get("device_threads"),
        **describe_memory(worker),
        "paused": worker["status"] == "paused",
        "jobs": list(heartbeat.get("jobs", ())),
    }


def _reason(error: Exception) -> str:
    return str(error) or ("no answer in time" if isinstance(error, TimeoutError) else type(error).__name__)
