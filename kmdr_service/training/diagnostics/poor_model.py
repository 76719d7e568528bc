"""The one warning about a model that is hardly better than the trivial one, or that a setting would clearly improve.

Cheap signs decide whether to look. What is then said has been measured, by `cures.Pilot`.
"""

import dataclasses
from typing import Any

import numpy as np

from kmdr_service.training.diagnostics.cures import MOST_VALUES, Pilot, labels_of, measure_for
from kmdr_service.training.diagnostics.losses import Losses
from kmdr_service.training.diagnostics.spreads import gross_spread, looks_unscaled
from kmdr_service.training.diagnostics.unseen import trivial_prediction
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.mean_rule.fit import PILOT_LEVELS
from kmdr_service.training.report import Advice

_LEAST_ROWS = 20
_ROWS, _GLANCE_ROWS, _MOST_ROWS = 3000, 600, 12_000
_WIDE = 128  # values in a row, from which trials on the usual rows would take longer than a small fit
_MOSTLY_SUPPORT = 0.85
_NOTABLE_ACCURACY = 0.01
_NOTABLE_SQUARED_ERROR = 0.06  # of itself; 3 % of the RMSE
_REFINE: dict[str, Any] = {"refine": True}
_AUTO_GUESS: dict[str, Any] = {"kernel": "exponential", "gamma": "scale", "C": 8.0, "refine": True}
_TRY_AUTO = "A smaller fit did clearly better, so the columns can tell more; set auto."
_NO_CURE = "No setting that was tried helps; auto searches further, but the columns may say little about the label."


def can_be_measured(run: Run, fit: Fit) -> bool:
    has_rows = (run.statistics.subset.sizes - 1).sum() >= _LEAST_ROWS
    return run.task != "one_class" and fit.certificate.stop.converged and bool(has_rows)


