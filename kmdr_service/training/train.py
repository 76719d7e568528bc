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
from kmdr_service.training.diagnostics.column_lines import column_lines, training_blanks
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.input_checks import check, test_counts
from kmdr_service.training.methods import fit_model
from kmdr_service.training.model_selection.search import search
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.problems import problems_for
from kmdr_service.training.report import Progress, Report, SearchTable
from kmdr_service.training.runner import Runner


def train(dataset: Dataset, plan: Plan, runner: Runner, monitor: Monitor = Monitor()) -> Model:  # noqa: B008 - frozen
    """Train the model that `plan` describes on `dataset`, and return it with its report.

    runner: where the tasks run, in this process or on a cluster.
    monitor: hears of progress, may cancel, and names the folder for checkpoints.
    Raises InvalidInput before any work if the plan does not suit the data.
    """
    times: dict[str, float] = {}
    with _timed(times, "total"):
        check(dataset, plan)
        monitor.progress(Progress(stage="prepare", fraction=0.0))
        params = _resolved(plan.params, dataset)
        subset, test_rows = _set_aside(dataset, plan, params)
        run = Run(plan.task, SubsetStatistics(dataset, subset), runner, monitor)
        # Each later stage gets a part of the time, so that an early one cannot leave it none.
        stages = 1 + bool(plan.search) + params.probability
        began, budget = time.time(), params.max_time or math.inf

        table: SearchTable | None = None
        notes = []
        if plan.search:
            with _timed(times, "search"):
                params, table, unfinished = search(run, params, plan.search, began + budget / stages)
            if unfinished:
                notes.append(f"{unfinished} of the search's fits have not converged, so it may miss the best values.")

        result = fit_model(run, params, began + budget * (stages - params.probability) / stages)
        times |= dict(sorted(result.usage.longest().items()))
        model = result.model
        if params.probability:
            with _timed(times, "calibrate"):
                sigmoids, converged = fit_sigmoids(run, result, began + budget)
            model = dataclasses.replace(model, sigmoids=sigmoids)
            notes += ["The fits that calibrate the probabilities have not converged."] * (not converged)

        report = _report(run, params, result, times)
        report["warnings"] += notes
        if table:
            report["search"] = table
        if test_rows is not None:
            with _timed(times, "test"):
                report["test"] = _test(run, model, test_rows)
    return dataclasses.replace(model, report=dict(report))


def subsamples(dataset: Dataset, params: Params, test_fraction: float | None = None) -> list[Array]:
    """The row numbers of each sub-sample of a two-class model, from its resolved parameters."""
    subset, _ = _set_aside(dataset, Plan(test_fraction=test_fraction), params)
    problems = problems_for("classification", params, SubsetStatistics(dataset, subset))
    if len(problems) > 1:
        raise InvalidInput("with more than two classes, each pair draws its own sub-samples")
    return list(np.sort(problems[0].draw(dataset, range(problems[0].members))))


def _resolved(params: Params, dataset: Dataset) -> Params:
    is_table = dataset.blanks is not None or dataset.columns.levels or dataset.columns.dates
    seed = secrets.randbelow(2**31) if params.random_state is None else params.random_state
    missing = params.missing or ("fill" if is_table else "error")
    return params.model_copy(update={"random_state": seed, "missing": missing})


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


def _report(run: Run, params: Params, result: Fit, times: dict[str, float]) -> Report:
    model, certificate, exact = result.model, result.certificate, result.method == "exact"
    unseen = result.out_of_bag.summary() if result.out_of_bag else None
    devices = sorted({(kind, name) for kind, name, _ in result.usage.devices})
    report = Report(
        task=run.task,
        method=result.method,
        device="+".join(sorted({kind for kind, _ in devices})),
        device_name="; ".join(name for _, name in devices),
        params=params.model_dump() | {"gamma": model.kernel.gamma},
        rows=int(run.statistics.subset.sizes.sum()),
        features=len(result.kernel.moments.mean),
        support_vectors=len(model.support),
        converged=certificate.stop.converged,
        stop_reason=certificate.stop.value,
        duality_gap=certificate.gap if exact and model.kernel.is_definite else None,
        violation=certificate.violation if exact else None,
        dual_objective=certificate.dual if exact else None,
        rounds=certificate.rounds,
        times=times,
        warnings=advise(run, params, result, unseen) + training_blanks(run.dataset).warnings(),
    )
    if lines := column_lines(run.dataset, result):
        report["columns"] = lines
    if unseen:
        report["out_of_bag"] = unseen
    if result.history:
        report["refinement"] = result.history
    return report


def _test(run: Run, model: Model, numbers: Array) -> dict[str, Any]:
    predictor, step = run.predictor(model), max(1, TILE_BYTES // (8 * model.n_features))
    parts = []
    for first in range(0, len(numbers), step):
        run.monitor.progress(Progress(stage="test", fraction=first / len(numbers)))
        rows = run.dataset.take(numbers[first : first + step])
        prediction = predictor.predict(rows.X)
        parts.append((rows.y, prediction.labels, prediction.scores, rows.weights))
    columns: Any = (None if part[0] is None else np.concatenate(part) for part in zip(*parts, strict=True))
    y, labels, scores, weights = columns
    return metrics.evaluate(run.task, model.classes, y if run.task != "one_class" else None, labels, scores, weights)
