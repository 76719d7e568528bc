"""Fitting `max_vectors`: draw a sample, let the mean rule pick vectors from it, and refit them on all the rows."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.subset import RowSubset, strata_of
from kmdr_service.model.model import Model
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.certificate import Certificate, StopReason
from kmdr_service.training.diagnostics.cures import measure_for
from kmdr_service.training.diagnostics.validation_rows import draw_ranks, stand_for
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.footprint import rows_bytes
from kmdr_service.training.params import Params
from kmdr_service.training.refit import held_out
from kmdr_service.training.refit.held_out import HeldOut, Refitted
from kmdr_service.training.refit.objective import Objective, Stage
from kmdr_service.training.refit.rows import Rows, Share
from kmdr_service.training.refit.sample import Sample
from kmdr_service.training.refit.stages import Stages, stages_for
from kmdr_service.training.refit.vectors import Method, Vectors, mean_rule_on, model_at, objective_for
from kmdr_service.training.refit.workspace import Workspace
from kmdr_service.training.report import RefitReport
from kmdr_service.training.tasks import Usage

_SAMPLE_ROWS, _SAMPLE_ROWS_A_VECTOR, _LEAST_ROWS_A_VECTOR = 65_536, 32, 4
_SAMPLE_BYTES, _SAMPLE_SCORES = 512 << 20, 1 << 24
_PROBE_ROWS, _MOST_PROBE_ROWS, _PROBE_SHARE = 8192, 32_768, 1 / 32  # for a pair of classes
_MEAN_RULE_SHARE = 0.25  # of the time
_EXACT_SHARES = (0.4, 0.5)  # of the time that is left, for the exact SVM on all rows and without the held-out ones


@dataclass(frozen=True)
class _Estimate(Certificate):
    """A refit has no dual problem. Its `gap` is the fall of the objective that another step promises."""

    def reason(self, wanted_gap: float) -> str:
        return "the objective is estimated to be within gap of its minimum" if self.stop.converged else self.stop.value


def fit_refit(run: Run, params: Params, method: Method, deadline: float, is_scored: bool = True) -> Fit:
    """A model of at most `params.max_vectors` vectors. With `refine`, that is the exact SVM if it is small enough.

    method: fits parameters in the ways that know no `max_vectors`.
    is_scored: whether to hold rows out, for the scores at M / 4, M / 2 and M and for probabilities.
    """
    most, subset = params.max_vectors or 0, run.statistics.subset
    exact = method(run, params, _share(deadline, _EXACT_SHARES[0])) if params.refine else None
    is_solved = exact and exact.certificate.stop.converged
    if exact and is_solved and len(exact.model.support) <= most:
        return exact
    spared = held_out.spare(run.splitter(params), subset.sizes, _affordable_rows(run) // 2) if is_scored else None
    rival = None
    if spared and is_solved:  # the one that has seen the held-out rows cannot be scored by them
        rival = method(run.on(subset.without(spared)).quiet(), params, _share(deadline, _EXACT_SHARES[1]))
    fit = _refit(run, params, method, spared, deadline)
    if not (exact and is_solved and fit.refitted):
        return fit
    own, count, losses = fit.refitted, len(exact.model.support), None
    if rival and rival.certificate.stop.converged and own.held_out and own.losses:
        losses = own.held_out.losses_of(run.predictor(rival.model))
        own = dataclasses.replace(own, notes=held_out.behind_exact(len(fit.model.support), own.losses, count, losses))
    own.report["exact"] = held_out.size_score(count, losses)
    return dataclasses.replace(fit, refitted=own, usage=Usage.join([exact.usage, fit.usage]))


def _refit(run: Run, params: Params, method: Method, spared: list[Array] | None, deadline: float) -> Fit:
    dataset, subset, most, seed = run.dataset, run.statistics.subset, params.max_vectors or 0, params.random_state or 0
    numbers, strata, sample = _draw_sample(run, params, spared)
    count = np.count_nonzero(~sample.is_held_out)
    drawn, strata, aside = sample.rows[:count], strata[:count], numbers[count:]
    unseen = held_out_rows(run, params, sample.rows[count:]) if spared else None

    mean_rule = mean_rule_on(run, drawn, params, most, method, _share(deadline, _MEAN_RULE_SHARE))
    vectors = Vectors.draw(mean_rule.model, strata, most, seed)
    objective = objective_for(run, params, mean_rule, drawn, vectors)
    everything = dataclasses.replace(
        mean_rule.model, support_vectors=drawn[vectors.places].X, support=numbers[vectors.places].astype(np.int64)
    )

    rows = _rows(run, objective, max(kind for kind, _, _ in mean_rule.usage.devices), aside, seed)

    sizes = stages_for(len(vectors.ranks), len(subset.sizes), bool(spared or rows.share))
    stages = Stages(objective, sizes, params.gap, everything.support, run.monitor, rows.share)
    # Where float32's rounding hides the last steps, float64 goes on from there.
    for precise in dict.fromkeys([objective.precise, True]):
        stages.objective = dataclasses.replace(objective, precise=precise)
        with run.runner.crew(dataset, Workspace(stages.objective, rows), sample, run.monitor) as crew:
            stop = stages.run(crew, deadline)
        if stop is not StopReason.STALLED:
            break

    models = {stage: model_at(everything, objective, stage, it.result) for stage, it in stages.reached.items()}
    refitted, usage = _outcome(run, params, stages, models, unseen, stop), Usage.join([mean_rule.usage, stages.usage])
    certificate = _Estimate(stop, 0.0, refitted.report["remaining"], 0.0)
    return Fit([*models.values()][-1], "refit", params, mean_rule.kernel, certificate, usage, refitted=refitted)


def _draw_sample(run: Run, params: Params, spared: list[Array] | None) -> tuple[Array, Array, Sample]:
    """With its rows' numbers and strata. The `spared` rows come last, from the same reading of the data."""
    subset, most, sizes = run.statistics.subset, params.max_vectors or 0, run.statistics.subset.sizes
    wanted = min(max(_SAMPLE_ROWS, _SAMPLE_ROWS_A_VECTOR * most), _affordable_rows(run))
    wanted = max(wanted, _LEAST_ROWS_A_VECTOR * most, 2 * params.subsample_size)
    rest = subset.without(spared) if spared else subset
    drawn = draw_ranks(rest, params.random_state or 0, wanted)
    own, aside = rest.in_dataset(drawn), subset.in_dataset(spared or [it[:0] for it in drawn])
    ranks = {stratum: np.concatenate([own[stratum], aside[stratum]]) for stratum in own}
    is_held_out = np.concatenate([np.arange(len(ranks[stratum])) >= len(own[stratum]) for stratum in own])
    numbers, order, rows = run.dataset.fetch(subset.by_class, ranks, is_held_out)
    strata, is_held_out = strata_of(list(ranks.values()))[order], is_held_out[order]
    pair_rows = np.clip(_PROBE_SHARE * sizes.sum(), _PROBE_ROWS, _MOST_PROBE_ROWS)
    stands_for, probe_rows = (
        np.where(is_held_out, 1.0, stand_for(rest, drawn, strata)),
        pair_rows * max(len(sizes) / 2, 1),
    )
    sample = Sample(Chunk(rows.X, rows.y, rows.weights), stands_for, is_held_out, int(probe_rows))
    return numbers, strata, sample


