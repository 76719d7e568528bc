"""Fitting the mean rule: its members go through the graph of `sample`, `solve` and `mean`."""

import dataclasses
import functools
import time
from collections.abc import Callable

from kmdr_service.solver.certificate import Certificate, StopReason
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.fit import Fit, Run, assemble
from kmdr_service.training.footprint import VALIDATION_ROWS
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.mean_rule.out_of_bag import OutOfBagScores
from kmdr_service.training.mean_rule.partial_sums import PartialSums, merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params
from kmdr_service.training.problems import Problem, problems_for
from kmdr_service.training.report import Progress
from kmdr_service.training.tasks import SolverSetup, divide

PILOT_LEVELS = 4  # 2^3 pilot fits are compared with the first 2^3 members
_MOST_SCORED_OUTPUTS = 1225  # 50 classes; out-of-bag sums are kept for every output and validation row
_CURVE_SECONDS = 0.5


def fit_mean_rule(run: Run, problems: list[Problem], kernel: FittedKernel, deadline: float) -> Fit:
    """The mean of each problem's members, with out-of-bag scores. At the deadline, of the members solved so far."""
    params, validation, pilots = problems[0].params, None, []
    # A pair that is solved exactly has seen all its rows, and a score without them would be that of the other classes.
    if len(problems) <= _MOST_SCORED_OUTPUTS and not any(problem.is_exact for problem in problems):
        size = max(VALIDATION_ROWS, 200 * len(run.statistics.subset.sizes) * params.probability)
        validation = run.validation_rows(params, size).prepared(kernel.preparation)
        pilots = _pilot_problems(run, params)
    setup = SolverSetup.of(problems, kernel, deadline)
    tasks = divide(problems + pilots, run.dataset.n_rows, setup, run.runner.workers())

    def summed(setup: SolverSetup) -> PartialSums:
        progress = _LiveCurve(run.monitor, problems, validation, len(tasks))
        return run.runner.sum_members(run.dataset, tasks, setup, validation, run.monitor, progress)

    total = summed(setup)
    if validation and len({precise for _, _, precise in total.usage.devices}) > 1:
        # Only some tasks met a row that needs float64. The model must not depend on how members were batched.
        total = summed(dataclasses.replace(setup, precise=True))

    sums = [total.by_problem[number] for number in range(len(problems + pilots))]
    own = list(zip(problems, sums, strict=False))
    certificate = functools.reduce(Certificate.join, (part.certificate for _, part in own))
    if any(part.members < problem.members for problem, part in own):
        certificate = dataclasses.replace(certificate, stop=StopReason.TIME)
    weights = validation.rows.weights if validation else None
    model = assemble(run, kernel, [part.rule(problem, weights) for problem, part in own])
    scores = OutOfBagScores(validation, problems, sums[: len(problems)]) if validation else None
    pilot_scores = OutOfBagScores(validation, pilots, sums[len(problems) :]) if validation and pilots else None
    return Fit(model, "mean rule", params, kernel, certificate, total.usage, [], scores, pilot_scores)


def _pilot_problems(run: Run, params: Params) -> list[Problem]:
    members = 1 << (PILOT_LEVELS - 1)
    if run.task == "one_class" or params.n_subsamples < members or params.subsample_size < 32:
        return []
    smaller = params.model_copy(update={"n_subsamples": members, "subsample_size": params.subsample_size // 4})
    return problems_for(run.task, smaller, run.statistics)


class _LiveCurve:
    """Reports tasks as they end, and the curve so far once the fit is slow enough for anyone to be watching."""

    def __init__(self, monitor: Monitor, problems: list[Problem], rows: ValidationRows | None, tasks: int) -> None:
        self._monitor, self._problems, self._rows, self._tasks = monitor, problems, rows, tasks
        self._stage = Progress(stage="solve", fraction=0.0)
        self._unfetched: list[Callable[[], PartialSums]] = []
        self._seen: list[PartialSums] = []
        self._done, self._drawn_at = 0, time.monotonic()
        monitor.progress(self._stage)

    def __call__(self, fetch: Callable[[], PartialSums]) -> None:
        self._done += 1
        if self._rows and self._monitor.on_progress and len(self._problems) == 1 and self._done < self._tasks:
            self._unfetched.append(fetch)
            if time.monotonic() - self._drawn_at > _CURVE_SECONDS:
                self._seen, self._unfetched = [merge(*self._seen, *(fetch() for fetch in self._unfetched))], []
                self._stage["curve"] = OutOfBagScores(self._rows, self._problems, [self._seen[0].by_problem[0]]).curve()
                self._drawn_at = time.monotonic()
        self._monitor.progress(self._stage | {"fraction": self._done / self._tasks})
