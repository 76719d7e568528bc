"""Where the exact SVM would not fit its time or memory: whether `auto` refits, and how many vectors it can afford."""

import bisect
import math
from dataclasses import dataclass, replace

from kmdr_service.backends.kernels import Kernel
from kmdr_service.errors import LimitExceeded
from kmdr_service.runtime.clock import worked
from kmdr_service.training.auto.budget import share_of, wants_mean_rule, way_to_train
from kmdr_service.training.fit import Run
from kmdr_service.training.methods import fit_model
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.refit.fit import held_out_rows
from kmdr_service.training.refit.held_out import is_notably_ahead, set_aside
from kmdr_service.training.refit.limits import largest_that_fits, parts_of
from kmdr_service.training.refit.rows import share_fraction
from kmdr_service.training.sample_run import sample_run

# Work is counted as for the exact SVM: in kernel values times (features + 14).
_SUMS = 24  # over all rows and vectors, in all the passes; about half of them need only the share
_HESSIAN_WORK = 30  # for each M³
_EXACT_SUMS, _EXACT_SECONDS = 2, 120  # of the largest exact fit: its sums over rows², and its time on one core or GPU
_MARGIN = 0.7  # of its time that a fit is planned to take
_LEAST_VECTORS, _MOST_VECTORS = 100, 32_000  # the first is for a pair of classes
_MOST_CLASSES = 16  # with more, each pair has too few of the vectors
_TRIAL_SCALE, _TRIAL_SHARE = 4, 0.1  # times fewer rows and vectors; the most of the time for each of the two fits
_TRIAL_ROWS_A_VECTOR = 200  # more add little
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class RefitBudget:
    features: int
    work: float  # without a deadline
    rate: float  # of work in a second
    least: int  # vectors
    most: int
    is_forced: bool  # since the exact SVM does not fit in memory

    def work_of(self, rows: int, vectors: int) -> float:
        sums = _SUMS * (1 + share_fraction(rows, vectors)) / 2
        return sums * rows * vectors * (self.features + 14.0) + _HESSIAN_WORK * vectors**3

    def vectors_for(self, rows: int, seconds: float) -> int | None:
        """To two digits. None if too few to be worth it."""
        work = self.work if seconds == math.inf else _MARGIN * self.rate * seconds
        count = bisect.bisect(range(1, min(self.most, rows)), work, key=lambda it: self.work_of(rows, it))
        count = max(count, min(self.least, self.most) * self.is_forced)
        return count - count % 10 ** max(len(str(count)) - 2, 0) if count >= self.least or self.is_forced else None


def refit_budget(
    run: Run,
    given: Params,
    params: Params,
    features: int,
    exact_rows: tuple[float, float],
    seconds: float,
    deadline: float,
) -> RefitBudget | None:
    """None if the last fit, which has `seconds`, is to be another kind.

    `exact_rows` are the most for an exact fit without a deadline, and in that time.
    """
    sizes, kernel = run.statistics.subset.sizes, Kernel(params.kernel, 1.0, params.degree, params.coef0)
    if given.max_vectors or wants_mean_rule(given) or len(sizes) > _MOST_CLASSES or not kernel.is_definite:
        return None
    rows, is_forced = int(sizes.sum()), not _exact_fits_in_memory(run, params)
    if rows <= max(exact_rows[1], given.subsample_size) and not is_forced:
        return None
    work, parts = _EXACT_SUMS * exact_rows[0] ** 2 * (features + 14), parts_of(run.dataset, run.task)
    most = min(_MOST_VECTORS, largest_that_fits(parts, run.runner.device_bytes() / 2))
    budget = RefitBudget(features, work, work / _EXACT_SECONDS, _LEAST_VECTORS * max(parts // 2, 1), most, is_forced)
    return budget if is_forced else _after_trial(run, given, params, budget, exact_rows[1], seconds, deadline)


def _exact_fits_in_memory(run: Run, params: Params) -> bool:
    try:
        run.runner.check_memory(run.dataset, Plan(task=run.task, params=params.model_copy(update={"refine": True})))
    except LimitExceeded:
        return False
    return True


def _after_trial(
    run: Run, given: Params, params: Params, budget: RefitBudget, exact_rows: float, seconds: float, deadline: float
) -> RefitBudget | None:
    """Few vectors cannot hold an intricate boundary, and sub-samples then do better. So both are tried, small."""
    rows = int(run.statistics.subset.sizes.sum())
    if not (vectors := budget.vectors_for(rows, seconds)):
        return None
    vectors, exact_rows = vectors // _TRIAL_SCALE, exact_rows / _TRIAL_SCALE
    small = sample_run(run, params, int(min(rows / _TRIAL_SCALE, max(_TRIAL_ROWS_A_VECTOR * vectors, 2 * exact_rows))))
    if not (split := set_aside(small.splitter(params), small.statistics.subset.sizes, rows)):
        return budget
    inner, unseen = small.on(split.train), held_out_rows(small, params, small.dataset.take(split.rows))
    plain = params.model_copy(update={"class_weight": None, "probability": False, "threshold": None})

    began = worked()
    refit = plain.model_copy(update={"refine": False, "max_vectors": vectors})
    fit = fit_model(inner, refit, share_of(deadline, _TRIAL_SHARE), is_scored=False)
    rate = budget.work_of(inner.dataset.n_rows, vectors) / max(worked() - began, 1e-3)
    rival = plain.model_copy(update=way_to_train(given, rows // _TRIAL_SCALE, exact_rows))
    fits = fit, fit_model(inner, rival, share_of(deadline, _TRIAL_SHARE))
    losses, rival_losses = (unseen.losses_of(run.predictor(it.model)) for it in fits)
    if not fit.certificate.stop.converged or is_notably_ahead(rival_losses, losses, _STANDARD_ERRORS):
        return None
    return replace(budget, rate=rate)
