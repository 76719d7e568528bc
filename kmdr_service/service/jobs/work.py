"""What a kind of job must provide. The queue and the dispatcher know no more of it than this."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from distributed import Client

from kmdr_service.cluster.start import ClusterHandle
from kmdr_service.service.datasets import Datasets
from kmdr_service.service.models import Models
from kmdr_service.service.naming import Naming
from kmdr_service.service.records import JobRecord
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store
from kmdr_service.training.monitor import Monitor


@dataclass(frozen=True)
class Resources:
    """The parts of the service that a job may use."""

    settings: Settings
    store: Store
    datasets: Datasets
    models: Models
    cluster: ClusterHandle


class Succeed(Protocol):
    def __call__(self, changes: dict[str, Any], also: Callable[[JobRecord], object] | None = None) -> None:
        """End the job with these changes to its record, and call `also` with it in that transaction. Or raise."""


@dataclass(frozen=True)
class Attempt:
    """One run of a job. Another follows if the scheduler or the server dies."""

    client: Client
    monitor: Monitor
    succeed: Succeed


class Work(ABC):
    """One job's work. `Request` and `Record` each have a field `kind`, whose one value names the kind."""

    Request: ClassVar[type[Naming]]  # the body of POST /v1/jobs
    Record: ClassVar[type[JobRecord]]

    @classmethod
    @abstractmethod
    def new_record(cls, job_id: str, request: Any, resources: Resources) -> JobRecord:
        """Settle whatever must be the same in every attempt."""

    @classmethod
    def identity(cls, request: Any) -> str:
        """What an idempotency key stands for. It must not change between releases."""
        return str(request.model_dump_json(exclude_defaults=True))

    @abstractmethod
    def __init__(self, record: Any, resources: Resources, held: ExitStack) -> None:
        """Open the job's inputs. What is entered on `held` stays so until the job has ended."""

    @abstractmethod
    def check(self) -> None:
        """Raise InvalidInput for whatever can be known to be wrong before the job is queued."""

    @abstractmethod
    def run(self, attempt: Attempt) -> None:
        """Do the work and call `attempt.succeed`, or raise. A table left at `Store.result_file` is the job's result."""
