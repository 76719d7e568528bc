"""The one place that chooses a way to train."""

import dataclasses
import functools
import math

from kmdr_service.backends import get_backend
from kmdr_service.runtime.clock import worked
from kmdr_service.runtime.threads import thread_count
from kmdr_service.training.exact import fit_exact
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.mean_rule.fit import fit_mean_rule
from kmdr_service.training.params import Params
from kmdr_service.training.problems import problems_for
from kmdr_service.training.refit.fit import fit_refit

_COMPARED_ROWS, _LEAST_COMPARED_ROWS = 8000, 500
_COMPARED_TERMS = 1e10  # of products, for each CPU thread: about a quarter of a second
_MEAN_RULE_SECONDS = 1.0  # the least time that the mean rule is given as a stand-in for an unfinished refinement


def fit_model(run: Run, params: Params, deadline: float, is_scored: bool = True) -> Fit:
    """Fit `params` to the run's training rows. `is_scored` says whether a refit is to score itself on held-out rows."""
    method = functools.partial(_fit_dual, FittedKernel.fit(params, run.statistics))
    return fit_refit(run, params, method, deadline, is_scored) if params.max_vectors else method(run, params, deadline)


def _fit_dual(kernel: FittedKernel, run: Run, params: Params, deadline: float) -> Fit:
    """The mean rule or the exact SVM. A refinement that stops short gives way to a better mean rule."""
    unrefined = params.model_copy(update={"refine": False})

    def fit(params: Params, deadline: float) -> Fit:
        problems = problems_for(run.task, params, run.statistics)
        method = fit_exact if problems.are_plainly_exact else fit_mean_rule
        return method(run, problems, kernel, deadline)

    def mean_rule(seconds: float) -> Fit:
        return fit(unrefined, worked() + max(seconds, _MEAN_RULE_SECONDS))

    if not params.refine or (sampled := problems_for(run.task, unrefined, run.statistics)).is_exact.all():
        return fit(params, deadline)
    # Under a time limit a long refinement may need the mean rule to fall back on, and there will be no time afterwards.
    is_long = deadline < math.inf and sampled.sizes.max() > 4 * params.subsample_size
    plain = mean_rule((deadline - worked()) / 2) if is_long else None
    began, refined = worked(), fit(params, deadline)
    if refined.certificate.stop.converged:
        return refined
    return _better(run, refined, plain or mean_rule(min(worked() - began, deadline - worked())))


def _better(run: Run, unfinished: Fit, plain: Fit) -> Fit:
    """Points on the way to the optimum can predict far worse than the mean rule. Keep one only if surely better."""
    size = _COMPARED_ROWS
    if get_backend(run.runner.own_device).device == "cpu":
        terms = (len(unfinished.model.support) + len(plain.model.support)) * (run.dataset.row_values + 14)
        size = min(size, max(_LEAST_COMPARED_ROWS, int(_COMPARED_TERMS * thread_count() / max(terms, 1))))
    rows, nu = run.validation_rows(plain.params, size), plain.params.nu
    losses, plain_losses = (rows.losses_of(run.predictor(fit.model)) for fit in (unfinished, plain))
    if run.task == "one_class":  # where the aim is to flag a share of nu, and less is no better
        better = abs(rows.mean(losses) - nu) < abs(rows.mean(plain_losses) - nu)
    else:
        lead, error = rows.lead(losses, plain_losses)
        better = lead >= 3 * error
    return unfinished if better else dataclasses.replace(plain, certificate=unfinished.certificate)
