"""Warnings about a model that trained without an error, yet is probably not what the user wants."""

import contextlib

from kmdr_service.data.splits import NoSplit
from kmdr_service.solver.certificate import StopReason
from kmdr_service.training.diagnostics.poor_model import can_be_measured, poor_model
from kmdr_service.training.diagnostics.spreads import gross_spread
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.labels import look_like_quantities
from kmdr_service.training.report import Advice, OutOfBag

_MOST_CLASSES_WITHOUT_TIME = 200
_ALMOST_NEVER = 0.1  # recall


def advise(run: Run, fit: Fit, out_of_bag: OutOfBag | None, has_time: bool) -> list[Advice]:
    """For a model whose parameters the caller chose. Without time, nothing is tried."""
    short = stopped_short(fit)
    if mistaken := wrong_task(run):
        return list(filter(None, [short, mistaken]))
    # Predicting a row of each class costs the cube of their number.
    is_dear = not has_time and len(fit.model.class_sizes) > _MOST_CLASSES_WITHOUT_TIME
    missed = None if is_dear else _missed_classes(run, fit, out_of_bag)
    if has_time and can_be_measured(run, fit):
        with contextlib.suppress(NoSplit):
            return list(filter(None, [poor_model(run, fit, missed)]))
    unscaled = _unscaled(fit)
    if short and unscaled:  # one cause, and one cure
        return [Advice(short.code, f"Training has not converged: {fit.certificate.stop.value}. {unscaled.text}")]
    return list(filter(None, [short, unscaled or missed]))


def wrong_task(run: Run) -> Advice | None:
    if run.task != "classification" or not look_like_quantities(run.dataset):
        return None
    sizes = run.statistics.subset.sizes
    return Advice(
        "looks_like_regression",
        f"The labels are {len(sizes):,} different numbers in {sizes.sum():,} rows, and each was taken for a class. "
        "If they are quantities, train a regression: task 'regression', or KMDRRegressor.",
    )


def stopped_short(fit: Fit) -> Advice | None:
    stop = fit.certificate.stop
    if stop.converged:
        return None
    remedy = "raise max_time" if stop is StopReason.TIME else "lower C or raise tol"
    if stop is StopReason.STEP_LIMIT and _took_max_steps(fit):
        remedy = "raise max_steps"
    elif stop is not StopReason.TIME and fit.params.formulation == "nu" and fit.model.task == "classification":
        remedy = "raise nu, since the classes may overlap too much to leave a margin"
    scale = "" if fit.params.scaling or stop is StopReason.TIME else "set scaling to 'standard' or 'minmax', or "
    return Advice("not_converged", f"Training has not converged: {stop.value}. To go further, {scale}{remedy}.")


def _took_max_steps(fit: Fit) -> bool:
    """The solver has a limit of its own too."""
    steps = fit.model.steps
    return fit.params.max_steps is not None and (steps is None or steps.max() >= fit.params.max_steps)


def _unscaled(fit: Fit) -> Advice | None:
    """From the features' spreads alone, where no score can be measured."""
    if not (cause := gross_spread(fit)):
        return None
    cure = "'numeric'" if fit.model.columns.levels or fit.model.columns.categories else "'standard' or 'minmax'"
    return Advice("needs_scaling", f"The features probably need scaling: {cause}. Set scaling to {cure}.")


def _missed_classes(run: Run, fit: Fit, unseen: OutOfBag | None) -> Advice | None:
    model, params, subset = fit.model, fit.params, run.statistics.subset
    if model.classes is None or params.threshold is not None:
        return None
    recall = unseen["recall"] if unseen else [None] * len(model.classes)
    # A row that is predicted wrongly is a support vector, so only a class made up of them can have a low recall.
    if fit.refitted or any(
        r is None and share > 1 - _ALMOST_NEVER
        for r, share in zip(recall, model.class_sizes / subset.sizes, strict=True)
    ):
        rows = run.validation_rows(params, 400)
        seen = rows.recall(rows.losses_of(run.predictor(model)))
        recall = [trained if known is None else known for known, trained in zip(recall, seen, strict=True)]
    missed = [
        f"{label!r} (recall {value:.1%})"
        for label, value in zip(model.classes.tolist(), recall, strict=True)
        if value is not None and value < _ALMOST_NEVER
    ]
    if not missed:
        return None
    remedies = ["class_weight='balanced'"] * (params.class_weight is None) + ["refine"] * (fit.method == "mean rule")
    subject = (
        f"Class {missed[0]} is" if len(missed) == 1 else f"{len(missed)} classes, first {', '.join(missed[:5])}, are"
    )
    cures = ", ".join([*remedies, "a larger C"])
    return Advice("missed_class", f"{subject} almost never predicted. Try {cures} or another gamma.")
