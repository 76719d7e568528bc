"""A client for a running service. Answers are the API's JSON, as dictionaries."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import httpx

from kmdr_service.client.connection import CONNECT_SECONDS, Connection, Json, PathLike, ServiceError
from kmdr_service.errors import InvalidInput

__all__ = ["Client", "Json", "ServiceError"]

RECONNECT_SECONDS = 60  # how long `wait` outlasts a server that is away
_LONG_POLL_SECONDS = 30
_RETRY_SECONDS = 0.2


class Client(Connection):
    """Raises `ServiceError` for a refusal and `ConnectionError` if the server does not answer.

    Without `api_key`, KMDR_API_KEY is used. A `model` is a model's id or an alias.
    """

    def upload(self, path: Any, **column_options: Any) -> Json:
        """Store the data file at `path`, or a pandas, Polars or Arrow frame, and return the data set's record.

        The options are those of `read_dataset`, and `name` and `tags`. As in a file, a frame's label is by default its
        last column.
        """
        if isinstance(path, str | os.PathLike):
            return self._send_file("/v1/datasets", path, column_options)
        if not _is_frame(path):
            raise InvalidInput(
                f"upload takes a file's path or a frame, not a {type(path).__name__}. Save an array with numpy.savez, "
                "as X and y, and a sparse matrix with sklearn.datasets.dump_svmlight_file."
            )
        from kmdr_service.formats.sent_frames import write_frame  # files and lists need neither NumPy nor Arrow

        with tempfile.TemporaryDirectory(prefix="kmdr-") as folder:
            write_frame(path, Path(folder, "frame.parquet"))
            return self._send_file("/v1/datasets", Path(folder, "frame.parquet"), column_options)

    def import_data(self, path: PathLike, **column_options: Any) -> Json:
        """As `upload`, for a file or Parquet folder in the server's import directory. Waits until it is read."""
        naming = _naming(column_options.pop("name", None), column_options.pop("tags", None))
        record = self._call("POST", "/v1/datasets", {"path": os.fspath(path), **column_options, **naming})
        while record["state"] == "importing":
            time.sleep(_RETRY_SECONDS)
            record = self.dataset(record["id"])
        if record["state"] == "failed":
            raise ServiceError(record["error"], 422)
        return record

    def dataset(self, dataset_id: str) -> Json:
        """The data set's record: its `state`, its size, and what was understood of its columns and labels."""
        return self._call("GET", _path("datasets", dataset_id))

    def sample(self, dataset_id: str, rows: int = 1_000) -> Json:
        """Up to `rows` rows from all over the data set, as `columns`, `rows` and `labels`."""
        return self._call("GET", _path("datasets", dataset_id, "sample"), params={"rows": rows})

    def submit(
        self,
        dataset_id: str,
        task: str | None = "classification",
        params: Mapping[str, Any] | None = None,
        search: Mapping[str, Any] | None = None,
        test_fraction: float | None = None,
        idempotency_key: str | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
    ) -> Json:
        """Queue a job on the data set, and return its record at once.

        `task` is classification, regression or one_class; with `params={"auto": True}`, None has it found from the
        label. `params` are the estimators' training parameters, `search` is `{"grid": {name: values}, "folds": ...,
        "scoring": ...}`, and `test_fraction` of the rows are set aside for a final score. Sending the same
        `idempotency_key` again returns the first job. The model gets the job's `name` and `tags`.
        """
        plan = {"params": params or {}, "search": search, "test_fraction": test_fraction, **_naming(name, tags)}
        return self._submit(
            {"dataset_id": dataset_id, **plan} | ({} if task is None else {"task": task}), idempotency_key
        )

    def job(self, job_id: str) -> Json:
        """The job's record: its `state` and `progress` and, once it has succeeded, its `model_id` and `report`."""
        return self._call("GET", _path("jobs", job_id))

    def wait(self, job_id: str, on_progress: Callable[[Any], None] | None = None, timeout: float | None = None) -> Json:
        """The job once it has ended, in whatever state; `TimeoutError` after `timeout` seconds.

        `on_progress` is given the job's `progress` as it changes. A restart of the server is waited out.
        """
        last_heard = start = time.monotonic()
        shown = None
        while True:
            left = _LONG_POLL_SECONDS if timeout is None else max(0, start + timeout - time.monotonic())
            query = {"wait": min(left, _RETRY_SECONDS if on_progress else _LONG_POLL_SECONDS)}
            try:
                job = self._call("GET", _path("jobs", job_id), params=query, timeout=query["wait"] + CONNECT_SECONDS)
            except ConnectionError:
                if not left or time.monotonic() - last_heard > RECONNECT_SECONDS:
                    raise
                time.sleep(_RETRY_SECONDS)
                continue
            last_heard = time.monotonic()
            if on_progress and job["progress"] not in (None, shown):
                shown = job["progress"]
                on_progress(shown)
            if job["state"] not in ("queued", "running"):
                return job
            if not left:
                raise TimeoutError(f"{job_id} is still {job['state']} after {timeout:g} s")

    def cancel(self, job_id: str) -> Json:
        """Stop the job, unless it has ended. Returns its record."""
        return self._call("POST", _path("jobs", job_id, "cancel"))

    def model(self, model: str) -> Json:
        """The model's record: its task, kernel, columns, classes and training report."""
        return self._call("GET", _path("models", model))

    def predict(self, model: str, rows: Any, **column_options: Any) -> Json:
        """`predictions`, `scores` and, from a calibrated model, `probabilities`, each with an entry for every row.

        `rows` is a list of lists or of dictionaries, an array, a sparse matrix, a pandas, Polars or Arrow frame, or a
        data file's path.
        The options, such as `label`, `decimal` or `sheet`, say how to read a file. `keep` names columns to get back
        as `ids`. The answer's `warnings` count the blanks and the unseen values.
        """
        route = _path("models", model, "predict")
        keep = column_options.pop("keep", None)
        query = {} if keep is None else {"keep": _names(keep) or ""}
        if isinstance(rows, str | os.PathLike):
            return self._send_file(route, rows, column_options | query)
        if column_options:
            raise InvalidInput(f"{', '.join(column_options)}: these options are for a file, not for rows in memory")
        if hasattr(rows, "tocsr"):
            from kmdr_service.data.matrix import from_scipy
            from kmdr_service.formats.tables.sparse_json import as_sparse_json

            rows = as_sparse_json(from_scipy(rows))
        elif _is_frame(rows):
            from kmdr_service.formats.sent_frames import frame_rows

            rows = frame_rows(rows)
        return self._call("POST", route, {"rows": rows}, params=query)

    def submit_prediction(
        self,
        model: str,
        dataset_id: str,
        keep: Sequence[str] | None = None,
        idempotency_key: str | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
    ) -> Json:
        """Queue a job that scores the data set on the workers, and return its record at once.

        `keep` names the columns to stand beside the predictions; by default they are the identifiers.
        """
        request = {"model_id": model, "dataset_id": dataset_id, "keep": None if keep is None else _names(keep)}
        return self._submit({"kind": "predict", **request, **_naming(name, tags)}, idempotency_key)

    def submit_comparison(
        self,
        models: Sequence[str],
        dataset_id: str,
        idempotency_key: str | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
    ) -> Json:
        """Queue a job that scores the models on the same rows of the data set, and return its record at once.

        If they were trained on that set, a fifth of it is held out, and those that saw these rows are trained again.
        """
        request = {"kind": "compare", "model_ids": _names(models), "dataset_id": dataset_id}
        return self._submit(request | _naming(name, tags), idempotency_key)

    def download_result(self, job_id: str, path: PathLike, format: str | None = None) -> Path:
        """Write the table of a prediction job to `path`, and return the path. A failure leaves the old file.

        `format` is csv or parquet; by default it is Parquet if the path ends in .parquet or .pq.
        """
        format = format or ("parquet" if Path(path).suffix.lower() in (".parquet", ".pq") else "csv")
        return self._download(_path("jobs", job_id, "result"), format, Path(path))

    def evaluate(self, model: str, dataset_id: str) -> Json:
        """The model's measures on a stored data set, by name, such as `accuracy` and `auc`, or `rmse`."""
        return self._call("POST", _path("models", model, "evaluate"), {"dataset_id": dataset_id})

    def download(self, model: str, path: PathLike, format: str = "kmdr") -> Path:
        """Write the model to `path` as kmdr, libsvm or onnx, and return the path. A failure leaves the old file."""
        return self._download(_path("models", model, "file"), format, Path(path))

    def upload_model(self, path: PathLike, *, name: str | None = None, tags: Sequence[str] | None = None) -> Json:
        """Import the .kmdr or LIBSVM model file at `path`. Returns the new model's record."""
        return self._send_file("/v1/models", path, _naming(name, tags))

    def copy_model(
        self, model: str, threshold: float, *, name: str | None = None, tags: Sequence[str] | None = None
    ) -> Json:
        """Store the model, which has two classes and probabilities, again with another threshold. Returns the copy."""
        return self._call("POST", _path("models", model, "copy"), {"threshold": threshold} | _naming(name, tags))

    def set_alias(self, name: str, model: str) -> Json:
        """Point the alias `name` at the model, atomically. Returns its `name` and `model_id`."""
        return self._call("PUT", _path("aliases", name), {"model_id": model})

    def roll_back_alias(self, name: str) -> Json:
        """Point the alias at the model that it named before. Returns its `name` and `model_id`."""
        return self._call("POST", _path("aliases", name, "rollback"))

    def records(self, kind: Literal["datasets", "jobs", "models", "aliases"], **query: Any) -> Iterator[Json]:
        """Every record of a kind, fetched page by page, newest first.

        The `query` is that of the list: words in `q`, one `tag` or several, `dataset_id`, `task`, `state` and `sort`.
        """
        pairs = {name: value for name, value in query.items() if value is not None}
        route = f"/v1/{kind}?{httpx.QueryParams(pairs)}"
        while route:
            page = self._call("GET", route)
            yield from page["items"]
            route = page["next"]

    def update(
        self,
        kind: Literal["datasets", "jobs", "models"],
        record_id: str,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
    ) -> Json:
        """Set the record's name, its tags or both, and return it. An empty name or list removes them."""
        return self._call("PATCH", _path(kind, record_id), _naming(name, tags))

    def delete(self, kind: Literal["datasets", "jobs", "models", "aliases"], name: str) -> None:
        """Delete the record whose id, or alias, is `name`. One that is in use is refused."""
        self._call("DELETE", _path(kind, name))

    def cluster(self) -> Json:
        """The cluster's `state`, its `workers`, the `dashboard`'s link, and the device `serving` predictions."""
        return self._call("GET", "/v1/cluster")

    def _submit(self, request: Json, idempotency_key: str | None) -> Json:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._call("POST", "/v1/jobs", request, headers=headers)


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _naming(name: str | None, tags: Sequence[str] | None) -> Json:
    return ({} if name is None else {"name": name}) | ({} if tags is None else {"tags": _names(tags)})
