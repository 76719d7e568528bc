"""Whether a job fits a worker's memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kmdr_service.data.dataset import Dataset
from kmdr_service.runtime.memory import SURELY_FITS, WORKER_SHARE, available_bytes, check_room
from kmdr_service.training.footprint import VALIDATION_ROWS, largest_task, rows_bytes
from kmdr_service.training.params import Plan
from kmdr_service.training.refit.limits import check_refit

_IDLE_BYTES = 350 << 20  # of a worker's libraries and kernels, a mapped chunk, and what earlier tasks have left


def describe_memory(worker: Mapping[str, Any]) -> dict[str, Any]:
    """From the scheduler's record. The limit is Dask's, or that of the worker's container or host if it is lower."""
    heartbeat = worker["metrics"]
    limits = filter(None, (worker["memory_limit"], heartbeat.get("memory_total")))
    return {
        "device": heartbeat.get("device"),
        "memory": heartbeat.get("memory"),
        "memory_limit": min(limits, default=0),
    }


def check_fits_a_worker(dataset: Dataset, plan: Plan, workers: Callable[[], Sequence[Mapping[str, Any]]]) -> None:
    """Raise LimitExceeded if no worker could hold the largest task, even with nothing else to do.

    Or if this process could not send the mean rule's validation rows, which Dask copies several times on the way.
    """
    check_refit(dataset, plan, lambda: _room_for_a_matrix(workers()))
    rows = min(dataset.n_rows, VALIDATION_ROWS)
    if not plan.params.refine and (n_bytes := 2 * rows_bytes(dataset, rows)) > SURELY_FITS:
        what = f"sending {rows:,} rows of {dataset.n_features:,} features to the workers"
        check_room(n_bytes, available_bytes(), what, ": use fewer features")
    n_bytes, what, remedy = largest_task(dataset, plan)
    if n_bytes <= SURELY_FITS or not (found := workers()) or not all(worker["memory_limit"] for worker in found):
        return
    if any(worker["device"] == "cuda" for worker in found):
        n_bytes = n_bytes * 2 // 3  # the solver's copies are on the GPU, but joining the chunks makes one too
    room = WORKER_SHARE * max(worker["memory_limit"] for worker in found) - _IDLE_BYTES
    check_room(n_bytes, room, what, f" on the largest worker: {remedy}, or give the workers more memory")


def _room_for_a_matrix(workers: Sequence[Mapping[str, Any]]) -> float:
    """A GPU's memory is not in its worker's record. A job asks for it when it starts."""
    if not workers or not all(worker["memory_limit"] and worker["device"] == "cpu" for worker in workers):
        return math.inf
    return float(WORKER_SHARE * min(worker["memory_limit"] for worker in workers) - _IDLE_BYTES)
