"""Cross-validation. Folds, pairs and values of C that share a kernel and a scaling are solved in the same batches."""

import dataclasses
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import SubsetStatistics
from kmdr_service.model import metrics
from kmdr_service.model.one_vs_one import decide, model_outputs
from kmdr_service.model.predictor import TILE_BYTES
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.training.exact import solve_problems
from kmdr_service.training.fit import Run
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.mean_rule.members import sum_members
from kmdr_service.training.mean_rule.partial_sums import merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params
from kmdr_service.training.problems import Problem, Rule, problems_for
from kmdr_service.training.report import Progress
from kmdr_service.training.tasks import Share, SolverSetup, TaskRows, Usage, divide

_TASK_TRIALS = 25
_KEPT_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of parameters on one fold."""

    candidate: int
    fold: int
    problems: list[Problem]
    stand_ins: list[Problem]  # the mean rule's, for a refinement that may run out of time
    rows: Array  # the fold's rows, which the problems leave out


@dataclass(frozen=True, eq=False)
class TrialTask:
    trials: list[Trial]
    setup: SolverSetup
    scoring: str | None  # None asks for the outputs themselves
    seconds_each: float


@dataclass(frozen=True, eq=False)
class TrialResult:
    trial: Trial
    result: Floats  # the score, or (rows, outputs)
    converged: bool


def cross_validate(
    run: Run,
    candidates: Sequence[Params],
    folds: int,
    scoring: str | None,
    deadline: float,
    stage: Literal["search", "calibrate"],
) -> list[TrialResult]:
    """Fit each candidate to each fold's other rows, and score it on the fold, or without `scoring` give its outputs."""
    run.monitor.progress(Progress(stage=stage, fraction=0.0))
    subset = run.statistics.subset
    groups: dict[object, tuple[FittedKernel, list[Trial]]] = {}
    for fold, ranks in enumerate(subset.folds(candidates[0].random_state or 0, folds)):
        statistics, rows = SubsetStatistics(run.dataset, subset.without(ranks)), subset.rows(run.dataset, ranks)
        for number, params in enumerate(candidates):
            kernel = FittedKernel.fit(params, statistics)
            plain = params.model_copy(update={"refine": False})
            stand_ins = problems_for(run.task, plain, statistics) if params.refine and deadline < math.inf else []
            trial = Trial(number, fold, problems_for(run.task, params, statistics), stand_ins, rows)
            groups.setdefault(kernel.identity, (kernel, []))[1].append(trial)
    tasks, each_worker = [], math.ceil(len(candidates) * folds / run.runner.workers())
    # Every trial gets the same time: under one deadline the first would take it all, and win.
    seconds_each = (deadline - time.time()) / each_worker
    size = min(_TASK_TRIALS, each_worker)
    for kernel, trials in groups.values():
        setup = SolverSetup.of([problem for trial in trials for problem in trial.problems], kernel, math.inf)
        tasks += [TrialTask(trials[i : i + size], setup, scoring, seconds_each) for i in range(0, len(trials), size)]

    def on_done(count: int) -> None:
        run.monitor.progress(Progress(stage=stage, fraction=count / len(tasks)))

    monitor = dataclasses.replace(run.monitor, checkpoints=None)
    results = run.runner.map("validate", run_trials, run.dataset, tasks, monitor, on_done)
    trials = [trial for task in tasks for trial in task.trials]
    return [TrialResult(trial, *result) for trial, result in zip(trials, itertools.chain(*results), strict=True)]


def run_trials(backend: Backend, dataset: Dataset, task: TrialTask, monitor: Monitor) -> list[tuple[Floats, bool]]:
    rows = dataset.load()
    kernel = task.setup.load(backend, rows, Usage())
    drawn: dict[object, Array] = {}

    def draw(share: Share) -> Array:
        """Values of C in one fold draw the same rows."""
        problem = share.problem
        key = (problem.subset, problem.output, problem.counts, share.members)
        if key not in drawn:
            if len(drawn) >= _KEPT_DRAWS:
                drawn.clear()
            drawn[key] = problem.draw(dataset, share.members)
        return drawn[key]

    def solve(problems: list[Problem]) -> list[tuple[Rule, bool]]:
        """Each problem's rule, and whether it converged."""
        stopping = dataclasses.replace(task.setup.stopping, deadline=time.time() + task.seconds_each)
        batches = (
            TaskRows(shares, list(map(draw, shares)), np.arange(len(rows)), rows)
            for shares in divide(problems, dataset.n_rows, task.setup, workers=1)
        )
        if all(problem.is_exact for problem in problems):
            solved = [it for batch in batches for it in solve_problems(kernel, batch, stopping, monitor)]
            return [(it.rule, it.certificate.stop.converged) for it in solved]
        sums = merge(*(sum_members(kernel, batch, stopping, None, monitor) for batch in batches)).by_problem
        parts = [(problem, sums[number]) for number, problem in enumerate(problems)]
        return [(part.rule(p), part.certificate.stop.converged and part.members == p.members) for p, part in parts]

    together = iter(
        solve([p for trial in task.trials for p in trial.problems]) if task.seconds_each == math.inf else []
    )
    results = []
    for trial in task.trials:
        monitor.check()
        solved = list(itertools.islice(together, len(trial.problems))) or solve(trial.problems)
        converged = all(done for _, done in solved)
        if trial.stand_ins and not converged:
            solved = solve(trial.stand_ins)
        outputs = _outputs(kernel, [rule for rule, _ in solved], trial.rows)
        results.append((_score(task.scoring, dataset, rows, trial, outputs) if task.scoring else outputs, converged))
    return results


def _outputs(kernel: KernelMatrix, rules: list[Rule], rows: Array) -> Floats:
    """(rows, outputs), signed as a model's are."""
    groups = Groups(
        np.cumsum([0] + [len(rule.rows) for rule in rules]),
        np.concatenate([rule.rows for rule in rules]),
        np.concatenate([rule.coefficients for rule in rules])[None],
    )
    expansion, step = kernel.backend.expansion(kernel.rows, groups), max(1, TILE_BYTES // (16 * len(rules)))
    sums = [
        expansion.evaluate(kernel.rows.take(rows[first : first + step]))[:, 0].T for first in range(0, len(rows), step)
    ]
    return model_outputs(np.concatenate(sums) + [rule.intercept for rule in rules])


def _score(scoring: str, dataset: Dataset, rows: Chunk, trial: Trial, outputs: Floats) -> Floats:
    task = trial.problems[0].task
    classes = dataset.classes if task == "classification" else None
    chosen, scores = decide(task, 0 if classes is None else len(classes), outputs)
    labels = chosen if classes is None else classes[chosen]
    weights = None if rows.weights is None else rows.weights[trial.rows]
    return np.array(metrics.score(scoring, classes, np.asarray(rows.y)[trial.rows], labels, scores, weights))
