"""The job that trains a model on a stored data set."""

import re
import secrets
from contextlib import ExitStack
from typing import Any, Literal

from pydantic import BaseModel

from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.cluster.worker_memory import check_fits_a_worker
from kmdr_service.service.jobs.auto_progress import in_order
from kmdr_service.service.jobs.work import Attempt, Resources, Work
from kmdr_service.service.naming import Naming
from kmdr_service.service.records import JobRecord
from kmdr_service.training.input_checks import check, with_task
from kmdr_service.training.params import Plan
from kmdr_service.training.train import train

# The plan's fields in release 0.1.0, which a request's identity always includes.
_RELEASED_FIELDS = re.findall(
    r"\w+",
    "task params search test_fraction grid folds scoring C kernel gamma degree coef0 n_subsamples subsample_size "
    "subsamples_per_task refine tol gap max_time pair_selection scaling class_weight probability epsilon nu "
    "random_state",
)


class TrainingRequest(Naming, Plan):
    """A data set and what to train on it. With `params.auto`, a `task` that is left out is found from the label."""

    kind: Literal["train"] = "train"
    dataset_id: str


class TrainingJob(Plan, JobRecord):
    """A training job. It holds the task and the seed, also where the service chose them."""

    kind: Literal["train"] = "train"


class Training(Work):
    Request = TrainingRequest
    Record = TrainingJob

    @classmethod
    def new_record(cls, job_id: str, request: TrainingRequest, resources: Resources) -> TrainingJob:
        params = request.params
        if params.random_state is None:  # fixed now, so that a resumed job draws the same sub-samples
            params = params.model_copy(update={"random_state": secrets.randbits(31)})
        with resources.datasets.using(request.dataset_id) as dataset:
            task = with_task(request, dataset).task
        return TrainingJob(id=job_id, **dict(request.model_copy(update={"task": task, "params": params})))

    @classmethod
    def identity(cls, request: TrainingRequest) -> str:
        plan = _plan_of(request)
        to_be_found = {"task": True} if plan.params.auto and "task" not in request.model_fields_set else {}
        names = request.model_dump_json(include=set(Naming.model_fields)) if request.name or request.tags else ""
        return request.dataset_id + plan.model_dump_json(exclude=_added_and_unset(plan) | to_be_found) + names

    def __init__(self, record: TrainingJob, resources: Resources, held: ExitStack) -> None:
        self._record, self._resources, self._plan = record, resources, _plan_of(record)
        self._dataset = held.enter_context(resources.datasets.using(record.dataset_id))

    def check(self) -> None:
        check(self._dataset, self._plan)
        check_fits_a_worker(self._dataset, self._plan, lambda: self._resources.cluster.describe()["workers"])

    def run(self, attempt: Attempt) -> None:
        record, resources = self._record, self._resources
        runner = ClusterRunner(attempt.client, resources.settings.device, own_device=resources.settings.own_device)
        model = train(self._dataset, self._plan, runner, in_order(attempt.monitor, self._plan))
        # Named after the job, so that a second attempt overwrites the file that a crash left without a record.
        model_id = record.id.replace("job", "model")
        origin = {"job_id": record.id, "file_crc32": resources.datasets.get(record.dataset_id).file_crc32}
        with resources.models.saving(model, model_id, dataset_id=record.dataset_id, **origin) as saved:

            def store_model(job: JobRecord) -> None:
                names = job.model_dump(include={"name", "tags", "dataset_name"})  # as they are by now
                resources.store.models.put(saved.model_copy(update=names))

            attempt.succeed({"model_id": saved.id, "report": saved.report}, store_model)


WORK = Training


def _plan_of(described: Plan) -> Plan:
    return Plan(**{name: getattr(described, name) for name in Plan.model_fields})


def _added_and_unset(part: BaseModel) -> dict[str, Any]:
    """The fields that came after release 0.1.0 and have their defaults, as pydantic's `exclude` takes them."""
    added = ((name, field) for name, field in type(part).model_fields.items() if name not in _RELEASED_FIELDS)
    return {name: True for name, field in added if getattr(part, name) == field.default} | {
        name: _added_and_unset(value) for name, value in part if isinstance(value, BaseModel)
    }
