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
from kmdr_service.model.one_vs_one import decide
from kmdr_service.model.predictor import TILE_BYTES
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.training.fitting import Job
from kmdr_service.training.geometry import FittedKernel
from kmdr_service.training.mean_rule.members import Piece, Sample, Setting, divide, solve_loaded
from kmdr_service.training.mean_rule.partial_sums import Rule, merge
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Search
from kmdr_service.training.problems import Problem, problems_for
from kmdr_service.training.report import Progress, SearchRow, SearchTable

_TASK_TRIALS = 25
_KEPT_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Trial:
    candidate: int
    fold: int
    problems: list[Problem]
    stand_ins: list[Problem]  # the mean rule's, for a refinement that may run out of time
    rows: Array  # the fold's rows, which the problems leave out


@dataclass(frozen=True, eq=False)
class Trials:
    """A task's worth."""

    trials: list[Trial]
    setting: Setting
    scoring: str | None  # None asks for the outputs themselves
    seconds_each: float


@dataclass(frozen=True, eq=False)
class Verdict:
    trial: Trial
    result: Floats  # the score, or (rows, outputs)
    converged: bool


def search(job: Job, params: Params, plan: Search, deadline: float) -> tuple[Params, SearchTable, int]:
    """The best parameters, the table of scores, and the number of fits that stopped short."""
    scoring = plan.scoring or ("rmse" if job.task == "regression" else "balanced_accuracy")
    candidates = plan.candidates(params)
    verdicts = cross_validate(job, candidates, plan.folds, scoring, deadline, "search")
    scores = np.empty((len(candidates), plan.folds))
    for verdict in verdicts:
        scores[verdict.trial.candidate, verdict.trial.fold] = verdict.result
    rows = [
        SearchRow(
            params=candidate.model_dump(include=set(map(str, plan.grid))),
            score=float(line.mean()),
            std=float(line.std()),
            fold_scores=line.tolist(),
        )
        for candidate, line in zip(candidates, scores, strict=True)
    ]
    best = int(np.argmin(scores.mean(axis=1) * (1 if scoring in metrics.LOWER_IS_BETTER else -1)))
    table = SearchTable(scoring=scoring, folds=plan.folds, results=rows, best=rows[best])
    return candidates[best], table, sum(not verdict.converged for verdict in verdicts)


def cross_validate(
    job: Job,
    candidates: Sequence[Params],
    folds: int,
    scoring: str | None,
    deadline: float,
    stage: Literal["search", "calibrate"],
) -> list[Verdict]:
    job.monitor.progress(Progress(stage=stage, fraction=0.0))
    subset = job.statistics.subset
    groups: dict[object, tuple[FittedKernel, list[Trial]]] = {}
    for fold, ranks in enumerate(subset.folds(candidates[0].random_state or 0, folds)):
        statistics, rows = SubsetStatistics(job.dataset, subset.without(ranks)), subset.rows(job.dataset, ranks)
        for number, params in enumerate(candidates):
            geometry = FittedKernel.fit(params, statistics)
            plain = params.model_copy(update={"refine": False})
            stand_ins = problems_for(job.task, plain, statistics) if params.refine and deadline < math.inf else []
            trial = Trial(number, fold, problems_for(job.task, params, statistics), stand_ins, rows)
            groups.setdefault(geometry.identity, (geometry, []))[1].append(trial)
    tasks, each_worker = [], math.ceil(len(candidates) * folds / job.runner.workers())
    # Every trial gets the same time: under one deadline the first would take it all, and win.
    seconds_each = (deadline - time.time()) / each_worker
    for geometry, trials in groups.values():
        setting = Setting.of([problem for trial in trials for problem in trial.problems], geometry.transform, math.inf)
        size = min(_TASK_TRIALS, each_worker)
        tasks += [
            Trials(trials[first : first + size], setting, scoring, seconds_each)
            for first in range(0, len(trials), size)
        ]

    def on_done(count: int) -> None:
        job.monitor.progress(Progress(stage=stage, fraction=count / len(tasks)))

    monitor = dataclasses.replace(job.monitor, checkpoints=None)
    results = job.runner.map("validate", run_trials, job.dataset, tasks, monitor, on_done)
    trials = [trial for task in tasks for trial in task.trials]
    return [Verdict(trial, *result) for trial, result in zip(trials, itertools.chain(*results), strict=True)]


def run_trials(backend: Backend, dataset: Dataset, task: Trials, monitor: Monitor) -> list[tuple[Floats, bool]]:
    rows = dataset.load()
    work = task.setting.load(backend, rows)

    drawn: dict[object, Array] = {}

    def draw(piece: Piece) -> Array:
        """Values of C in one fold draw the same rows."""
        problem = piece.problem
        key = (problem.subset, problem.output, problem.counts, piece.members)
        if key not in drawn:
            if len(drawn) >= _KEPT_DRAWS:
                drawn.clear()
            drawn[key] = problem.draw(dataset, piece.members)
        return drawn[key]

    def solve(problems: list[Problem]) -> list[tuple[Rule, bool]]:
        """Each problem's rule, and whether it converged."""
        goal = dataclasses.replace(task.setting.goal, deadline=time.time() + task.seconds_each)
        setting, numbers = dataclasses.replace(task.setting, goal=goal), np.arange(len(rows))
        samples = (
            Sample(pieces, list(map(draw, pieces)), numbers, rows) for pieces in divide(problems, dataset, workers=1)
        )
        tallies = merge(*(solve_loaded(work, sample, setting, monitor) for sample in samples)).by_problem
        parts = [(problem, tallies[number]) for number, problem in enumerate(problems)]
        return [(tally.rule(p), tally.certificate.stop.converged and tally.members == p.members) for p, tally in parts]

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
        outputs = _outputs(work, [rule for rule, _ in solved], trial.rows)
        results.append((_score(task.scoring, dataset, rows, trial, outputs) if task.scoring else outputs, converged))
    return results


def _outputs(work: KernelMatrix, rules: list[Rule], rows: Array) -> Floats:
    """(rows, outputs), signed as a model's are."""
    groups = Groups(
        np.cumsum([0] + [len(rule.rows) for rule in rules]),
        np.concatenate([rule.rows for rule in rules]),
        np.concatenate([rule.coefficients for rule in rules])[None],
    )
    expansion, step = work.backend.expansion(work.rows, groups), max(1, TILE_BYTES // (16 * len(rules)))
    sums = [
        expansion.evaluate(work.rows.take(rows[first : first + step]))[:, 0].T for first in range(0, len(rows), step)
    ]
    outputs: Floats = np.concatenate(sums) + [rule.intercept for rule in rules]
    return outputs if len(rules) == 1 else -outputs


def _score(scoring: str, dataset: Dataset, rows: Chunk, trial: Trial, outputs: Floats) -> Floats:
    task = trial.problems[0].task
    classes = dataset.classes if task == "classification" else None
    chosen, scores = decide(task, 0 if classes is None else len(classes), outputs)
    labels, weights = (
        chosen if classes is None else classes[chosen],
        None if rows.weights is None else rows.weights[trial.rows],
    )
    return np.array(metrics.score(scoring, classes, np.asarray(rows.y)[trial.rows], labels, scores, weights))
