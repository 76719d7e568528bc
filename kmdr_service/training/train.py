"""A whole training run: set rows aside, search, fit, calibrate, score and report."""

import contextlib
import dataclasses
import math
import secrets
import time
from collections.abc import Iterator

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.held_rows import on_host
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.splits import Splitter
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.errors import InvalidInput
from kmdr_service.model.model import Model
from kmdr_service.runtime.clock import on_clock, worked
from kmdr_service.solver.certificate import StopReason
from kmdr_service.training.auto.judge import Judged, choose_and_judge
from kmdr_service.training.diagnostics.advice import advise, stopped_short, wrong_task
from kmdr_service.training.diagnostics.column_lines import column_lines, training_blanks
from kmdr_service.training.diagnostics.importances import MOST_ROWS, importances
from kmdr_service.training.diagnostics.scores_advice import advise_after_auto, uneven_split
from kmdr_service.training.diagnostics.unseen import Unseen, baseline
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.full_fit import fit_fully
from kmdr_service.training.input_checks import check, test_counts
from kmdr_service.training.model_selection.search import search
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.precomputed import Gram
from kmdr_service.training.problems import problems_for
from kmdr_service.training.report import Advice, AutoReport, Progress, Report
from kmdr_service.training.runner import Runner

_ADVICE_SECONDS = 1.0  # of `max_time` that must be left for the diagnosis to be thorough


def train(
    dataset: Dataset,
    plan: Plan,
    runner: Runner,
    monitor: Monitor = Monitor(),  # noqa: B008 - frozen
    advises: bool = True,
) -> Model:
    """Train the model that `plan` describes on `dataset`, and return it with its report.

    runner: where the tasks run, in this process or on a cluster.
    monitor: hears of progress, may cancel, and names the folder for checkpoints.
    advises: whether to look for what would make the model better, which may take further fits.
    Raises InvalidInput before any work if the plan does not suit the data.
    """
    times: dict[str, float] = {}
    with _timed(times, "total"), on_clock():
        check(dataset, plan)
        if gram := Gram.of(dataset, plan):
            dataset = gram.numbered
        runner.check_memory(dataset, plan)
        monitor.progress(Progress(stage="prepare", fraction=0.0))
        params = _resolved(plan.params, dataset)
        subset, test_rows = _set_aside(dataset, plan, params)
        run = Run(plan.task, SubsetStatistics(dataset, subset), runner, monitor)
        began, budget = worked(), params.max_time or math.inf

        table, judged, notes = None, None, list(gram.notes if gram else [])
        if params.auto:
            with _timed(times, "search"):
                judged = choose_and_judge(run, params, plan.search, began + budget, test_rows is not None)
            params, table = judged.choice.to_train(run, began + budget), judged.table
            notes += judged.notes
        elif plan.search:
            with _timed(times, "search"):
                # Each later stage gets a part of the time, so that this one cannot leave it none.
                params, table, unfinished = search(run, params, plan.search, began + budget / (2 + params.probability))
            text = f"{unfinished} of the search's fits have not converged, so it may miss the best values."
            notes += [Advice("not_converged", text)] * bool(unfinished)

        full = fit_fully(run, params, began + budget)
        fit, model = full.fit, full.model
        if fit.certificate.stop is StopReason.TIME and not len(model.support):
            raise InvalidInput(f"`max_time` of {budget:g} s ran out before there was a model: raise it")
        times |= dict(sorted(fit.usage.longest().items()))
        times |= {} if full.calibration_seconds is None else {"calibrate": full.calibration_seconds}
        text = "The fits that calibrate the probabilities have not converged."
        notes += [Advice("not_converged", text)] * (not full.calibration_converged)

        report, unseen = _report(run, params, fit, times), judged.unseen if judged else None
        if table:
            report["search"] = table
        if test_rows is not None:
            with _timed(times, "test"):
                unseen = Unseen.predicted(run, model, test_rows)
                report["test"] = unseen.evaluate(model)
            if not run.splitter(params).is_random:
                notes += uneven_split(len(test_rows), (plan.test_fraction or 0) * dataset.moments.count)
        if run.task != "one_class":
            report["baseline"] = baseline(run, model, unseen)
        with _timed(times, "diagnose"):
            has_time = began + budget - worked() > _ADVICE_SECONDS
            if judged:
                report["auto"] = _auto_report(judged, params, plan, model, unseen)
                some = run.validation_rows(params, MOST_ROWS if has_time else MOST_ROWS // 10)
                report["importances"] = importances(run.predictor(model), on_host(some.rows.X))
                advice = advise_after_auto(run, plan.params, fit, unseen)
            elif advises and not gram:
                advice = advise(run, fit, report.get("out_of_bag"), has_time)
            else:  # most cures change the features or the kernel
                advice = list(filter(None, [stopped_short(fit), wrong_task(run)]))
        advice += fit.refitted.notes if fit.refitted else []
        notes = advice + [Advice("filled_blanks", text) for text in training_blanks(dataset).warnings()] + notes
        if report["device"] == "cpu" and (unused := runner.unused_gpu()):
            notes.append(Advice("gpu_unused", unused))
        report["warnings"], report["warning_codes"] = [it.text for it in notes], [it.code for it in notes]
    model = dataclasses.replace(model, report=dict(report))
    return gram.finished(model) if gram else model


def subsamples(dataset: Dataset, params: Params, test_fraction: float | None = None) -> list[Array]:
    """The row numbers of each sub-sample of a two-class model, from its resolved parameters."""
    subset, _ = _set_aside(dataset, Plan(test_fraction=test_fraction), params)
    problems = problems_for("classification", params, SubsetStatistics(dataset, subset))
    if len(problems) > 1:
        raise InvalidInput("with more than two classes, each pair draws its own sub-samples")
    return list(np.sort(problems[0].draw(dataset, range(problems[0].members))))


def _resolved(params: Params, dataset: Dataset) -> Params:
    is_table = params.auto or dataset.blanks is not None or dataset.columns.levels or dataset.columns.dates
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
    splitter = Splitter(dataset, subset, params.random_state or 0)
    split = splitter.hold_out(plan.test_fraction, test_counts(subset.sizes, plan.test_fraction))
    return split.train, split.rows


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
        stop_reason=certificate.reason(params.gap),
        duality_gap=certificate.gap if exact and model.kernel.is_definite else None,
        violation=certificate.violation if exact else None,
        dual_objective=certificate.dual if exact else None,
        rounds=certificate.rounds,
        times=times,
        warnings=[],
        warning_codes=[],
    )
    if lines := column_lines(run.dataset, result):
        report["columns"] = lines
    if unseen:
        report["out_of_bag"] = unseen
    if result.history:
        report["refinement"] = result.history
    if result.refitted:
        report["refit"] = result.refitted.report
    return report


def _auto_report(judged: Judged, params: Params, plan: Plan, model: Model, unseen: Unseen | None) -> AutoReport:
    named = params.model_dump(
        include={"C", "kernel", "gamma", "refine"} - ({"C"} if plan.task == "one_class" else set())
    )
    usual = {"classification": "brier", "regression": "relative_mse", "one_class": "flagged"}[plan.task]
    report = AutoReport(
        params=named | params.model_dump(exclude_defaults=True, exclude={"max_time", "random_state"}),
        loss=(plan.search and plan.search.scoring) or usual,
        tried=judged.choice.tried,
    )
    return report | {"scores": unseen.evaluate(model)} if unseen else report
