"""What a way to train is given, what it returns, and how its rules become a model."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from kmdr_service.data.dataset import Dataset
from kmdr_service.data.splits import Splitter
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.model.model import Model, Task
from kmdr_service.model.one_vs_one import later_class_sign
from kmdr_service.model.predictor import Predictor
from kmdr_service.solver.certificate import Certificate, GapPoint
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.mean_rule.out_of_bag import OutOfBagScores
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params
from kmdr_service.training.precomputed import vectors_of
from kmdr_service.training.refit.held_out import Refitted
from kmdr_service.training.rules import Rules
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

    def splitter(self, params: Params) -> Splitter:
        return Splitter(self.dataset, self.statistics.subset, params.random_state or 0)

    def on(self, subset: RowSubset) -> "Run":
        """For a fit on only these rows, which is not the run's result and so keeps no checkpoint."""
        monitor = dataclasses.replace(self.monitor, checkpoints=None)
        return Run(self.task, SubsetStatistics(self.dataset, subset), self.runner, monitor)

    def quiet(self) -> "Run":
        """For work that is no stage of the run. It can still be cancelled."""
        return dataclasses.replace(self, monitor=Monitor(is_cancelled=self.monitor.is_cancelled))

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
    refitted: Refitted | None = None


def assemble(run: Run, kernel: FittedKernel, rules: Rules) -> Model:
    """The model with one rule for each output. It stores each support vector once."""
    dataset = run.dataset
    classes = dataset.classes if run.task == "classification" else None
    support, dual_coef, class_sizes = rules.rows, rules.coefficients[None], rules.counts
    if classes is not None:
        support, dual_coef, class_sizes = rules.by_class(dataset.n_rows)
    return Model(
        task=run.task,
        kernel=kernel.transform.kernel,
        support_vectors=vectors_of(dataset, support),
        dual_coef=dual_coef,
        intercept=later_class_sign(len(rules)) * rules.intercepts_in_order,
        class_sizes=class_sizes,
        support=support.astype(np.int64),
        classes=classes,
        preparation=kernel.preparation,
        scaling=kernel.scaling,
        columns=dataset.columns,
    )
