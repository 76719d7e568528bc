"""Warnings about a model that trained without an error, yet is probably not what the user wants."""

import numpy as np

from kmdr_service.solver.certificate import StopReason
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.mean_rule.fit import PILOT_LEVELS
from kmdr_service.training.params import Params
from kmdr_service.training.report import OutOfBag

_ALMOST_NEVER = 0.1  # recall
_NOTABLE_ACCURACY = 0.01
_NOTABLE_SQUARED_ERROR = 0.06  # of itself; 3 % of the RMSE


def advise(run: Run, params: Params, fit: Fit, unseen: OutOfBag | None) -> list[str]:
    notes = [_stopped_short(params, fit), _unscaled(params, fit), _missed_classes(run, params, fit, unseen)]
    return [note for note in [*notes, _small_subsamples(params, fit)] if note]


def _stopped_short(params: Params, fit: Fit) -> str | None:
    stop = fit.certificate.stop
    if stop.converged:
        return None
    remedy = "raise max_time" if stop is StopReason.TIME else "lower C or raise tol"
    scale = "" if params.scaling or stop is StopReason.TIME else "set scaling to 'standard' or 'minmax', or "
    return f"Training has not converged: {stop.value}. To go further, {scale}{remedy}."


def _unscaled(params: Params, fit: Fit) -> str | None:
    model, moments, kernel = fit.model, fit.kernel.moments, fit.model.kernel
    spans = np.sort((moments.high - moments.low)[moments.high > moments.low])
    if params.scaling or not len(spans):
        return None
    widest, deviation = int(moments.variance.argmax()), float(np.sqrt(moments.variance.max()))
    name = model.preparation.features(model.columns, model.n_features)[widest].name if model.columns.names else widest
    narrow = spans[len(spans) // 4]
    if deviation > 10 * narrow:
        cause = f"feature {name!r} varies by {deviation:.3g}, which drowns others whose whole range is {narrow:.3g}"
    elif (1.0 if kernel.name == "linear" else kernel.gamma) * deviation**2 > 1e4:
        cause = f"feature {name!r} varies by {deviation:.3g}, which is very large for this kernel"
    else:
        return None
    cure = "'numeric'" if model.columns.levels or model.columns.categories else "'standard' or 'minmax'"
    return f"The features probably need scaling: {cause}. Set scaling to {cure}."


def _missed_classes(run: Run, params: Params, fit: Fit, unseen: OutOfBag | None) -> str | None:
    model, subset = fit.model, run.statistics.subset
    if model.classes is None:
        return None
    recall = unseen["recall"] if unseen else [None] * len(model.classes)
    # A row that is predicted wrongly is a support vector, so only a class made up of them can have a low recall.
    if any(
        r is None and share > 1 - _ALMOST_NEVER
        for r, share in zip(recall, model.class_sizes / subset.sizes, strict=True)
    ):
        rows = run.validation_rows(params, 400)
        seen = rows.recall(rows.losses(run.predictor(model).predict(rows.rows.X, pairs=True).outputs))
        recall = [trained if known is None else known for known, trained in zip(recall, seen, strict=True)]
    missed = [
        f"{label!r} (recall {value:.1%})"
        for label, value in zip(model.classes.tolist(), recall, strict=True)
        if value is not None and value < _ALMOST_NEVER
    ]
    if not missed:
        return None
    remedies = ["class_weight='balanced'"] * (params.class_weight is None) + ["refine"] * (fit.method != "exact")
    subject = (
        f"Class {missed[0]} is" if len(missed) == 1 else f"{len(missed)} classes, first {', '.join(missed[:5])}, are"
    )
    return f"{subject} almost never predicted. Try {', '.join([*remedies, 'a larger C'])} or another gamma."


def _small_subsamples(params: Params, fit: Fit) -> str | None:
    """A mean removes the variance of small samples and not their bias, which shows as a gain from m / 4 to m."""
    if not fit.out_of_bag or not fit.pilots:
        return None
    rows, losses, smaller = fit.pilots.rows, fit.out_of_bag.losses(PILOT_LEVELS), fit.pilots.losses()
    lead, error = rows.lead(losses, smaller)
    notable = _NOTABLE_SQUARED_ERROR * rows.mean(losses) if rows.task == "regression" else _NOTABLE_ACCURACY
    if not lead > notable + 1.5 * error:
        return None
    measure, style = (
        ("RMSE is still falling", ".4g") if rows.task == "regression" else ("accuracy is still rising", ".1%")
    )
    m = params.subsample_size
    return (
        f"The mean rule is probably leaving accuracy behind: out-of-bag {measure} with the sub-sample size, from "
        f"{rows.score(smaller):{style}} at m = {m // 4} to {rows.score(losses):{style}} at m = {m}. "
        "Set refine for the exact SVM, or raise subsample_size."
    )
