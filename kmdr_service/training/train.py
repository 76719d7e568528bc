"""A whole training run: set rows aside, search, fit, calibrate, score and report."""

import contextlib
import dataclasses
import math
import secrets
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data import sampling
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.errors import InvalidInput
from kmdr_service.model import metrics
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import TILE_BYTES
from kmdr_service.training.calibration import fit_sigmoids
from kmdr_service.training.diagnostics.advice import advise
from kmdr_service.training.fitting import Fit, Job, fit
from kmdr_service.training.input_checks import check, test_counts
from kmdr_service.training.mean_rule import out_of_bag
from kmdr_service.training.mean_rule.out_of_bag import ValidationRows
from kmdr_service.training.model_selection.cross_validation import search
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.problems import problems_for
from kmdr_service.training.report import Progress, Report, SearchTable
from kmdr_service.training.runner import Runner

__all__ = ["check", "subsamples", "train"]

_COMPARED_ROWS = 8000
_MEAN_RULE_SECONDS = 5.0  # the least time that the mean rule is given as a stand-in for an unfinished refinement


def train(dataset: Dataset, plan: Plan, runner: Runner, monitor: Monitor = Monitor()) -> Model:  # noqa: B008 - frozen
    times: dict[str, float] = {}
    with _timed(times, "total"):
        check(dataset, plan)
        monitor.progress(Progress(stage="prepare", fraction=0.0))
        params = plan.params
        if params.random_state is None:
            params = params.model_copy(update={"random_state": secrets.randbelow(2**31)})
        subset, test_rows = _set_aside(dataset, plan, params)
        job = Job(plan.task, SubsetStatistics(dataset, subset), runner, monitor)
        # Each later stage gets a part of the time, so that an early one cannot leave it none.
        stages = 1 + bool(plan.search) + params.probability
        began, budget = time.time(), params.max_time or math.inf

        table: SearchTable | None = None
        notes = []
        if plan.search:
            with _timed(times, "search"):
                params, table, unfinished = search(job, params, plan.search, began + budget / stages)
            if unfinished:
                notes.append(f"{unfinished} of the search's fits have not converged, so it may miss the best values.")

        result = _best_fit(job, params, began + budget * (stages - params.probability) / stages)
        stages_run = {stage: result.tallies.longest(stage) for stage, _ in sorted(result.tallies.seconds)}
        times |= {stage: seconds for stage, seconds in stages_run.items() if seconds > 1e-5}
        model = result.model
        if params.probability:
            with _timed(times, "calibrate"):
                sigmoids, converged = fit_sigmoids(job, result.problems[0].params, result, began + budget)
            model = dataclasses.replace(model, sigmoids=sigmoids)
            notes += ["The fits that calibrate the probabilities have not converged."] * (not converged)

        report = _report(job, params, result, times)
        report["warnings"] += notes
        if table:
            report["search"] = table
        if test_rows is not None:
            with _timed(times, "test"):
                report["test"] = _test(job, model, test_rows)
    return dataclasses.replace(model, report=dict(report))


def subsamples(dataset: Dataset, params: Params, test_fraction: float | None = None) -> list[Array]:
    """The row numbers of each sub-sample of a two-class model, from its resolved parameters."""
    subset, _ = _set_aside(dataset, Plan(test_fraction=test_fraction), params)
    problems = problems_for("classification", params, SubsetStatistics(dataset, subset))
    if len(problems) > 1:
        raise InvalidInput("with more than two classes, each pair draws its own sub-samples")
    return list(np.sort(problems[0].draw(dataset, range(problems[0].members))))


