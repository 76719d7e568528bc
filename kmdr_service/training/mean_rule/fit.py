"""Fitting the mean rule: its members go through the graph of `sample`, `solve` and `mean`."""

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np

from kmdr_service.runtime.clock import worked
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.exact import solve_exactly
from kmdr_service.training.fit import Fit, Run, assemble
from kmdr_service.training.footprint import VALIDATION_ROWS
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.mean_rule.out_of_bag import OutOfBagScores, Votes
from kmdr_service.training.mean_rule.partial_sums import PartialSum, PartialSums, mean_of, merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params
from kmdr_service.training.problems import Problem, Problems, problems_for
from kmdr_service.training.report import Progress
from kmdr_service.training.rules import Rules, SolvedProblems
from kmdr_service.training.tasks import TASK_VARIABLES, SolverSetup, Usage, divide

PILOT_LEVELS = 4  # 2^3 pilot fits are compared with the first 2^3 members
_CURVE_SECONDS = 0.5


def fit_mean_rule(run: Run, problems: Problems, kernel: FittedKernel, deadline: float) -> Fit:
    """The mean of each problem's members, with out-of-bag scores. At the deadline, of the members solved so far.

    A pair that is solved exactly has no row out of bag, so it is solved once more without the validation rows.
    """
    params, whole, sampled = problems.params, problems.take(problems.is_exact), list(problems.take(~problems.is_exact))
    size = max(VALIDATION_ROWS, 200 * len(problems.subset.sizes) * params.probability)
    validation = ValidationRows.draw(
        run.task, run.dataset, problems.subset, params.random_state or 0, size, whole.strata
    )
    parts, usages, sums, pilots, began = (
        list[SolvedProblems](),
        list[Usage](),
        list[PartialSum](),
        list[Problem](),
        worked(),
    )
    if len(whole):
        share = 0.5 if sampled else 1
        quiet = run.quiet() if sampled else run
        exact, usage = solve_exactly(quiet, whole, kernel, began + (deadline - began) * share)
        parts, usages = [exact], [usage]
    seconds = worked() - began
    if sampled:
        pilots = _pilot_problems(run, params, problems)
        setup = SolverSetup.of(problems, kernel, deadline)
        sums, usage = _sum_members(run, sampled, pilots, setup, validation.prepared(kernel.preparation))
        parts, usages = [mean_of(sampled, sums, validation.rows.weights), *parts], [usage, *usages]
    solved = SolvedProblems.join(parts)
    model, method = assemble(run, kernel, solved.rules), "mean rule" if sampled else "exact"
    fit = Fit(model, method, params, kernel, solved.certificate, Usage.join(usages))

    if len(whole):
        if not len(validation.numbers) or worked() + 2 * seconds > deadline:
            return fit
        unseen, _ = solve_exactly(run.quiet(), whole.whole_on(validation.rest), kernel, deadline)
        model = assemble(run, kernel, Rules.join([it.rules for it in (*parts[:-1], unseen)]))
    votes = Votes(*run.predictor(model).votes(validation.rows.X, validation.strata)) if len(problems) > 1 else None
    scores = OutOfBagScores(validation, sampled, sums[: len(sampled)], votes)
    pilot_scores = OutOfBagScores(validation, pilots, sums[len(sampled) :], votes) if pilots else None
    return dataclasses.replace(fit, out_of_bag=scores, pilots=pilot_scores)


def _pilot_problems(run: Run, params: Params, problems: Problems) -> list[Problem]:
    members = 1 << (PILOT_LEVELS - 1)
    if run.task == "one_class" or params.n_subsamples < members or params.subsample_size < 32:
        return []
    smaller = params.model_copy(update={"n_subsamples": members, "subsample_size": params.subsample_size // 4})
    return list(problems_for(run.task, smaller, run.statistics).take(~problems.is_exact))


def _sum_members(
    run: Run, problems: list[Problem], pilots: list[Problem], setup: SolverSetup, validation: ValidationRows
) -> tuple[list[PartialSum], Usage]:
    """Against a deadline the members go in waves, so that all problems have about as many when it comes."""
    members, deadline, workers = problems[0].members, setup.stopping.deadline, run.runner.workers()
    progress, waves, first = _LiveCurve(run.monitor, problems, validation), list[PartialSums](), 0
    count = (
        members
        if deadline == math.inf
        else 1
        if len(problems) > 1
        else workers * TASK_VARIABLES // problems[0].variables
    )
    while first < members and (not first or worked() < deadline):
        began, wave = worked(), range(first, min(first + max(count, 1), members))
        tasks = divide(problems + pilots, wave, run.dataset.n_rows, setup, workers)
        progress.expect(wave, len(tasks))
        waves.append(run.runner.sum_members(run.dataset, tasks, setup, validation, run.monitor, progress))
        first, count = wave.stop, int(len(wave) * min(4, (deadline - worked()) / (worked() - began + 1e-9)))
    total = merge(*waves)
    if len({precise for _, _, precise in total.usage.devices}) > 1 and worked() < deadline:
        # Only some tasks met a row that needs float64. The model must not depend on how members were batched.
        return _sum_members(run, problems, pilots, dataclasses.replace(setup, precise=True), validation)
    return [total.by_problem[number] for number in range(len(problems + pilots))], total.usage


class _LiveCurve:
    """Reports tasks as they end, and the curve so far once the fit is slow enough for anyone to be watching."""

    def __init__(self, monitor: Monitor, problems: list[Problem], rows: ValidationRows) -> None:
        self._monitor, self._problems, self._rows = monitor, problems, rows
        self._stage = Progress(stage="solve", fraction=0.0)
        self._unfetched: list[Callable[[], PartialSums]] = []
        self._seen: list[PartialSums] = []
        self._drawn_at = time.monotonic()
        monitor.progress(self._stage)

    def expect(self, members: range, tasks: int) -> None:
        self._unfetched = []  # a cluster has released them
        self._fractions = iter(
            (np.linspace(members.start, members.stop, tasks + 1)[1:] / self._problems[0].members).tolist()
        )

    def __call__(self, fetch: Callable[[], PartialSums]) -> None:
        fraction = next(self._fractions, 1.0)
        if self._monitor.on_progress and self._rows.n_strata <= 2 and fraction < 1:
            self._unfetched.append(fetch)
            if time.monotonic() - self._drawn_at > _CURVE_SECONDS:
                self._seen, self._unfetched = [merge(*self._seen, *(fetch() for fetch in self._unfetched))], []
                if 0 in (sums := self._seen[0].by_problem):
                    self._stage["curve"] = OutOfBagScores(self._rows, self._problems, [sums[0]]).curve()
                self._drawn_at = time.monotonic()
        self._monitor.progress(self._stage | {"fraction": fraction})
