"""In words: what a job is waiting for, and why its workers died."""

from collections.abc import Mapping, Sequence
from typing import Any

from dask.utils import key_split
from distributed import KilledWorker


def lack(cluster: Mapping[str, Any]) -> str | None:
    """What keeps every job from making progress, if anything."""
    if cluster["state"] == "running" and cluster["workers"]:
        return None
    missing = "a worker" if cluster["state"] == "running" else "the scheduler"
    return f"waiting for {missing}" + (f" ({cluster['error']})" if cluster["error"] else "")


def on_workers(job_id: str, workers: Sequence[Mapping[str, Any]]) -> str | None:
    """What holds up a running job on a cluster that has workers."""
    own = [worker for worker in workers if job_id in worker["jobs"]]
    others = ", ".join(sorted({job for worker in own or workers for job in worker["jobs"]} - {job_id}))
    if own:
        return f"taking turns with {others}" if others else None
    if not any(worker["ready"] for worker in workers):
        return "waiting for a worker to load its kernels"
    if all(worker["paused"] for worker in workers):
        return "waiting for a worker that has paused near its memory limit"
    if others and all(worker["jobs"] or worker["paused"] for worker in workers):
        return f"waiting for a worker that is busy with {others}"
    return None


def in_queue(ahead: int, most_running: int) -> str:
    place = f"{ahead:,} in the queue before it" if ahead else "next in the queue"
    return f"waiting for a running job to end ({place}; KMDR_MAX_RUNNING_JOBS is {most_running})"


def deaths(error: KilledWorker) -> str:
    task, limit = key_split(error.task), error.last_worker.memory_limit
    return (
        f"a worker died each of the {error.allowed_failures + 1} times that the job's task {task!r} was started. "
        f"Most likely it ran out of memory{f' (its limit is {limit / 1e9:,.1f} GB)' if limit else ''}: use fewer rows, "
        f"or give the workers more. Else the log of the last one, {error.last_worker.address}, has the cause"
    )
