"""What the service keeps about data sets, jobs, models and aliases. The REST API answers with these as they are."""

import secrets
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from kmdr_service.data.columns import PUBLIC_LEVELS, Columns, FoundColumn
from kmdr_service.model.model import Task
from kmdr_service.service.listing import title_of

Label = bool | int | float | str
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
_DATASET_NAME = "What its data set is called, or was when it was deleted."


def now() -> datetime:
    return datetime.now(UTC)


def new_id(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    created_at: datetime = Field(default_factory=now)
    name: str | None = None
    tags: list[str] = []

    @property
    def title(self) -> str:
        return title_of(self.model_dump(include={"id", "name", "filename", "dataset_name"}))


class InputFields(BaseModel):
    """The columns that a row must have."""

    features: int | None = Field(default=None, description="How many, after one-hot coding.")
    feature_names: list[str] | None = Field(default=None, description="After one-hot coding.")
    columns: list[str] | None = Field(default=None, description="The input columns, before one-hot coding.")
    categories: dict[str, list[str]] = Field(
        default={}, description="Each category's values, up to the commonest 1,000."
    )
    dates: list[str] = Field(default=[], description="The input columns that hold dates.")
    texts: list[str] = Field(default=[], description="The input columns of free text.")
    sparse: bool = Field(default=False, description="Whether rows are best given as indices and values.")
    ids: list[str] = Field(default=[], description="The columns that are no features, and stand beside predictions.")
    label: str | None = Field(default=None, description="The name of the label column.")
    index_base: int | None = Field(default=None, description="The first feature index of LIBSVM text.")


class DatasetRecord(InputFields, Record):
    """A data set, and what was understood of its file."""

    state: Literal["importing", "ready", "failed"]
    filename: str | None = None
    path: str | None = Field(default=None, description="Where an import came from, within the import directory.")
    options: dict[str, Any] = Field(default={}, description="The column options that were given.")
    file_crc32: int | None = Field(default=None, description="Tells two readings of one file from two files.")
    format: str | None = None
    rows: int = Field(default=0, description="While importing, the rows read so far.")
    found: list[FoundColumn] = Field(default=[], description="Each column of a table: its kind, and how it was read.")
    has_labels: bool = False
    task: Task | None = Field(default=None, description="What the labels suggest, and `auto` takes if none is given.")
    classes: list[Label] | None = Field(default=None, description="Sorted; null if there are more than 1,000.")
    class_counts: list[int] | None = None
    low: list[float] = Field(default=[], description="The smallest value of each feature; none for sparse rows.")
    high: list[float] = Field(default=[], description="The largest value of each feature.")
    warnings: list[str] = []
    error: str | None = None


class JobRecord(Record):
    """What every kind of job has."""

    kind: str
    dataset_id: str
    dataset_name: str | None = Field(default=None, description=_DATASET_NAME)
    state: JobState = "queued"
    message: str | None = Field(default=None, description="What the job is waiting for, if anything.")
    progress: dict[str, Any] | None = Field(
        default=None, description="`stage`, the `fraction` of it that is done, and `curve` and `refinement` so far."
    )
    model_id: str | None = None
    report: dict[str, Any] | None = None
    result_crc32: int | None = Field(default=None, description="The checksum of its table as Parquet, if it has one.")
    error: str | None = None
    attempts: int = Field(default=0, description="More than 1 after the server or the scheduler died.")
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def is_final(self) -> bool:
        return self.state not in ("queued", "running")


class ModelRecord(InputFields, Record):
    """A trained or imported model."""

    task: Task
    kernel: dict[str, Any]
    classes: list[Label] | None
    support_vectors: int
    has_probabilities: bool
    has_scaling: bool
    positive_label: Label | None = Field(
        default=None, description="Of two classes, the one that precision, recall and `threshold` are about."
    )
    threshold: float | None = Field(default=None, description="The probability from which that class is predicted.")
    bytes: int = Field(description="The size of the stored file.")
    report: dict[str, Any]
    job_id: str | None = None
    dataset_id: str | None = None
    dataset_name: str | None = Field(default=None, description=_DATASET_NAME)
    file_crc32: int | None = Field(default=None, description="That of its data set.")
    filename: str | None = None


class Alias(BaseModel):
    name: str
    model_id: str


class TitledModel(BaseModel):
    model_id: str
    model_name: str = Field(description="Its name or, without one, that of its file or its data set.")


class AliasHistory(TitledModel, Alias):
    earlier: list[TitledModel] = Field(description="The models that it named before, the latest first.")


def public_width(columns: Columns, n_features: int) -> int:
    """The features after one-hot coding, for coded rows of `n_features`."""
    return int(columns.one_hot(np.empty((0, n_features))).shape[1])


def describe_inputs(columns: Columns, n_features: int, is_sparse: bool) -> dict[str, Any]:
    """The fields of `InputFields`."""
    return {
        "features": public_width(columns, n_features),
        "feature_names": columns.feature_names,
        "columns": columns.names,
        "categories": columns.categories | {name: values[:PUBLIC_LEVELS] for name, values in columns.levels.items()},
        "dates": list(columns.dates),
        "texts": list(columns.texts),
        "sparse": is_sparse and not columns.texts,
        "ids": columns.ids,
        "label": columns.label,
        "index_base": columns.index_base,
    }
