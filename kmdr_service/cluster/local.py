"""A cluster on this machine: a worker for each GPU, or CPU workers that divide the cores."""

import importlib.util
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
from distributed import LocalCluster, Scheduler

from kmdr_service.cluster import dask_compat
from kmdr_service.cluster.mig import mig_instances
from kmdr_service.runtime.threads import thread_count

LOOPBACK = "127.0.0.1"

logger = logging.getLogger(__name__)


def dask_setup(scheduler: Scheduler) -> None:
    """Keep a scheduler from growing with each job. `dask scheduler --preload` looks for this name."""
    dask_compat.disable_spans(scheduler)


def start_local_cluster(device: str, workers: int | None, dashboard_port: int) -> LocalCluster:
    """`device` is "cpu" or "cuda". Workers end with this process, even if it is killed."""
    options: dict[str, Any] = {
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:{dashboard_port}",  # a bare port would mean every interface
        "threads_per_worker": 1,
    }
    if (instances := mig_instances()) is not None:
        dask.config.set({"distributed.diagnostics.nvml": False})  # for good, since a worker may be restarted
    with _environment_kept(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # Dask takes a free one, and we report it
        if device == "cuda" and instances:
            return _mig_cluster(instances, workers or len(instances), options)
        if device == "cuda":
            if importlib.util.find_spec("dask_cuda"):
                return _gpu_cluster(workers, options)
            logger.warning("dask-cuda is not installed, so only the first GPU is used; the gpu extra brings it")
        workers = workers or 1
        env = {"KMDR_THREADS": max(1, thread_count() // workers)}
        return LocalCluster(n_workers=workers, processes=True, env=env, **options)


def _mig_cluster(instances: list[str], workers: int, options: dict[str, Any]) -> LocalCluster:
    cluster = LocalCluster(n_workers=0, processes=True, memory_limit=dask_compat.MEMORY_LIMIT // workers, **options)
    for number in range(workers):
        dask_compat.add_worker_spec(cluster, number, {"CUDA_VISIBLE_DEVICES": instances[number % len(instances)]})
    cluster.scale(workers)
    cluster.wait_for_workers(workers, timeout=120)
    return cluster


def _gpu_cluster(workers: int | None, options: dict[str, Any]) -> LocalCluster:
    from dask_cuda import LocalCUDACluster
    from dask_cuda.utils import cuda_visible_devices

    gpus = len(cuda_visible_devices(0).split(","))
    workers = workers or gpus
    cluster: LocalCluster = LocalCUDACluster(
        n_workers=min(workers, gpus), memory_limit=dask_compat.MEMORY_LIMIT // workers, **options
    )
    # Dask-CUDA names a worker after its GPU and so refuses a second one. Under other names, they share the GPUs.
    specs = dask_compat.worker_specs(cluster)
    one_for_each_gpu = list(specs.values())
    specs |= {f"shared-{extra}": one_for_each_gpu[extra % gpus] for extra in range(gpus, workers)}
    cluster.scale(workers)
    cluster.wait_for_workers(workers, timeout=120)  # they must start before the environment is restored
    return cluster


@contextmanager
def _environment_kept() -> Iterator[None]:
    """Restore the environment: Dask sets OMP_NUM_THREADS=1 and the like here, for its workers to inherit."""
    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
