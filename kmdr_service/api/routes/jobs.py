"""Routes for jobs of every kind."""

import asyncio
import operator
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Header, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse
from pydantic import PlainValidator
from starlette.concurrency import run_in_threadpool

from kmdr_service.api.bodies import JsonRoute
from kmdr_service.api.downloads import CSV, PARQUET, TABLE_CONTENT, attachment, file_response
from kmdr_service.api.routes.common import Listing, Page, TheService, sort_parameter
from kmdr_service.formats.prediction_table import csv_blocks, read_parquet
from kmdr_service.service.jobs.kinds import KINDS, kind_of
from kmdr_service.service.jobs.live_job import LiveJob
from kmdr_service.service.listing import NEWEST_FIRST
from kmdr_service.service.naming import Naming
from kmdr_service.service.records import JobRecord, JobState

MAX_WAIT_SECONDS = 60
EVENT_SECONDS = 0.05  # between progress events; a job's end is sent at once

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], route_class=JsonRoute)

if TYPE_CHECKING:
    Job = JobRecord
else:
    Job = reduce(operator.or_, (kind.Record for kind in KINDS.values()))
# Validated as its own kind alone: a plain union would list the faults that the body has as each of the others.
_AS_ITS_KIND = PlainValidator(
    lambda fields: kind_of(fields).Request.model_validate(fields),
    json_schema_input_type=reduce(operator.or_, (kind.Request for kind in KINDS.values())),
)
JobRequest = Annotated[Any, _AS_ITS_KIND, Body()]


async def _find_job(job_id: str, service: TheService) -> LiveJob:
    return service.jobs.live(job_id) or LiveJob(await run_in_threadpool(service.jobs.get, job_id))


TheJob = Annotated[LiveJob, Depends(_find_job)]
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the job to end.")]
IdempotencyKey = Annotated[
    str | None, Header(max_length=255, description="Sending the same key and body again returns the first job.")
]


@router.post("", status_code=202)
async def submit_job(
    body: JobRequest, response: Response, service: TheService, idempotency_key: IdempotencyKey = None
) -> Job:
    """Queue a job. Whatever can be known to be wrong before it runs is refused here."""
    record = await run_in_threadpool(service.jobs.submit, body, (idempotency_key or "").strip('"'))
    response.headers["Location"] = f"/v1/jobs/{record.id}"
    return record


@router.get("", response_model=Page[Job])
def list_jobs(
    service: TheService,
    listing: Listing,
    state: JobState | None = None,
    sort: Annotated[str, sort_parameter("jobs")] = NEWEST_FIRST,
) -> object:
    return listing.page(service.jobs.page, sort, state)


@router.patch("/{job_id}")
def rename_job(job_id: str, body: Naming, service: TheService) -> Job:
    """What is left out stays as it is. A model takes the name and the tags that its job has when it ends."""
    return service.jobs.change(job_id, body.given_names())


@router.get("/{job_id}")
async def get_job(job: TheJob, wait: Wait = 0) -> Job:
    if wait:
        with _changes(job) as changed:
            await _until_over(job, changed, wait)
    return job.record


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def follow_job(job: TheJob) -> AsyncIterator[Job]:
    """Server-sent events. Each holds the whole job as it is then, and the stream ends with its final state."""
    with _changes(job) as changed:
        while True:
            is_over, sent = job.is_over, job.record
            yield sent
            if is_over or sent.is_final:
                return
            await _until_over(job, changed, EVENT_SECONDS)
            while job.record is sent and not job.is_over:
                await changed.wait()
                changed.clear()


@router.get("/{job_id}/result", response_class=StreamingResponse, responses={200: {"content": TABLE_CONTENT}})
def download_result(
    job_id: str, service: TheService, table_format: Annotated[Literal["csv", "parquet"], Query(alias="format")] = "csv"
) -> Response:
    """The table of a `predict` job that has succeeded, in the order of its data set."""
    file, name = service.jobs.open_result(job_id), f"{job_id}.{table_format}"
    if table_format == "parquet":
        return file_response(file, name, PARQUET)
    return StreamingResponse(csv_blocks(read_parquet(file)), headers=attachment(name), media_type=CSV)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, service: TheService) -> Job:
    """A job that has already ended stays as it is."""
    return service.jobs.cancel(job_id)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, service: TheService) -> None:
    """Refused until the job has ended. Its table goes with it, and its model stays."""
    service.jobs.delete(job_id)


@contextmanager
def _changes(job: LiveJob) -> Iterator[asyncio.Event]:
    changed, loop = asyncio.Event(), asyncio.get_running_loop()
    with job.watched(lambda: loop.call_soon_threadsafe(changed.set)):
        yield changed


async def _until_over(job: LiveJob, changed: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not job.is_over:
                await changed.wait()
                changed.clear()
