"""From the mean rule on a sample of the rows to a refit's vectors and objective."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends import get_backend
from kmdr_service.backends.hessian import kernel_values
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.model.model import Model
from kmdr_service.model.one_vs_one import later_class_sign
from kmdr_service.solver.certificate import StopReason
from kmdr_service.solver.kernel_matrix import FAST_MAGNITUDE
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.labels import class_weights
from kmdr_service.training.params import Params
from kmdr_service.training.refit.loss import Loss
from kmdr_service.training.refit.objective import Objective, Stage

Method = Callable[[Run, Params, float], Fit]  # fits these parameters, without `max_vectors`, by a deadline
_DRAWN_ROWS = 16  # by the members, for each vector wanted
_LEAST_MEMBERS = 4
_STEPS_A_ROW = 100  # of a member; at a large C its vectors are known long before its multipliers
_CHOICE = 2  # times as many vectors as are wanted
_RESIDUAL_ROWS, _LEAST_WIDTH = 500, 1e-3  # of the target's deviation
_DIAGONAL_VECTORS = 32
# Rounding of the kernel values acts like a ridge in proportion to the total cost. This one keeps it from the scores.
_RIDGE = {False: 1e-10, True: 1e-14}  # by whether the rows need float64
_LEAST_RIDGE = 1e-9


def mean_rule_on(run: Run, rows: Chunk, params: Params, most: int, method: Method, deadline: float) -> Fit:
    """It has only to offer a choice of `most` vectors, so it starts with fewer members than k."""
    sample = MemoryDataset(Chunk(rows.X, rows.y, rows.weights), run.dataset.columns)
    statistics = SubsetStatistics(sample, RowSubset.of(sample, run.statistics.subset.by_class))
    run = Run(run.task, statistics, run.runner, dataclasses.replace(run.monitor, checkpoints=None))
    members = max(
        math.ceil(_DRAWN_ROWS * most / params.subsample_size / max(len(statistics.subset.sizes) / 2, 1)), _LEAST_MEMBERS
    )
    plain = {"refine": False, "probability": False, "n_subsamples": min(members, params.n_subsamples)}
    plain["max_steps"] = min(_STEPS_A_ROW * params.subsample_size, params.max_steps or 2**31 - 1)
    fit = method(run, params.model_copy(update=plain), deadline)
    is_final = members >= params.n_subsamples or fit.method == "exact" or fit.certificate.stop is StopReason.TIME
    if is_final or len(fit.model.support) >= min(_CHOICE * most, len(rows) / 2):
        return fit
    more = min(params.n_subsamples, math.ceil(2 * members * _CHOICE * most / max(len(fit.model.support), 1)))
    return method(run.quiet(), params.model_copy(update=plain | {"n_subsamples": more}), deadline)


@dataclass(frozen=True, eq=False)
class Vectors:
    places: Array  # among the sampled rows, by class
    strata: Array
    ranks: Array  # the order in which they were drawn

    @classmethod
    def draw(cls, mean_rule: Model, strata: Array, most: int, seed: int) -> "Vectors":
        """Up to `most` of its vectors, in proportion to |beta|. The first few are one of each class in `strata`."""
        keys = np.full(len(strata), np.inf)
        waits = np.random.default_rng(seed).exponential(size=len(strata))[mean_rule.support]
        keys[mean_rule.support] = waits / abs(mean_rule.dual_coef).sum(axis=0).clip(min=1e-300)
        order = np.argsort(keys, kind="stable")
        firsts = np.unique(strata[order], return_index=True)[1]
        others = np.flatnonzero(~np.isin(np.arange(len(mean_rule.support)), firsts))
        drawn = order[np.concatenate([firsts, others])[:most]]
        ranks = np.lexsort((drawn, strata[drawn]))
        return cls(drawn[ranks], strata[drawn[ranks]], ranks)


def objective_for(run: Run, params: Params, mean_rule: Fit, rows: Chunk, vectors: Vectors) -> Objective:
    """`rows` are those that the mean rule was fitted to."""
    sizes, kernel, loss, offset, unit = run.statistics.subset.sizes, mean_rule.kernel, Loss(), 0.0, 1.0
    if run.task == "classification":
        weights = class_weights(params, np.asarray(run.dataset.classes), sizes)
        total_weight = float(weights @ run.statistics.class_weights)
    else:
        target, weights = run.statistics.target, np.ones(1)
        total_weight = float(sizes.sum() * (1.0 if rows.weights is None else rows.weights.mean()))
        deviation = math.sqrt(target.variance[0]) or 1.0
        offset, unit = float(np.median(np.asarray(rows.y, np.float64))), deviation if params.scaling else 1.0
        loss = Loss(True, _width(run, mean_rule.model, rows) / unit, params.epsilon)

    X, backend = kernel.preparation.apply(rows[vectors.places].X), get_backend(run.runner.own_device)
    loaded = backend.load(X, kernel.transform, precise=True)
    precise = kernel.transform.kernel.magnitude(loaded.largest_square) > FAST_MAGNITUDE
    some = loaded.take(np.argsort(vectors.ranks)[:_DIAGONAL_VECTORS])
    diagonal = kernel_values(backend, some, some).diagonal()
    typical = float(np.median(diagonal) or diagonal.max() or 1.0)
    mean_weight = total_weight / float(sizes.sum())
    return Objective(
        loss=loss,
        strength=1 / (params.C * mean_weight),
        ridge=float(
            f"{typical * (_RIDGE[precise] * params.C * total_weight * typical / loss.width + _LEAST_RIDGE):.1e}"
        ),
        preparation=kernel.preparation,
        transform=kernel.transform,
        precise=precise,
        vectors=X,
        strata=vectors.strata,
        ranks=vectors.ranks,
        classes=run.dataset.classes if run.task == "classification" else None,
        class_costs=weights / mean_weight,
        target_offset=offset,
        target_unit=unit,
    )


def _width(run: Run, mean_rule: Model, rows: Chunk) -> float:
    """A regression has no margin, so its loss is rounded over a typical error, to the nearest power of two."""
    some = rows[np.arange(0, len(rows), len(rows) // _RESIDUAL_ROWS + 1)]
    y = np.asarray(some.y, np.float64)
    errors = abs(run.predictor(mean_rule).predict(some.X).labels - y)
    spread = np.median(abs(y - np.median(y))) or y.std() or 1.0
    return float(2.0 ** np.round(np.log2(max(np.median(errors), _LEAST_WIDTH * spread))))


def model_at(everything: Model, objective: Objective, stage: Stage, point: Floats) -> Model:
    """`everything` has all the vectors."""
    layout, used = objective.layout(stage), np.flatnonzero(objective.ranks < stage.vectors)
    scaled = later_class_sign(layout.outputs) * objective.target_unit * point
    return dataclasses.replace(
        everything,
        support_vectors=Chunk(everything.support_vectors)[used].X,
        dual_coef=scaled[layout.places],
        intercept=scaled[layout.intercepts] + objective.target_offset,
        class_sizes=np.bincount(objective.strata[used]),
        support=everything.support[used],
    )
