"""Cross-validation: a trial for each set of parameters and each fold, dealt out to tasks."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kmdr_service.arrays import Floats
from kmdr_service.data.splits import Split
from kmdr_service.runtime.clock import worked
from kmdr_service.training.fit import Run
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.model_selection.trials import Trial, TrialTask, run_trials
from kmdr_service.training.params import Params
from kmdr_service.training.problems import problems_for
from kmdr_service.training.report import Progress
from kmdr_service.training.tasks import SolverSetup

_MANY_PAIRS = 1000
_TASK_CHAINS = 50
_TASK_VARIABLES = 1 << 21  # of the chains' QPs, which are solved side by side
_TASK_VALUES = 1 << 26  # of their rows, once for each kernel


@dataclass(frozen=True, eq=False)
class TrialResult:
    trial: Trial
    result: Floats  # the score, or (rows, outputs)
    converged: bool


def cross_validate(
    run: Run,
    candidates: Sequence[Params],
    splits: Sequence[Split],
    scoring: str | None,
    deadline: float,
    stage: Literal["search", "calibrate"],
    steps_a_variable: float = math.inf,
) -> list[TrialResult]:
    """Fit each candidate to each split's training rows, and score it on the others; without `scoring`, give outputs.

    To calibrate, those are only the outputs of `PairOutputs.own`.
    """
    run.monitor.progress(Progress(stage=stage, fraction=0.0))
    workers = run.runner.workers()
    # Every trial gets the same time: under one deadline the first would take it all, and win.
    seconds_each = (deadline - worked()) / math.ceil(len(candidates) * len(splits) / workers)
    chains = _chains(run, candidates, splits, deadline < math.inf, steps_a_variable)
    variables = int(chains[0][0].problems.variables.sum())
    values = run.dataset.n_rows * chains[0][0].setup.transform.row_values
    size = min(_TASK_CHAINS, math.ceil(len(chains) / workers), _TASK_VARIABLES // variables, _TASK_VALUES // values)
    size = max(size, 1)
    # With many pairs even the least that a trial can do is slow, so trials that are out of time are left out.
    last_start = deadline if len(chains[0][0].problems) >= _MANY_PAIRS else math.inf
    tasks = [
        TrialTask(chains[i : i + size], scoring, seconds_each, stage == "calibrate", last_start, not i)
        for i in range(0, len(chains), size)
    ]

    def on_done(count: int) -> None:
        run.monitor.progress(Progress(stage=stage, fraction=count / len(tasks)))

    monitor = dataclasses.replace(run.monitor, checkpoints=None)
    results = itertools.chain(*run.runner.map("validate", run_trials, run.dataset, tasks, monitor, on_done))
    return [
        TrialResult(trial, *result) for trial, result in zip(itertools.chain(*chains), results, strict=True) if result
    ]


def _chains(
    run: Run, candidates: Sequence[Params], splits: Sequence[Split], needs_stand_ins: bool, steps_a_variable: float
) -> list[list[Trial]]:
    """The trials that differ in C alone, in rising order. Chains that share a kernel follow one another."""
    by_kernel: dict[object, dict[object, list[Trial]]] = {}
    kernels: dict[object, int] = {}
    rising = sorted(enumerate(candidates), key=lambda numbered: numbered[1].C)
    for fold, split in enumerate(splits):
        statistics = run.on(split.train).statistics
        for number, params in rising:
            kernel, problems = FittedKernel.fit(params, statistics), problems_for(run.task, params, statistics)
            plain = params.model_copy(update={"refine": False})
            stand_ins = problems_for(run.task, plain, statistics) if params.refine and needs_stand_ins else None
            chains = by_kernel.setdefault(kernel.identity, {})
            setup = SolverSetup.of(problems, kernel, math.inf, steps_a_variable)
            trial = Trial(
                number, fold, kernels.setdefault(kernel.identity, len(kernels)), setup, problems, stand_ins, split.rows
            )
            chains.setdefault((fold, params.model_dump_json(exclude={"C"})), []).append(trial)
    return [chain for chains in by_kernel.values() for chain in chains.values()]
