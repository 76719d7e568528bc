"""Training on a running service."""

from contextlib import suppress
from typing import Any

from kmdr_service.cli.console import ProgressBar, say
from kmdr_service.cli.summary import describe_data
from kmdr_service.cli.training import Outcome, Request
from kmdr_service.client import Client, ServiceError
from kmdr_service.errors import Cancelled, InvalidInput

PATIENCE_SECONDS = 3  # then a job that has not begun says what it is waiting for


def train_on_server(request: Request, client: Client) -> Outcome:
    """Upload the data, run the job, and download its model if a file is named. The server keeps all three."""
    if request.data.is_dir():
        raise InvalidInput(f"{request.data} is a folder, and only a file can be uploaded; see KMDR_IMPORT_DIR")
    say(f"Uploading {request.data} to {client.url}")
    dataset = client.upload(request.data, **request.columns.model_dump(mode="json", exclude_defaults=True))
    say(describe_data(dataset, request.plan.task))
    try:
        job = client.submit(dataset["id"], **request.plan.model_dump(mode="json"))
    except ServiceError:
        client.delete("datasets", dataset["id"])
        raise
    job = _follow(client, job["id"])
    if job["state"] == "cancelled":
        raise Cancelled(f"{job['id']} was cancelled")
    if job["state"] == "failed":
        raise ServiceError(f"{job['id']} failed: {job['error']}")
    say(f"The server keeps the model as {job['model_id']}")
    if request.model_file:
        client.download(job["model_id"], request.model_file)
    return Outcome(job["report"], client.model(job["model_id"])["classes"], job["model_id"])


def _follow(client: Client, job_id: str) -> dict[str, Any]:
    try:
        say(f"Submitted {job_id}")
        with ProgressBar() as bar:
            with suppress(TimeoutError):
                return client.wait(job_id, on_progress=bar.show_training, timeout=PATIENCE_SECONDS)
            if message := client.job(job_id)["message"]:
                say(message)
            return client.wait(job_id, on_progress=bar.show_training)
    except KeyboardInterrupt:
        client.cancel(job_id)
        say(f"Cancelled {job_id}")
        raise
