"""Fitting the exact SVM: each problem goes to the solver once, with all its rows."""

import functools
from typing import NamedTuple

import numpy as np

from kmdr_service.backends.protocol import Backend
from kmdr_service.data.dataset import Dataset
from kmdr_service.solver.certificate import Certificate, GapPoint
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.solve import solve
from kmdr_service.solver.stopping import Stopping
from kmdr_service.training.fit import Fit, Run, assemble
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.problems import Problem, Rule, add_by_row, pose
from kmdr_service.training.progress import RefinementProgress
from kmdr_service.training.report import Progress
from kmdr_service.training.runner import Shardable
from kmdr_service.training.tasks import Share, SolverSetup, TaskRows, Usage, divide, draw_rows


class Solved(NamedTuple):
    rule: Rule
    certificate: Certificate
    history: list[GapPoint]


def fit_exact(run: Run, problems: list[Problem], kernel: FittedKernel, deadline: float) -> Fit:
    """The optimum of each problem, with its certificate. At the deadline, the best point so far."""
    dataset, params = run.dataset, problems[0].params
    stage = Progress(stage="refine" if params.refine else "solve", fraction=0.0)
    setup = SolverSetup.of(problems, kernel, deadline)
    tasks = [(shares, setup, len(problems)) for shares in divide(problems, dataset.n_rows, setup, run.runner.workers())]
    shardable = None
    if params.refine and len(tasks) == 1 and run.runner.workers() > 1:
        some_rows = dataset.take(np.arange(0, dataset.n_rows, dataset.n_rows // 255 + 1)).X
        variables = max(problem.variables for problem in problems)
        shardable = Shardable(kernel.preparation.apply(some_rows), kernel.transform, variables)

    def on_done(count: int) -> None:
        run.monitor.progress(stage | {"fraction": count / len(tasks)})

    on_done(0)
    results = run.runner.map(stage["stage"], _solve_task, dataset, tasks, run.monitor, on_done, shardable)
    rules, certificates, histories = zip(*(solved for task, _ in results for solved in task), strict=True)
    certificate, usage = functools.reduce(Certificate.join, certificates), Usage.join([usage for _, usage in results])
    return Fit(assemble(run, kernel, rules), "exact", params, kernel, certificate, usage, max(histories, key=len))


def _solve_task(
    backend: Backend, dataset: Dataset, task: tuple[list[Share], SolverSetup, int], monitor: Monitor
) -> tuple[list[Solved], Usage]:
    shares, setup, outputs = task
    monitor.check()
    drawn = draw_rows(dataset, shares)
    kernel = setup.load(backend, drawn.rows, drawn.usage)
    with drawn.usage.timing("refine" if shares[0].problem.params.refine else "solve"):
        solved = solve_problems(kernel, drawn, setup.stopping, monitor, outputs)
    drawn.usage.devices.add((backend.device, backend.description, kernel.rows.precise))
    return solved, drawn.usage


def solve_problems(
    kernel: KernelMatrix, drawn: TaskRows, stopping: Stopping, monitor: Monitor, outputs: int | None = None
) -> list[Solved]:
    """For each of `drawn.shares`. With the number of the final model's `outputs`, report progress and checkpoint."""
    problems = [share.problem for share in drawn.shares]
    small = [i for i, problem in enumerate(problems) if kernel.fits_a_block(problem.variables)]
    large = [[i] for i, problem in enumerate(problems) if not kernel.fits_a_block(problem.variables)]
    solved = {}
    for group in filter(None, [small, *large]):
        qp, _ = pose([(problems[i], drawn.places[i]) for i in group], drawn.rows)
        progress = RefinementProgress(monitor, stopping, problems[group[0]].output, None if group is small else outputs)
        solution = solve(kernel, qp, stopping, progress.checkpoint_for(qp), progress)
        for i, rows, beta, b, certificate in zip(
            group, qp.rows, solution.beta, solution.thresholds, solution.certificates, strict=True
        ):
            places, coefficients = add_by_row(rows[beta != 0], beta[beta != 0])
            unit, offset = problems[i].target_unit, problems[i].target_offset
            if problems[i].task == "one_class" and problems[i].tol < problems[i].params.tol:
                b = b + stopping.tol  # nu is less than one row, so the rows on the boundary belong inside it
            rule = Rule(drawn.numbers[places], coefficients * unit, float(b) * unit + offset)
            solved[i] = Solved(rule, certificate, progress.history)
    return [solved[i] for i in range(len(problems))]
