"""What a way to train is given, what it returns, and how its rules become a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kmdr_service.data.dataset import Dataset
from kmdr_service.data.sampling import distinct
from kmdr_service.data.subset import SubsetStatistics
from kmdr_service.model.model import Model, Task
from kmdr_service.model.one_vs_one import class_layout, later_class_sign
from kmdr_service.model.predictor import Predictor
from kmdr_service.solver.certificate import Certificate, GapPoint
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.mean_rule.out_of_bag import OutOfBagScores
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params
from kmdr_service.training.problems import Rule
from kmdr_service.training.runner import Runner
from kmdr_service.training.tasks import Usage


@dataclass(frozen=True, eq=False)
class Run:
    """What stays the same through the stages of training."""

    task: Task
    statistics: SubsetStatistics  # of the training rows
    runner: Runner
    monitor: Monitor

    @property
    def dataset(self) -> Dataset:
        return self.statistics.dataset

    def predictor(self, model: Model) -> Predictor:
        return Predictor(model, self.runner.own_device)

    def validation_rows(self, params: Params, size: int) -> ValidationRows:
        return ValidationRows.draw(self.task, self.dataset, self.statistics.subset, params.random_state or 0, size)


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    method: str  # as the report names it
    params: Params
    kernel: FittedKernel
    certificate: Certificate
    usage: Usage
    history: list[GapPoint] = field(default_factory=list)
    out_of_bag: OutOfBagScores | None = None
    pilots: OutOfBagScores | None = None  # of a few members on a quarter of the rows, to see whether m matters


def assemble(run: Run, kernel: FittedKernel, rules: Sequence[Rule]) -> Model:
    """The model with one rule for each output. It stores each support vector once."""
    dataset, sign = run.dataset, later_class_sign(len(rules))
    classes = dataset.classes if run.task == "classification" else None
    support, places = distinct(np.concatenate([rule.rows for rule in rules]), dataset.n_rows)
    beta = np.concatenate([rule.coefficients for rule in rules])
    labels = np.zeros(len(support), np.int16)
    dual_coef = np.zeros((1 if classes is None else len(classes) - 1, len(support)))
    if classes is None:
        dual_coef[0, places] = beta
    else:
        labels[places], rivals = class_layout(len(classes), [len(rule.rows) for rule in rules], beta)
        dual_coef[rivals, places] = sign * beta
    order = np.argsort(labels, kind="stable")
    return Model(
        task=run.task,
        kernel=kernel.transform.kernel,
        support_vectors=dataset.take(support[order]).X,
        dual_coef=dual_coef.take(order, axis=1),
        intercept=sign * np.array([rule.intercept for rule in rules]),
        class_sizes=np.bincount(labels, minlength=1 if classes is None else len(classes)),
        support=support[order].astype(np.int64),
        classes=classes,
        preparation=kernel.preparation,
        scaling=kernel.scaling,
        columns=dataset.columns,
    )
