"""Fitting the exact SVM: each problem goes to the solver once, with all its rows."""

import dataclasses
import math

import numpy as np

from kmdr_service.backends.protocol import Backend
from kmdr_service.data.dataset import Dataset
from kmdr_service.training.fit import Fit, Run, assemble
from kmdr_service.training.footprint import TASK_ROW_BYTES
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.posing import Strata
from kmdr_service.training.problems import Problems
from kmdr_service.training.progress import SolvingProgress
from kmdr_service.training.report import Progress
from kmdr_service.training.rules import SolvedProblems
from kmdr_service.training.runner import Shardable
from kmdr_service.training.tasks import SolverSetup, Usage, rows_at
from kmdr_service.training.whole import solve_whole


def fit_exact(run: Run, problems: Problems, kernel: FittedKernel, deadline: float) -> Fit:
    """The optimum of each problem, with its certificate. At the deadline, the best point so far."""
    solved, usage = solve_exactly(run, problems, kernel, deadline)
    steps = solved.rules.steps[np.argsort(solved.rules.outputs)]
    model = dataclasses.replace(assemble(run, kernel, solved.rules), steps=steps)
    return Fit(model, "exact", problems.params, kernel, solved.certificate, usage, solved.history)


def solve_exactly(run: Run, problems: Problems, kernel: FittedKernel, deadline: float) -> tuple[SolvedProblems, Usage]:
    dataset, params, workers = run.dataset, problems.params, run.runner.workers()
    stage = Progress(stage="refine" if params.refine else "solve", fraction=0.0)
    setup, parts = SolverSetup.of(problems, kernel, deadline), _deal(problems, kernel.transform.row_values, workers)
    before = np.cumsum([0, *map(len, parts)]).tolist()
    # A task leaves time for those that its worker has still to run.
    turns = [math.ceil((len(parts) - number) / workers) for number in range(len(parts))]
    tasks = [_Task(part, setup, turns[number], before[number], len(problems)) for number, part in enumerate(parts)]
    shardable = None
    if params.refine and len(tasks) == 1 and workers > 1 and params.kernel != "precomputed":
        some_rows = dataset.take(np.arange(0, dataset.n_rows, dataset.n_rows // 255 + 1)).X
        shardable = Shardable(kernel.preparation.apply(some_rows), kernel.transform, int(problems.variables.max()))

    def on_done(count: int) -> None:
        run.monitor.progress(stage | {"fraction": before[count] / len(problems)})

    on_done(0)
    results = run.runner.map(stage["stage"], _solve_task, dataset, tasks, run.monitor, on_done, shardable)
    return SolvedProblems.join([solved for solved, _ in results]), Usage.join([usage for _, usage in results])


def _deal(problems: Problems, features: int, workers: int) -> list[Problems]:
    """A task for each worker. If the rows are too many for that, each has the pairs between two runs of classes."""
    if len(problems) == 1:
        return [problems]
    if each := problems.params.subsamples_per_task:
        return [problems.take(slice(first, first + each)) for first in range(0, len(problems), each)]
    sizes, room = problems.subset.sizes, TASK_ROW_BYTES // (8 * features)
    runs, filled = np.zeros(len(sizes), np.int64), 0
    for label, size in enumerate(sizes.tolist() if sizes.sum() > room else []):
        if filled and filled + size > room / 2:
            runs[label:], filled = runs[label] + 1, 0
        filled += size
    tiles = runs[problems.strata] @ (len(sizes), 1)
    order = np.argsort(tiles, kind="stable")
    work = problems.variables[order]
    worker = (np.cumsum(work) - work / 2) * workers // work.sum()
    cuts = np.flatnonzero(np.diff(tiles[order]) + np.diff(worker)) + 1
    return [problems.take(part) for part in np.split(order, cuts)]


@dataclasses.dataclass(frozen=True, eq=False)
class _Task:
    problems: Problems
    setup: SolverSetup
    turns: int  # this task, and those after it on its worker
    before: int  # the problems in earlier tasks
    total: int


def _solve_task(backend: Backend, dataset: Dataset, task: _Task, monitor: Monitor) -> tuple[SolvedProblems, Usage]:
    monitor.check()
    usage, problems, stopping = Usage(), task.problems, task.setup.stopping.with_share_of_time(1 / task.turns)
    with usage.timing("sample"):
        strata = Strata.of(problems, dataset)
        is_whole = len(strata.places) == dataset.n_rows
        numbers, places, rows = (None, strata.places, dataset.load()) if is_whole else rows_at(dataset, strata.places)
    kernel, stage = task.setup.load(backend, rows, usage), "refine" if problems.params.refine else "solve"
    progress = SolvingProgress(monitor, stage, task.before, task.total)
    with usage.timing(stage):
        solved = solve_whole(kernel, problems, Strata(places, strata.starts), rows, stopping, progress)
    usage.devices.add((backend.device, backend.description, kernel.rows.precise))
    if numbers is not None:
        solved = solved._replace(rules=dataclasses.replace(solved.rules, rows=numbers[solved.rules.rows]))
    return solved, usage