def _rows(run: Run, objective: Objective, device: str, aside: Array, seed: int) -> Rows:
    dataset, subset, left_out = run.dataset, run.statistics.subset, aside[:0]
    if subset.left_out:
        left_out = RowSubset.of(dataset, subset.by_class).rows(dataset, list(subset.left_out))
    share = Share.of(objective, subset.sizes, seed)
    return Rows.cut(dataset, device, objective, _row_bytes(run), left_out, aside, share)


def _outcome(
    run: Run, params: Params, stages: Stages, models: dict[Stage, Model], unseen: HeldOut | None, stop: StopReason
) -> Refitted:
    objective, (last, descent), scored, outputs = stages.objective, [*stages.reached.items()][-1], {}, None
    if unseen:
        predictors = {stage.vectors: run.predictor(it) for stage, it in models.items() if not stage.has_all_rows}
        scored = {vectors: unseen.losses_of(predictor) for vectors, predictor in predictors.items()}
        if params.probability or params.threshold is not None:
            outputs = unseen.own_outputs(predictors[last.vectors])
    value = float(descent.values.sum()) / objective.strength
    report = RefitReport(
        passes=stages.passes,
        full_passes=stages.full_passes,
        objective=value if math.isfinite(value) else None,
        remaining=descent.remaining,
        width=objective.loss.width,
        ridge=objective.ridge,
        held_out_rows=len(unseen.rows) if unseen else 0,
        metric=held_out.metric_name(measure_for(run, params)),
        scores=[held_out.size_score(*it) for it in scored.items()],
    )
    notes = held_out.still_rising(scored, has_more=last.vectors == params.max_vectors) if stop.converged else []
    return Refitted(report, notes, unseen, scored.get(last.vectors), outputs)


def held_out_rows(run: Run, params: Params, rows: Chunk) -> HeldOut:
    sizes, strata = run.statistics.subset.sizes, np.zeros(len(rows), np.intp)
    if run.task == "classification":
        strata = np.searchsorted(np.asarray(run.dataset.classes), np.asarray(rows.y))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    if run.splitter(params).is_random:
        weights = weights * sizes[strata] / np.bincount(strata)[strata]
    return HeldOut(rows, strata, weights, measure_for(run, params))


def _row_bytes(run: Run) -> float:
    return rows_bytes(run.dataset, run.dataset.n_rows) / run.dataset.n_rows


def _affordable_rows(run: Run) -> int:
    """For a sample that one process holds."""
    return min(int(_SAMPLE_BYTES / _row_bytes(run)), _SAMPLE_SCORES // len(run.statistics.subset.sizes))


def _share(deadline: float, share: float) -> float:
    return worked() + share * (deadline - worked())
