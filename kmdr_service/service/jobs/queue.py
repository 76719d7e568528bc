"""The job queue. Every accepted job is on disk, and reaches one final state that never changes."""

import hashlib
import logging
import re
import secrets
import sqlite3
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from kmdr_service.errors import Cancelled, InvalidInput
from kmdr_service.formats.chunk_store import StoredDataset
from kmdr_service.service.datasets import Datasets
from kmdr_service.service.errors import Conflict, NotFound, QueueFull
from kmdr_service.service.jobs.live_job import LiveJob
from kmdr_service.service.logs import log
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.records import JobRecord, JobState, ModelRecord, new_id, now
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store
from kmdr_service.training.input_checks import check
from kmdr_service.training.params import Plan

MAX_ATTEMPTS = 3  # then a job fails, in case it is what crashes the server
# The plan's fields in release 0.1.0, which a fingerprint always includes.
_FINGERPRINTED = re.findall(
    r"\w+",
    "task params search test_fraction grid folds scoring C kernel gamma degree coef0 n_subsamples subsample_size "
    "subsamples_per_task refine tol gap max_time pair_selection scaling class_weight probability epsilon nu "
    "random_state",
)


class Jobs:
    def __init__(self, store: Store, datasets: Datasets, settings: Settings, metrics: Metrics) -> None:
        self._store = store
        self._datasets = datasets
        self._settings = settings
        self._metrics = metrics
        self._changed = threading.Condition()
        # Jobs that have not ended, and those whose end is not yet on disk. Progress lives only here.
        self._live: dict[str, LiveJob] = {}
        self._queue: OrderedDict[str, StoredDataset] = OrderedDict()
        self._is_closed = False
        metrics.jobs.labels("queued").set_function(lambda: len(self._queue))
        metrics.jobs.labels("running").set_function(lambda: len(self.running()))

    def recover(self) -> None:
        """Queue what the last server left unfinished."""
        with self._changed:
            for record in self._store.jobs.in_state("running") + self._store.jobs.in_state("queued"):
                job = self._live[record.id] = LiveJob(record.model_copy(update={"state": "queued"}))
                try:
                    self._queue[record.id] = self._datasets.acquire(record.dataset_id)
                except (NotFound, Conflict, InvalidInput) as error:
                    self.finish(job, "failed", str(error))
                    continue
                log("job resumed", job_id=record.id, attempts=record.attempts)
                if record.attempts >= MAX_ATTEMPTS:
                    self.finish(job, "failed", f"the server died during each of {record.attempts} attempts at this job")
                else:
                    self._save(job)

    def close(self) -> None:
        """Stop the running jobs, leaving them for the next server to resume."""
        with self._changed:
            self._is_closed = True
            for job in self.running():
                job.update(state="queued", attempts=job.record.attempts - 1, message="the server was shut down")
                self._save(job)
            for job in self._live.values():
                job.suspend()
            self._changed.notify_all()

    def live(self, job_id: str) -> LiveJob | None:
        return self._live.get(job_id)

    def running(self) -> list[LiveJob]:
        return [job for job in self._live.copy().values() if job.record.state == "running"]

    def get(self, job_id: str) -> JobRecord:
        job = self.live(job_id)
        return job.record if job else self._store.jobs.get(job_id)

    def page(self, limit: int, cursor: int | None, state: JobState | None) -> tuple[list[JobRecord], int | None]:
        records, cursor = self._store.jobs.page(limit, cursor, state)
        return [job.record if (job := self.live(record.id)) else record for record in records], cursor

    def submit(self, dataset_id: str, plan: Plan, idempotency_key: str | None = None) -> JobRecord:
        fingerprint = _fingerprint(dataset_id, plan)
        with self._changed:
            if idempotency_key and (earlier := self._replay(idempotency_key, fingerprint)):
                return earlier
            if len(self._queue) >= self._settings.max_queued_jobs:
                raise QueueFull(f"{len(self._queue):,} jobs are waiting, which is the limit; try again later")
            dataset = self._datasets.acquire(dataset_id)
            try:
                check(dataset, plan)
                record = JobRecord(id=new_id("job"), dataset_id=dataset_id, **dict(_with_seed(plan)))
                with self._store.transaction():
                    self._store.jobs.put(record)
                    if idempotency_key:
                        statement = "INSERT INTO idempotency_keys VALUES (?, ?, ?)"
                        self._store.execute(statement, idempotency_key, fingerprint, record.id)
            except BaseException:
                self._datasets.release(dataset_id)
                raise
            self._live[record.id] = LiveJob(record)
            self._queue[record.id] = dataset
            log("job queued", job_id=record.id, dataset_id=dataset_id)
            self._changed.notify()
        return record

    def cancel(self, job_id: str) -> JobRecord:
        if job := self.live(job_id):
            self.finish(job, "cancelled")
        return self.get(job_id)

    def delete(self, job_id: str) -> None:
        with self._changed:
            if not self.get(job_id).is_final:
                raise Conflict(f"{job_id} has not ended; cancel it first")
            self._store.jobs.delete(job_id)
            self._live.pop(job_id, None)

    def take(self) -> tuple[LiveJob, StoredDataset] | None:
        """Wait for the oldest queued job; None once the queue is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            if self._is_closed:
                return None
            job_id, dataset = self._queue.popitem(last=False)
            job = self._live[job_id]
            self.begin_attempt(job)
            return job, dataset

    def begin_attempt(self, job: LiveJob) -> None:
        with self._changed:
            if job.stop.is_set():
                return
            record = job.record
            job.update(
                state="running", message=None, attempts=record.attempts + 1, started_at=record.started_at or now()
            )
            self._save(job)
        log("job started", job_id=record.id, attempt=record.attempts + 1)

    def succeed(self, job: LiveJob, model: ModelRecord) -> None:
        """Store the job's end and its model together, or raise and store neither."""
        with self._changed:
            if job.stop.is_set():
                raise Cancelled
            # Drop the live curves from the progress: the report has them in full.
            progress = {"stage": (job.record.progress or {}).get("stage", "solve"), "fraction": 1.0}
            changes = _ending("succeeded") | {"model_id": model.id, "report": model.report, "progress": progress}
            with self._store.transaction():
                self._store.models.put(model)
                self._store.jobs.put(job.record.model_copy(update=changes))
            self._end(job, changes)
            del self._live[job.record.id]

    def finish(self, job: LiveJob, state: JobState, error: str | None = None) -> None:
        """End a job without a model, unless it has ended."""
        with self._changed:
            if not job.record.is_final:
                self._end(job, _ending(state) | {"error": error})
                self._save(job)

    def save_ended(self) -> None:
        """Try again to store the final records that could not be written while the disk was full."""
        with self._changed:
            for job in [job for job in self._live.values() if job.record.is_final]:
                self._save(job)

    def _replay(self, key: str, fingerprint: str) -> JobRecord | None:
        found = self._store.execute("SELECT fingerprint, job_id FROM idempotency_keys WHERE key = ?", key)
        if not found:
            return None
        if found[0][0] != fingerprint:
            raise InvalidInput("this Idempotency-Key was used for a different job; send a new key with a new job")
        return self.get(found[0][1])

    def _save(self, job: LiveJob) -> None:
        record = job.record
        with suppress(sqlite3.OperationalError):  # a full disk; the record in memory stands in until `save_ended`
            self._store.jobs.put(record)
            if record.is_final:
                del self._live[record.id]

    def _end(self, job: LiveJob, changes: dict[str, object]) -> None:
        job.stop.set()
        self._queue.pop(job.record.id, None)
        self._datasets.release(job.record.dataset_id)
        seconds = (now() - job.record.created_at).total_seconds()
        self._metrics.jobs_finished.labels(changes["state"]).inc()
        self._metrics.job_seconds.observe(seconds)
        job.update(**changes)
        record = job.record
        level = logging.WARNING if record.state == "failed" else logging.INFO
        outcome = record.model_dump(include={"model_id", "error"}, exclude_none=True)
        log(f"job {record.state}", level=level, job_id=record.id, seconds=seconds, **outcome)


def _fingerprint(dataset_id: str, plan: Plan) -> str:
    """Stored with an idempotency key. A field added since release 0.1.0 counts only where it is set."""

    def unset(part: BaseModel) -> dict[str, Any]:
        later = ((name, field) for name, field in type(part).model_fields.items() if name not in _FINGERPRINTED)
        return {name: True for name, field in later if getattr(part, name) == field.default} | {
            name: unset(value) for name, value in part if isinstance(value, BaseModel)
        }

    return hashlib.sha256((dataset_id + plan.model_dump_json(exclude=unset(plan))).encode()).hexdigest()


def _ending(state: JobState) -> dict[str, object]:
    return {"state": state, "message": None, "finished_at": now()}


def _with_seed(plan: Plan) -> Plan:
    """Fixed before the first attempt, so that a resumed job draws the same sub-samples."""
    if plan.params.random_state is not None:
        return plan
    return plan.model_copy(update={"params": plan.params.model_copy(update={"random_state": secrets.randbits(31)})})