def poor_model(run: Run, fit: Fit, missed: Advice | None) -> Advice | None:
    """`missed` tells of a class that is never predicted. It names a cure too, so it stands only if none is found."""
    where = "on held-out rows" if fit.refitted else "out of bag"
    if fit.refitted:  # its cures are tried on the exact SVM, which it stands in for
        fit = dataclasses.replace(fit, method="exact", params=fit.params.model_copy(update=_REFINE))
    params, rows, out_of_bag = fit.params, int(run.statistics.subset.sizes.sum()), _out_of_bag(run, fit)
    is_doubtful = bool(_verdict(run, *out_of_bag, "")) if out_of_bag else _may_be_poor(run, fit)
    may_scale = not (params.scaling or run.dataset.is_sparse) and (is_doubtful or looks_unscaled(run, fit))
    rising = _rising_with_m(fit)
    # The exact SVM needs a few times m rows to show what it gains over the mean rule.
    size = min(max(_ROWS, int(5.3 * params.subsample_size)), _MOST_ROWS)
    if fit.method == "exact":
        size = _ROWS // 2 if run.dataset.row_values > _WIDE else _ROWS
    if not (is_doubtful or may_scale) and (not rising or min(size, rows) * run.dataset.row_values > MOST_VALUES):
        return missed or rising

    cures, pilot = _cures(fit, may_scale), Pilot(run, params, size, _ROWS if may_scale else _ROWS // 2)
    plain, *cured = pilot.tried([{}, *cures])
    if (
        not out_of_bag
        and _verdict(run, plain, pilot.trivial, "")
        and pilot.rows < rows / 2
        and _fits_its_rows(run, fit)
    ):
        pilot = Pilot(run, params, _MOST_ROWS)  # a narrow kernel needs many rows
        plain, *cured = pilot.tried([{}, *cures])
    verdict = _verdict(run, *out_of_bag, where) if out_of_bag else _verdict(run, plain, pilot.trivial, pilot.where)
    found = [(cure, losses) for cure, losses in zip(cures, cured, strict=True) if losses]
    if verdict and not any(
        losses.clearly_beats(pilot.trivial) and _helps(cure, losses, plain) for cure, losses in found
    ):
        guess = _AUTO_GUESS | {"scaling": params.scaling or (None if run.dataset.is_sparse else "numeric")}
        found += [(guess, losses) for losses in pilot.tried([guess]) if losses]

    for cure, losses in found:  # the simplest that is as good as any
        if _helps(cure, losses, plain or pilot.trivial) and not any(it.clearly_beats(losses) for _, it in found):
            return _advice(
                fit, cure, verdict, f"{losses.measure} {f'from {plain} ' * bool(plain)}to {losses} {pilot.where}"
            )
    if verdict:
        is_learnable = any(it and it.clearly_beats(pilot.trivial) for it in [plain, *(losses for _, losses in found)])
        return Advice("poor_model", f"{verdict} {missed.text if missed else _TRY_AUTO if is_learnable else _NO_CURE}")
    # More rows than the trial had may yet make a small lead a clear one.
    refined = next((losses for cure, losses in found if cure == _REFINE), None)
    is_ruled_out = refined and plain and (pilot.rows >= rows / 2 or not refined.is_ahead_of(plain))
    return missed or (None if is_ruled_out else rising)


def _fits_its_rows(run: Run, fit: Fit) -> bool:
    """A model that is poor even on its own training rows is poor, whatever a larger trial might say."""
    some = run.validation_rows(fit.params, _GLANCE_ROWS)
    rest = np.asarray(some.rows.y), some.weights, measure_for(run, fit.params)
    own = Losses.of(run.predictor(fit.model).predict(some.rows.X).labels, *rest)
    return not own.hardly_beats(Losses.of(np.full(len(some.numbers), trivial_prediction(run)), *rest))


def _helps(cure: dict[str, Any], losses: Losses, plain: Losses | None) -> bool:
    """Uneven features are evidence too, so scaling needs less of it."""
    return plain is None or losses.clearly_beats(plain, standard_errors=1.5 if "scaling" in cure else 2)


def _cures(fit: Fit, may_scale: bool) -> list[dict[str, Any]]:
    scaled: dict[str, Any] = {"scaling": "numeric"} | ({} if fit.params.gamma == "scale" else {"gamma": "scale"})
    if fit.method == "exact":
        return [scaled] * may_scale
    return [scaled, _REFINE, scaled | _REFINE] if may_scale else [_REFINE]


def _advice(fit: Fit, cure: dict[str, Any], verdict: str | None, figures: str) -> Advice:
    if "kernel" in cure:
        return Advice("poor_model", f"{verdict} Set auto: one of its first guesses took {figures}.")
    settings = " and ".join(f"{name}={value!r}" for name, value in cure.items())
    result = f"Setting {settings} took {figures}; auto chooses such settings for you."
    if "scaling" not in cure:
        return Advice("needs_refine", f"{verdict or 'The mean rule is leaving accuracy behind.'} {result}")
    cause = f" Note that {cause}." if (cause := gross_spread(fit)) else ""
    return Advice("needs_scaling", f"{verdict or 'The model needs scaling.'} {result}{cause}")


def _verdict(run: Run, own: Losses | None, trivial: Losses, where: str) -> str | None:
    """In words, if the model is poor."""
    if not own or not own.hardly_beats(trivial):
        return None
    degree = "no" if own.mean >= 0.98 * trivial.mean else "hardly"
    what = "the mean" if run.task == "regression" else "the commonest class"
    return (
        f"The model is {degree} better than always predicting {what}: {own.measure} {own} against {trivial}, {where}."
    )


def _out_of_bag(run: Run, fit: Fit) -> tuple[Losses, Losses] | None:
    if fit.refitted and (held_out := fit.refitted.held_out) and fit.refitted.losses:
        return fit.refitted.losses, held_out.losses(np.full(len(held_out.rows), trivial_prediction(run)))
    if not fit.out_of_bag:
        return None
    unseen, chosen = fit.out_of_bag.rows, fit.out_of_bag.predictions()
    known = np.isfinite(chosen)
    if known.mean() < 0.5:
        return None
    weights = (unseen.weights * (1.0 if unseen.rows.weights is None else unseen.rows.weights))[known]
    rest = np.asarray(unseen.rows.y)[known], weights, measure_for(run, fit.params)
    return Losses.of(labels_of(run, chosen[known]), *rest), Losses.of(
        np.full(known.sum(), trivial_prediction(run)), *rest
    )


def _may_be_poor(run: Run, fit: Fit) -> bool:
    sizes = run.statistics.subset.sizes
    if run.task == "classification":
        # A row that is no support vector would be predicted rightly if it were left out.
        rarer = np.arange(len(sizes)) != sizes.argmax()
        if fit.model.class_sizes[rarer].sum() < _MOSTLY_SUPPORT * sizes[rarer].sum():
            return False
    if sizes.sum() <= 2 * _GLANCE_ROWS:
        return True
    glance = Pilot(run, fit.params, _GLANCE_ROWS)
    [losses] = glance.tried([{}])
    return not (losses and losses.clearly_beats(glance.trivial))


def _rising_with_m(fit: Fit) -> Advice | None:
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
    m = fit.params.subsample_size
    return Advice(
        "needs_refine",
        f"The mean rule is probably leaving accuracy behind: out-of-bag {measure} with the sub-sample size, from "
        f"{rows.score(smaller):{style}} at m = {m // 4} to {rows.score(losses):{style}} at m = {m}. "
        "Set refine for the exact SVM, or raise subsample_size.",
    )
