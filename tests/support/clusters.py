"""Real Dask workers for tests."""

import contextlib
import shutil
import subprocess
import threading

import dask.config
import pytest
from distributed import Client, LocalCluster

from kmdr_service.cluster.start import DASK_DEFAULTS
from kmdr_service.errors import Cancelled
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.train import train


@contextlib.contextmanager
def cluster_of(workers, **more):
    dask.config.update_defaults(DASK_DEFAULTS)
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    options |= {"host": "127.0.0.1", "env": {"KMDR_THREADS": "1"}} if more.get("processes", True) else {}
    with LocalCluster(n_workers=workers, **options, **more) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def tls_required(folder):
    """Dask's configuration as the manual gives it, for a `with` block."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=kmdr -keyout dask.key -out dask.pem"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    pair = {"cert": str(folder / "dask.pem"), "key": str(folder / "dask.key")}
    tls = {"require-encryption": True, "tls.ca-file": pair["cert"]}
    tls |= {f"tls.{role}.{part}": path for role in ("scheduler", "worker", "client") for part, path in pair.items()}
    return dask.config.set({f"distributed.comm.{name}": value for name, value in tls.items()})


def is_idle(client):
    """No worker is running a task, or holding a shard."""

    def is_busy(dask_worker):
        return bool(dask_worker.active_threads) or any(thread.name == "kmdr-peer" for thread in threading.enumerate())

    return not any(client.run(is_busy).values())


def cancel_once_under_way(runner, data, first=lambda: None):
    """An endless refinement. `first` is called before it is cancelled."""
    under_way, cancelled = threading.Event(), threading.Event()

    def cancel():
        under_way.wait()
        first()
        cancelled.set()

    threading.Thread(target=cancel, daemon=True).start()
    monitor = Monitor(lambda event: event.get("refinement") and under_way.set(), cancelled.is_set)
    with pytest.raises(Cancelled):
        train(data, Plan(params=Params(refine=True, C=1e9, gap=0, random_state=3)), runner, monitor)
