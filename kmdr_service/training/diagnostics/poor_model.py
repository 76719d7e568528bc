"""The one warning about a model that is hardly better than the trivial one, or that a setting would clearly improve.

Cheap signs decide whether to look. What is then said has been measured, by `cures.Pilot`.
"""

from typing import Any

import numpy as np

from kmdr_service.training.diagnostics.cures import Pilot, measure_for, predictions
from kmdr_service.training.diagnostics.losses import Losses
from kmdr_service.training.diagnostics.spreads import gross_spread, looks_unscaled
from kmdr_service.training.diagnostics.unseen import trivial_prediction
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.mean_rule.fit import PILOT_LEVELS
from kmdr_service.training.report import Advice

MOST_CLASSES = 50  # with more, a small sample has too few rows of each
_LEAST_ROWS = 20
_ROWS, _GLANCE_ROWS, _MOST_ROWS = 3000, 600, 12_000
_MOSTLY_SUPPORT = 0.85
_NOTABLE_ACCURACY = 0.01
_NOTABLE_SQUARED_ERROR = 0.06  # of itself; 3 % of the RMSE
_OPENINGS = {"needs_scaling": "The model needs scaling.", "needs_refine": "The mean rule is leaving accuracy behind."}


def can_be_measured(run: Run, fit: Fit) -> bool:
    sizes = run.statistics.subset.sizes
    has_rows = (sizes - 1).sum() >= _LEAST_ROWS and len(sizes) <= MOST_CLASSES
    return run.task != "one_class" and fit.certificate.stop.converged and bool(has_rows)


def poor_model(run: Run, fit: Fit, missed: Advice | None) -> Advice | None:
    """`missed` tells of a class that is never predicted. It names a cure too, so it stands only if none is found."""
    params, rows = fit.params, int(run.statistics.subset.sizes.sum())
    own, trivial = _out_of_bag(run, fit) or (None, None)
    is_doubtful = own.hardly_beats(trivial) if own and trivial else _may_be_poor(run, fit)
    is_unscaled, rising = looks_unscaled(run, fit), _rising_with_m(fit)
    if not (is_doubtful or is_unscaled or rising):
        return missed

    cures: dict[str, dict[str, Any]] = {}
    scaled = {} if params.scaling else {"scaling": "numeric"}
    if scaled and (is_doubtful or is_unscaled):
        cures["needs_scaling"] = scaled | ({} if params.gamma == "scale" else {"gamma": "scale"})
    size = _ROWS
    if fit.method != "exact":
        cures["needs_refine"], size = (
            {"refine": True},
            min(max(_ROWS, 6 * params.subsample_size * bool(rising)), _MOST_ROWS),
        )
    pilot = Pilot(run, params, size)
    plain, *cured = pilot.tried([{}, *cures.values()])
    if own is None and plain.hardly_beats(pilot.trivial) and pilot.rows < rows / 2:  # a narrow kernel needs many rows
        pilot = Pilot(run, params, _MOST_ROWS)
        plain, *cured = pilot.tried([{}, *cures.values()])
    is_poor = is_doubtful if own else plain.hardly_beats(pilot.trivial)
    found = dict(zip(cures, cured, strict=True))
    if is_poor and all(it.hardly_beats(pilot.trivial) for it in cured):
        cures["poor_model"] = scaled | {"kernel": "exponential", "gamma": "scale", "C": 8.0, "refine": True}
        [found["poor_model"]] = pilot.tried([cures["poor_model"]])

    if own and trivial:
        verdict = _hardly_better(run, own, trivial, "out of bag")
    else:
        verdict = _hardly_better(run, plain, pilot.trivial, f"in cross-validation on {pilot.rows:,} rows")
    code = min(found, key=lambda code: found[code].mean, default="")
    if code and found[code].clearly_beats(plain):
        opening = verdict if is_poor else _OPENINGS.get(code, "")
        if code == "needs_scaling" and (cause := gross_spread(fit)):
            opening = f"{verdict} {cause[0].upper()}{cause[1:]}." if is_poor else f"{opening[:-1]}: {cause}."
        return Advice(code, f"{opening} {_cure(code, cures[code], plain, found[code], pilot.rows)}")
    if is_poor:
        hopeless = (
            "No setting that was tried helps; auto searches further, but the columns may say little about the label."
        )
        return Advice("poor_model", f"{verdict} {missed.text if missed else hopeless}")
    return missed or (rising if pilot.rows < rows / 2 else None)


def _hardly_better(run: Run, own: Losses, trivial: Losses, where: str) -> str:
    degree = "no" if own.mean >= trivial.mean else "hardly"
    what = "the mean" if run.task == "regression" else "the commonest class"
    return (
        f"The model is {degree} better than always predicting {what}: {own.measure} {own} against {trivial}, {where}."
    )


def _cure(code: str, change: dict[str, Any], plain: Losses, cured: Losses, rows: int) -> str:
    settings = " and ".join(f"{name}={value!r}" for name, value in change.items())
    figures = f"{plain.measure} from {plain} to {cured} in cross-validation on {rows:,} rows"
    if code == "poor_model":
        return f"Set auto: one of its first guesses took {figures}."
    return f"Setting {settings} took {figures}; auto chooses such settings for you."


def _out_of_bag(run: Run, fit: Fit) -> tuple[Losses, Losses] | None:
    if not fit.out_of_bag:
        return None
    unseen, outputs = fit.out_of_bag.rows, fit.out_of_bag.outputs()
    known = np.isfinite(outputs).all(axis=1)
    if known.mean() < 0.5:
        return None
    weights = (unseen.weights * (1.0 if unseen.rows.weights is None else unseen.rows.weights))[known]
    rest = np.asarray(unseen.rows.y)[known], weights, measure_for(run, fit.params)
    return Losses.of(predictions(run, outputs[known]), *rest), Losses.of(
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
    return not glance.tried([{}])[0].clearly_beats(glance.trivial)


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
