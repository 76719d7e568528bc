"""Training and scoring on a running service."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kmdr_service.cli.console import ProgressBar, say
from kmdr_service.cli.summary import describe_data
from kmdr_service.cli.training import Outcome, Request
from kmdr_service.client import Client, Json, ServiceError
from kmdr_service.errors import Cancelled, InvalidInput
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.table import numbered_column

PATIENCE_SECONDS = 3  # then a job that has not begun says what it is waiting for


def train_on_server(request: Request, client: Client) -> Outcome:
    """Upload the data, run the job, and download its model if a file is named. The server keeps all three."""
    dataset = _upload(client, request.data, request.columns)
    plan = request.plan.model_dump(mode="json")

    def submit() -> Json:
        if not request.finds_task:
            say(describe_data(dataset, request.plan.task))
            return client.submit(dataset["id"], **plan)
        job = client.submit(dataset["id"], **plan | {"task": None})
        say(describe_data(dataset, job["task"], is_task_found=True))
        return job

    job = _run(client, dataset, submit)
    say(f"The server keeps the model as {job['model_id']}")
    if request.model_file:
        client.download(job["model_id"], request.model_file)
    model = client.model(job["model_id"])
    return Outcome(job["report"], model["classes"], model.get("threshold"), job["model_id"])


def predict_on_server(
    client: Client, model: Json, data: Path, options: ColumnOptions, keep: Sequence[str] | None
) -> Json:
    """Upload the data and score it with the `model` of this record. Returns the job, which the server keeps."""
    names = model["columns"] or []
    if options.label is None and any(numbered_column(name) is None for name in names):
        # The model finds its columns by name, and the last one may be any of them.
        options = options.model_copy(update={"no_label": True})
    dataset = _upload(client, data, options)
    job = _run(client, dataset, lambda: client.submit_prediction(model["id"], dataset["id"], keep))
    say(f"The server keeps the data as {dataset['id']}, and the table with {job['id']}")
    return job


def _upload(client: Client, data: Path, options: ColumnOptions) -> Json:
    if data.is_dir():
        raise InvalidInput(f"{data} is a folder, and only a file can be uploaded; see KMDR_IMPORT_DIR")
    say(f"Uploading {data} to {client.url}")
    return client.upload(data, **options.model_dump(mode="json", exclude_defaults=True))


def _run(client: Client, dataset: Json, submit: Callable[[], Json]) -> Json:
    """The job once it has succeeded. If it is refused, its data set is deleted."""
    try:
        job = submit()
    except ServiceError:
        client.delete("datasets", dataset["id"])
        raise
    job = _follow(client, job["id"])
    if job["state"] == "cancelled":
        raise Cancelled(f"{job['id']} was cancelled")
    if job["state"] == "failed":
        raise ServiceError(f"{job['id']} failed: {job['error']}")
    return job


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
