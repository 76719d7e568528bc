"""The job queue. Every accepted job is on disk, and reaches one final state that never changes."""

import hashlib
import logging
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

from kmdr_service.errors import Cancelled, Damaged, InvalidInput
from kmdr_service.service.errors import Conflict, NotFound, QueueFull
from kmdr_service.service.jobs.kinds import KINDS, parse_record
from kmdr_service.service.jobs.live_job import LiveJob
from kmdr_service.service.jobs.results import open_table
from kmdr_service.service.jobs.work import Resources, Work
from kmdr_service.service.listing import Position, Query
from kmdr_service.service.logs import log
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.records import JobRecord, JobState, new_id, now
from kmdr_service.service.table import Table

MAX_ATTEMPTS = 3  # then a job fails, in case it is what crashes the server


class Jobs:
    def __init__(self, resources: Resources, metrics: Metrics) -> None:
        self._resources = resources
        self._store = resources.store
        self.records = Table(self._store, "jobs", "job", parse_record)
        self._metrics = metrics
        self._changed = threading.Condition()
        # Jobs that have not ended, and those whose end is not yet on disk. Progress lives only here.
        self._live: dict[str, LiveJob] = {}
        self._held: dict[str, ExitStack] = {}  # the inputs of each job that has not ended
        self._queue: OrderedDict[str, Work] = OrderedDict()
        self._is_closed = False
        metrics.jobs.labels("queued").set_function(lambda: len(self._queue))
        metrics.jobs.labels("running").set_function(lambda: len(self.running()))

    def recover(self) -> None:
        """Queue what the last server left unfinished."""
        with self._changed:
            for record in self.records.in_state("running") + self.records.in_state("queued"):
                job = self._live[record.id] = LiveJob(record.model_copy(update={"state": "queued"}))
                held = self._held[record.id] = ExitStack()
                try:
                    self._queue[record.id] = KINDS[record.kind](record, self._resources, held)
                except (NotFound, Conflict, InvalidInput, OSError) as error:
                    self.finish(job, "failed", str(error))
                    continue
                log("job resumed", job_id=record.id, attempts=record.attempts)
                if record.attempts >= MAX_ATTEMPTS:
                    self.finish(job, "failed", f"the server died during each of {record.attempts} attempts at this job")
                else:
                    self._save(job)
            for file in (self._store.root / "results").iterdir():
                with suppress(Damaged):
                    self.drop_stray_result(file.stem)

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

    def queued(self) -> list[LiveJob]:
        """Oldest first."""
        with self._changed:
            return [self._live[job_id] for job_id in self._queue]

    def say(self, job: LiveJob, state: JobState, message: str | None) -> None:
        """Tell what the job is waiting for, unless it has left that state meanwhile."""
        with self._changed:
            if job.record.state == state and job.record.message != message:
                job.update(message=message)

    def get(self, job_id: str) -> JobRecord:
        job = self.live(job_id)
        return job.record if job else self.records.get(job_id)

    def page(self, limit: int, start: Position | None, query: Query) -> tuple[list[JobRecord], Position | None]:
        records, end = self.records.page(limit, start, query)
        return [job.record if (job := self.live(record.id)) else record for record in records], end

    def change(self, job_id: str, changes: dict[str, Any]) -> JobRecord:
        """For its names, which may change in any state."""
        with self._changed:
            self.records.change(job_id, changes)
            if job := self.live(job_id):
                job.rename(changes)
            return self.get(job_id)

    def submit(self, request: Any, idempotency_key: str | None = None) -> JobRecord:
        """Queue the `Request` of one of the kinds."""
        kind = KINDS[request.kind]
        fingerprint = hashlib.sha256(kind.identity(request).encode()).hexdigest()
        if earlier := self._admit(idempotency_key, fingerprint):
            return earlier
        with ExitStack() as held:
            record = kind.new_record(new_id("job"), request, self._resources)
            dataset_name = self._resources.datasets.get(record.dataset_id).title
            record = record.model_copy(update=request.given_names() | {"dataset_name": dataset_name})
            work = kind(record, self._resources, held)
            work.check()  # outside the lock, since it may read files
            with self._changed:
                if earlier := self._admit(idempotency_key, fingerprint):
                    return earlier
                with self._store.transaction():
                    self.records.put(record)
                    if idempotency_key:
                        statement = "INSERT INTO idempotency_keys VALUES (?, ?, ?)"
                        self._store.execute(statement, idempotency_key, fingerprint, record.id)
                self._live[record.id] = LiveJob(record)
                self._held[record.id] = held.pop_all()
                self._queue[record.id] = work
                log("job queued", job_id=record.id, kind=record.kind, dataset_id=record.dataset_id)
                self._changed.notify()
        return record

    def cancel(self, job_id: str) -> JobRecord:
        if job := self.live(job_id):
            self.finish(job, "cancelled")
        return self.get(job_id)

    def delete(self, job_id: str) -> None:
        with self._changed:
            with suppress(Damaged):
                if not self.get(job_id).is_final:
                    raise Conflict(f"{job_id} has not ended; cancel it first")
            self.records.delete(job_id)
            self._live.pop(job_id, None)
        self.drop_stray_result(job_id)

    def open_result(self, job_id: str) -> BinaryIO:
        """The job's table, as Parquet. It stays readable if the job is deleted meanwhile."""
        record = self.get(job_id)
        if record.state != "succeeded":
            raise Conflict(f"{job_id} has no result, since its state is {record.state}")
        return open_table(self._store.result_file(record.id), record)

    def drop_stray_result(self, job_id: str) -> None:
        """Remove the table of a job that is gone, or that was stopped just as it had written it."""
        with suppress(NotFound):
            if self.get(job_id).state == "succeeded":
                return
        self._store.result_file(job_id).unlink(missing_ok=True)

    def take(self) -> tuple[LiveJob, Work] | None:
        """Wait for the oldest queued job; None once the queue is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            if self._is_closed:
                return None
            job_id, work = self._queue.popitem(last=False)
            job = self._live[job_id]
            self.begin_attempt(job)
            return job, work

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

    def succeed(self, job: LiveJob, changes: dict[str, Any], also: Callable[[JobRecord], object] | None = None) -> None:
        """Store the job's end together with what `also` stores, or raise and store neither."""
        with self._changed:
            if job.stop.is_set():
                raise Cancelled
            # Drop the live curves from the progress: the report has them in full.
            progress = {"stage": (job.record.progress or {}).get("stage", "solve"), "fraction": 1.0}
            changes = changes | _ending("succeeded") | {"progress": progress}
            with self._store.transaction():
                if also:
                    also(job.record)
                self.records.put(job.record.model_copy(update=changes))
            self._end(job, changes)
            del self._live[job.record.id]

    def finish(self, job: LiveJob, state: JobState, error: str | None = None) -> None:
        """End a job without a result, unless it has ended."""
        with self._changed:
            if not job.record.is_final:
                self._end(job, _ending(state) | {"error": error})
                self._save(job)

    def save_ended(self) -> None:
        """Try again to store the final records that could not be written while the disk was full."""
        with self._changed:
            for job in [job for job in self._live.values() if job.record.is_final]:
                self._save(job)

    def _admit(self, key: str | None, fingerprint: str) -> JobRecord | None:
        """The earlier job with this idempotency key, or None if there is room for a new one."""
        if key and (
            found := self._store.execute("SELECT fingerprint, job_id FROM idempotency_keys WHERE key = ?", key)
        ):
            if found[0][0] != fingerprint:
                raise InvalidInput("this Idempotency-Key was used for a different job; send a new key with a new job")
            return self.get(found[0][1])
        if len(self._queue) >= self._resources.settings.max_queued_jobs:
            raise QueueFull(f"{len(self._queue):,} jobs are waiting, which is the limit; try again later")
        return None

    def _save(self, job: LiveJob) -> None:
        record = job.record
        with suppress(sqlite3.OperationalError, Damaged):  # the record in memory stands in until `save_ended`
            self.records.put(record)
            if record.is_final:
                del self._live[record.id]

    def _end(self, job: LiveJob, changes: dict[str, object]) -> None:
        job.stop.set()
        self._queue.pop(job.record.id, None)
        self._held.pop(job.record.id).close()
        seconds = (now() - job.record.created_at).total_seconds()
        self._metrics.jobs_finished.labels(changes["state"]).inc()
        self._metrics.job_seconds.observe(seconds)
        job.update(**changes)
        record = job.record
        level = logging.WARNING if record.state == "failed" else logging.INFO
        outcome = record.model_dump(include={"model_id", "error"}, exclude_none=True)
        log(f"job {record.state}", level=level, job_id=record.id, seconds=seconds, **outcome)


def _ending(state: JobState) -> dict[str, object]:
    return {"state": state, "message": None, "finished_at": now()}
