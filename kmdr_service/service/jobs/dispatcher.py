"""The threads that run queued jobs on the cluster, and the watch that ends a job whose cluster stays away."""

import logging
import shutil
import threading
import time
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path

from distributed import Client, KilledWorker, span
from distributed.comm.core import CommClosedError

from kmdr_service.cluster.dask_compat import clear_key_cache
from kmdr_service.cluster.start import ClusterHandle
from kmdr_service.errors import Cancelled, InvalidInput
from kmdr_service.runtime.clock import WorkClock, on_clock
from kmdr_service.service.errors import NotFound, explain, is_storage_failure
from kmdr_service.service.jobs import waiting
from kmdr_service.service.jobs.live_job import LiveJob
from kmdr_service.service.jobs.queue import MAX_ATTEMPTS, Jobs
from kmdr_service.service.jobs.work import Attempt, Work
from kmdr_service.service.logs import log
from kmdr_service.service.settings import Settings
from kmdr_service.training.monitor import Monitor

WATCH_SECONDS = 1.0
RECONNECT_SECONDS = 0.5
STOP_SECONDS = 5.0
_EXPECTED = (InvalidInput, NotFound, MemoryError, ConnectionError, KilledWorker)  # no fault of the code


class Dispatcher:
    def __init__(self, jobs: Jobs, cluster: ClusterHandle, checkpoints: Path, settings: Settings) -> None:
        self._jobs = jobs
        self._cluster = cluster
        self._checkpoints = checkpoints
        self._settings = settings
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for folder in self._checkpoints.iterdir():
            if not self._jobs.live(folder.name):
                shutil.rmtree(folder, ignore_errors=True)
        for work in [self._watch] + [self._run_jobs] * self._settings.max_running_jobs:
            self._threads.append(threading.Thread(target=work, name="kmdr-jobs", daemon=True))
            self._threads[-1].start()

    def close(self) -> None:
        self._closed.set()
        self._jobs.close()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run_jobs(self) -> None:
        # A scheduler that keeps spans would open one for each job, and workers keep every span's timings for good.
        with span("kmdr"):
            while taken := self._jobs.take():
                self._run(*taken)
                clear_key_cache()  # a finished job's task keys never come again

    def _run(self, job: LiveJob, work: Work) -> None:
        job_id = job.record.id
        checkpoints = self._checkpoints / job_id
        try:
            checkpoints.mkdir(exist_ok=True)
            with on_clock(WorkClock(job_id)):
                self._attempt(job, work, Monitor(job.report_progress, job.stop.is_set, checkpoints))
        except Exception as error:
            if not job.stop.is_set():
                if not (isinstance(error, _EXPECTED) or is_storage_failure(error)):
                    log("unexpected error", level=logging.ERROR, cause=error, job_id=job_id)
                self._jobs.finish(
                    job, "failed", waiting.deaths(error) if isinstance(error, KilledWorker) else explain(error)
                )
        if job.record.is_final:
            shutil.rmtree(checkpoints, ignore_errors=True)
            if job.record.state != "succeeded":
                self._jobs.drop_stray_result(job_id)

    def _attempt(self, job: LiveJob, work: Work, monitor: Monitor) -> None:
        while True:
            client = self._connect(job)
            try:
                return work.run(Attempt(client, monitor, partial(self._jobs.succeed, job)))
            except Exception as error:
                if job.stop.is_set() or not _is_cluster_loss(error, client):
                    raise
                log("scheduler lost", level=logging.WARNING, job_id=job.record.id, error=repr(error))
                if job.record.attempts >= MAX_ATTEMPTS:
                    raise ConnectionError(f"the cluster was lost in each of {MAX_ATTEMPTS} attempts") from error
            job.stop.wait(RECONNECT_SECONDS)
            self._jobs.begin_attempt(job)

    def _connect(self, job: LiveJob) -> Client:
        while not job.stop.is_set():  # `_watch` sets the time limit
            try:
                return self._cluster.client()
            except ConnectionError:
                job.stop.wait(RECONNECT_SECONDS)
        raise Cancelled

    def _watch(self) -> None:
        waiting_since: dict[str, float] = {}
        while not self._closed.wait(WATCH_SECONDS):
            self._jobs.save_ended()
            running = self._jobs.running()
            if len(running) >= self._settings.max_running_jobs:
                for ahead, job in enumerate(self._jobs.queued()):
                    self._jobs.say(job, "queued", waiting.in_queue(ahead, self._settings.max_running_jobs))
            cluster = self._cluster.describe() if running else {}
            lack = waiting.lack(cluster) if running else None
            ids = [job.record.id for job in running] if lack else []
            waiting_since = {job_id: waiting_since.get(job_id, time.monotonic()) for job_id in ids}
            limit = self._settings.cluster_timeout
            for job in running:
                if lack and time.monotonic() - waiting_since[job.record.id] >= limit:
                    self._jobs.finish(job, "failed", f"gave up after {limit:g} s of {lack}; see GET /v1/cluster")
                else:
                    self._jobs.say(job, "running", lack or waiting.on_workers(job.record.id, cluster["workers"]))


def _is_cluster_loss(error: BaseException, client: Client) -> bool:
    if isinstance(error, InvalidInput | MemoryError) or is_storage_failure(error):
        return False
    return client.status != "running" or isinstance(error, CancelledError | ConnectionError | CommClosedError)