@contextlib.contextmanager
def _timed(times: dict[str, float], stage: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    times[stage] = time.perf_counter() - began


def _set_aside(dataset: Dataset, plan: Plan, params: Params) -> tuple[RowSubset, Array | None]:
    subset = RowSubset.of(dataset, by_class=plan.task == "classification")
    if not plan.test_fraction:
        return subset, None
    ranks = subset.draw((sampling.TEST, params.random_state or 0), test_counts(subset.sizes, plan.test_fraction))
    return subset.without(ranks), subset.rows(dataset, ranks)


def _best_fit(job: Job, params: Params, deadline: float) -> Fit:
    sizes = np.sort(job.statistics.subset.sizes)
    if not params.refine or sizes[-2:].sum() <= params.subsample_size:
        return fit(job, params, deadline)

    def mean_rule(seconds: float) -> Fit:
        return fit(job, params.model_copy(update={"refine": False}), time.time() + max(seconds, _MEAN_RULE_SECONDS))

    # Under a time limit a long refinement may need the mean rule to fall back on, and there will be no time afterwards.
    is_long = deadline < math.inf and sizes[-2:].sum() > 4 * params.subsample_size
    plain = mean_rule((deadline - time.time()) / 2) if is_long else None
    began, refined = time.time(), fit(job, params, deadline)
    if refined.certificate.stop.converged:
        return refined
    return _better(job, params, refined, plain or mean_rule(min(time.time() - began, deadline - time.time())))


def _better(job: Job, params: Params, unfinished: Fit, plain: Fit) -> Fit:
    """Points on the way to the optimum can predict far worse than the mean rule. Keep one only if surely better."""
    probe = ValidationRows.draw(job.task, job.dataset, job.statistics.subset, params.random_state or 0, _COMPARED_ROWS)
    losses, plain_losses = (
        probe.losses(job.predictor(f.model).predict(probe.rows.X, pairs=True).outputs) for f in (unfinished, plain)
    )
    if job.task == "one_class":  # where the aim is a share of nu, and less is no better
        better = abs(probe.mean(losses) - params.nu) < abs(probe.mean(plain_losses) - params.nu)
    else:
        lead, error = probe.lead(losses, plain_losses)
        better = lead >= 3 * error
    return unfinished if better else dataclasses.replace(plain, certificate=unfinished.certificate)


def _report(job: Job, params: Params, result: Fit, times: dict[str, float]) -> Report:
    model, certificate, exact = result.model, result.certificate, result.is_exact
    unseen = out_of_bag.summarise(result.probe, result.problems, result.parts) if result.probe else None
    devices = sorted(result.tallies.devices)
    report = Report(
        task=job.task,
        method="exact" if exact else "mean rule",
        device="+".join(sorted({kind for kind, _ in devices})),
        device_name="; ".join(name for _, name in devices),
        params=params.model_dump() | {"gamma": model.kernel.gamma},
        rows=int(job.statistics.subset.sizes.sum()),
        features=model.n_features,
        support_vectors=len(model.support),
        converged=certificate.stop.converged,
        stop_reason=certificate.stop.value,
        duality_gap=certificate.gap if exact and model.kernel.is_definite else None,
        violation=certificate.violation if exact else None,
        dual_objective=certificate.dual if exact else None,
        rounds=certificate.rounds,
        times=times,
        warnings=advise(job, params, result, unseen),
    )
    if unseen:
        report["out_of_bag"] = unseen
    if history := max((part.history for part in result.parts), key=len):
        report["refinement"] = history
    return report


def _test(job: Job, model: Model, numbers: Array) -> dict[str, Any]:
    predictor, step = job.predictor(model), max(1, TILE_BYTES // (8 * model.n_features))
    parts = []
    for first in range(0, len(numbers), step):
        job.monitor.progress(Progress(stage="test", fraction=first / len(numbers)))
        rows = job.dataset.take(numbers[first : first + step])
        prediction = predictor.predict(rows.X)
        parts.append((rows.y, prediction.labels, prediction.scores, rows.weights))
    columns: Any = (None if part[0] is None else np.concatenate(part) for part in zip(*parts, strict=True))
    y, labels, scores, weights = columns
    return metrics.evaluate(job.task, model.classes, y if job.task != "one_class" else None, labels, scores, weights)
