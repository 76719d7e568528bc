"""One model from one set of parameters: its problems go through the graph, and their rules are put together."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.data.dataset import Dataset
from kmdr_service.data.sampling import distinct
from kmdr_service.data.subset import SubsetStatistics
from kmdr_service.model.model import Model, Task
from kmdr_service.model.predictor import Predictor
from kmdr_service.solver.certificate import Certificate
from kmdr_service.training.geometry import FittedKernel
from kmdr_service.training.mean_rule import out_of_bag
from kmdr_service.training.mean_rule.members import Setting, divide, joint_certificate
from kmdr_service.training.mean_rule.out_of_bag import VALIDATION_ROWS, ValidationRows
from kmdr_service.training.mean_rule.partial_sums import PartialSum, PartialSums, Rule, merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params
from kmdr_service.training.problems import Problem, problems_for
from kmdr_service.training.report import Progress
from kmdr_service.training.runner import Runner

SCOUT_LEVELS = 4  # the first 2^3 members are repeated on a quarter of the rows, to see whether m matters
_MOST_PROBED_OUTPUTS = 1225  # 50 classes; out-of-bag sums are kept for every output and probe row
_LIVE_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Job:
    """What stays the same through the stages of training."""

    task: Task
    statistics: SubsetStatistics
    runner: Runner
    monitor: Monitor

    @property
    def dataset(self) -> Dataset:
        return self.statistics.dataset

    def predictor(self, model: Model) -> Predictor:
        return Predictor(model, self.runner.own_device)


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    problems: list[Problem]
    parts: list[PartialSum]  # one for each problem
    scouts: tuple[list[Problem], list[PartialSum]]
    probe: ValidationRows | None
    tallies: PartialSums
    certificate: Certificate

    @property
    def is_exact(self) -> bool:
        return all(problem.is_exact for problem in self.problems)


def fit(job: Job, params: Params, deadline: float) -> Fit:
    geometry = FittedKernel.fit(params, job.statistics)
    problems = problems_for(job.task, params, job.statistics)
    probe, scouts = None, []
    if not all(problem.is_exact for problem in problems) and len(problems) <= _MOST_PROBED_OUTPUTS:
        size = max(VALIDATION_ROWS, 200 * len(job.statistics.subset.sizes) * params.probability)
        probe = ValidationRows.draw(job.task, job.dataset, job.statistics.subset, params.random_state or 0, size)
        scouts = _scouts(job, params)
    setting = dataclasses.replace(
        Setting.of(problems, geometry.transform, deadline), probe=probe, outputs=len(problems)
    )
    tasks = divide(problems + scouts, job.dataset, job.runner.workers())
    tallies = job.runner.tally(job.dataset, tasks, setting, job.monitor, _Live(job, problems, probe, len(tasks)))
    if len(tallies.precisions) > 1 and probe:
        # Only some tasks met a row that needs float64. The model must not depend on how members were batched.
        setting = dataclasses.replace(setting, precise=True)
        tallies = job.runner.tally(job.dataset, tasks, setting, job.monitor, _Live(job, problems, probe, len(tasks)))
    parts = [tallies.by_problem[number] for number in range(len(problems + scouts))]
    weights = probe.rows.weights if probe else None
    model = assemble(
        job, geometry, [part.rule(problem, weights) for problem, part in zip(problems, parts, strict=False)]
    )
    scouted = (scouts, parts[len(problems) :])
    return Fit(model, problems, parts[: len(problems)], scouted, probe, tallies, joint_certificate(problems, tallies))


def _scouts(job: Job, params: Params) -> list[Problem]:
    members = 1 << (SCOUT_LEVELS - 1)
    if job.task == "one_class" or params.n_subsamples < members or params.subsample_size < 32:
        return []
    smaller = params.model_copy(update={"n_subsamples": members, "subsample_size": params.subsample_size // 4})
    return problems_for(job.task, smaller, job.statistics)


class _Live:
    """Reports tasks as they end, and the curve so far once the job is slow enough for anyone to be watching."""

    def __init__(self, job: Job, problems: list[Problem], probe: ValidationRows | None, tasks: int) -> None:
        self._monitor, self._problems, self._probe, self._tasks = job.monitor, problems, probe, tasks
        self._stage: Progress = Progress(stage="refine" if problems[0].params.refine else "solve", fraction=0.0)
        self._waiting: list[Callable[[], PartialSums]] = []
        self._seen: list[PartialSums] = []
        self._done, self._drawn_at = 0, time.monotonic()
        self._monitor.progress(self._stage)

    def __call__(self, fetch: Callable[[], PartialSums]) -> None:
        self._done += 1
        if self._probe and self._monitor.on_progress and len(self._problems) == 1 and self._done < self._tasks:
            self._waiting.append(fetch)
            if time.monotonic() - self._drawn_at > _LIVE_SECONDS:
                self._seen, self._waiting = [merge(*self._seen, *(waiting() for waiting in self._waiting))], []
                self._stage["curve"] = out_of_bag.curve(self._probe, self._problems, [self._seen[0].by_problem[0]])
                self._drawn_at = time.monotonic()
        self._monitor.progress(self._stage | {"fraction": self._done / self._tasks})


def assemble(job: Job, geometry: FittedKernel, rules: Sequence[Rule]) -> Model:
    """Store each support vector once, in the layout and with the signs of `Model`."""
    dataset = job.dataset
    classes = dataset.classes if job.task == "classification" else None
    n_classes = 2 if classes is None else len(classes)
    support, places = distinct(np.concatenate([rule.rows for rule in rules]), dataset.n_rows)
    coefficients = np.concatenate([rule.coefficients for rule in rules])
    intercept = np.array([rule.intercept for rule in rules])
    labels, lines = np.zeros(len(support), np.int16), 0
    if classes is not None:
        # A rule's multipliers are positive for its second class. A vector's line in dual_coef counts the other classes.
        counts = [len(rule.rows) for rule in rules]
        first, second = (np.repeat(side, counts) for side in np.triu_indices(n_classes, 1))
        labels[places] = np.where(coefficients > 0, second, first)
        lines = np.where(coefficients > 0, first, second - 1)  # type: ignore[assignment]
    sign = 1 if n_classes == 2 else -1
    dual_coef = np.zeros((n_classes - 1, len(support)))
    dual_coef[lines, places] = sign * coefficients
    order = np.argsort(labels, kind="stable")
    return Model(
        task=job.task,
        kernel=geometry.kernel,
        support_vectors=dataset.take(support[order]).X,
        dual_coef=dual_coef.take(order, axis=1),
        intercept=sign * intercept,
        class_sizes=np.bincount(labels, minlength=1 if classes is None else n_classes),
        support=support[order].astype(np.int64),
        classes=classes,
        scaling=geometry.scaling,
        columns=dataset.columns,
    )
