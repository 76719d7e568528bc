"""Cross-validation. Folds, pairs and values of C that share a kernel and a scaling are solved as one stream of batches."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.svm import metrics
from kmdr_service.svm.chunks import Chunk
from kmdr_service.svm.dataset import Dataset
from kmdr_service.svm.fitting import Job
from kmdr_service.svm.geometry import Geometry, Workspace
from kmdr_service.svm.members import Sample, Setting, divide, solve_loaded
from kmdr_service.svm.monitor import Monitor
from kmdr_service.svm.params import Params, Search
from kmdr_service.svm.population import Census
from kmdr_service.svm.predictor import TILE_BYTES, decide
from kmdr_service.svm.problems import Problem, problems_for
from kmdr_service.svm.report import Progress, SearchRow, SearchTable
from kmdr_service.svm.tally import Rule, Tallies, merge


@dataclass(frozen=True, eq=False)
class Trial:
    candidate: int
    fold: int
    problems: list[Problem]
    rows: Array  # the fold's rows, which the problems leave out


@dataclass(frozen=True, eq=False)
class Trials:
    """A task's worth."""

    trials: list[Trial]
    setting: Setting
    scoring: str | None  # None asks for the outputs themselves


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
            params=candidate.model_dump(include=set(plan.grid)),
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
    population = job.census.population
    groups: dict[object, tuple[Geometry, list[Trial]]] = {}
    for fold, ranks in enumerate(population.folds(candidates[0].random_state or 0, folds)):
        census, rows = Census(job.dataset, population.without(ranks)), population.rows(job.dataset, ranks)
        for number, params in enumerate(candidates):
            geometry = Geometry.fit(params, census)
            trial = Trial(number, fold, problems_for(job.task, params, census), rows)
            groups.setdefault(geometry.identity, (geometry, []))[1].append(trial)
    tasks = []
    for geometry, trials in groups.values():
        setting = Setting.of([problem for trial in trials for problem in trial.problems], geometry.space, deadline)
        size = min(25, -(-len(candidates) * folds // job.runner.workers()))
        tasks += [Trials(trials[first : first + size], setting, scoring) for first in range(0, len(trials), size)]

    def on_done(count: int) -> None:
        job.monitor.progress(Progress(stage=stage, fraction=count / len(tasks)))

    monitor = dataclasses.replace(job.monitor, checkpoints=None)
    results = job.runner.map("validate", run_trials, job.dataset, tasks, monitor, on_done)
    trials = [trial for task in tasks for trial in task.trials]
    return [Verdict(trial, *result) for trial, result in zip(trials, itertools.chain(*results), strict=True)]


def run_trials(backend: Backend, dataset: Dataset, task: Trials, monitor: Monitor) -> list[tuple[Floats, bool]]:
    rows = dataset.load()
    work = Workspace(backend, rows.X, task.setting.space, task.setting.fast_limit)
    problems = [problem for trial in task.trials for problem in trial.problems]
    tallies = merge(*_solve(work, dataset, rows, problems, task.setting, monitor)).by_problem
    results, numbers = [], itertools.count()
    for trial in task.trials:
        monitor.check()
        parts = [(problem, tallies[next(numbers)]) for problem in trial.problems]
        outputs = _outputs(work, [tally.rule(problem) for problem, tally in parts], trial.rows)
        converged = all(tally.certificate.stop.converged and tally.members == p.members for p, tally in parts)
        results.append((_score(task.scoring, dataset, rows, trial, outputs) if task.scoring else outputs, converged))
    return results


def _solve(
    work: Workspace, dataset: Dataset, rows: Chunk, problems: list[Problem], setting: Setting, monitor: Monitor
) -> Iterator[Tallies]:
    numbers = np.arange(len(rows))
    for pieces in divide(problems, dataset, workers=1):
        places = [piece.problem.draw(dataset, piece.members) for piece in pieces]
        yield solve_loaded(work, Sample(pieces, places, numbers, rows), setting, monitor)


def _outputs(work: Workspace, rules: list[Rule], rows: Array) -> Floats:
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
