"""Rows that a refit sets aside until its last passes. They show what its vectors buy, and calibrate it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.splits import NoSplit, Split, Splitter
from kmdr_service.model.predictor import Predictor
from kmdr_service.training.diagnostics.losses import Losses
from kmdr_service.training.report import Advice, RefitReport, SizeScore

_SHARE, _MOST_ROWS = 0.2, 20_000
_NOTABLE_ACCURACY, _NOTABLE_SQUARED_ERROR = 0.002, 0.02  # the second is a share of itself


def spare(splitter: Splitter, sizes: Array, most_rows: int) -> list[Array] | None:
    """Their ranks. A rare class gives more than its share, so that it can be scored. None if no row can be spared."""
    wanted = min(_MOST_ROWS, most_rows)
    counts = np.minimum(np.maximum(wanted * sizes / sizes.sum(), wanted / 4 / len(sizes)), _SHARE * sizes)
    try:
        ranks = splitter.spare(
            min(_SHARE, wanted / sizes.sum()), np.minimum(np.ceil(counts), sizes - 1).astype(np.int64)
        )
    except NoSplit:
        return None
    return ranks if any(map(len, ranks)) else None


def set_aside(splitter: Splitter, sizes: Array, most_rows: int) -> Split | None:
    ranks = spare(splitter, sizes, most_rows)
    return splitter.holding_out(ranks) if ranks else None


@dataclass(frozen=True, eq=False)
class HeldOut:
    rows: Chunk
    strata: Array
    weights: Floats  # a row's own, times the number of rows that it stands for
    measure: str  # as in `Losses`

    def losses(self, predicted: Array) -> Losses:
        return Losses.of(predicted, np.asarray(self.rows.y), self.weights, self.measure)

    def losses_of(self, predictor: Predictor) -> Losses:
        return self.losses(predictor.predict(self.rows.X).labels)

    def own_outputs(self, predictor: Predictor) -> Floats:
        """As in `PairOutputs.own`."""
        if len(predictor.model.intercept) == 1:
            return predictor.predict(self.rows.X).outputs
        return predictor.votes(self.rows.X, self.strata)[1]


@dataclass(frozen=True, eq=False)
class Refitted:
    """What a refit knows beyond its model."""

    report: RefitReport
    notes: list[Advice]
    held_out: HeldOut | None = None
    # Of the held-out rows, by the largest model that was fitted without them.
    losses: Losses | None = None
    own_outputs: Floats | None = None


def metric_name(measure: str) -> Literal["accuracy", "balanced_accuracy", "rmse"]:
    return "rmse" if measure == "RMSE" else "accuracy" if measure == "accuracy" else "balanced_accuracy"


def size_score(vectors: int, losses: Losses | None) -> SizeScore:
    if not losses or not np.isfinite(losses.mean):
        return SizeScore(vectors=vectors)
    return SizeScore(vectors=vectors, score=losses.mean**0.5 if losses.measure == "RMSE" else 1 - losses.mean)


def is_notably_ahead(losses: Losses, rival: Losses, standard_errors: float) -> bool:
    lead, error = losses.lead_over(rival)
    notable = _NOTABLE_SQUARED_ERROR * rival.mean if losses.measure == "RMSE" else _NOTABLE_ACCURACY
    return lead > max(notable, standard_errors * error)


def still_rising(scored: dict[int, Losses], has_more: bool) -> list[Advice]:
    """`scored` is by the number of vectors. `has_more` says whether the mean rule had more to give."""
    losses = list(scored.values())
    if len(losses) < 2 or not (
        is_notably_ahead(losses[-1], losses[-2], 1) and is_notably_ahead(losses[-1], losses[0], 2)
    ):
        return []
    trend = "RMSE is still falling" if losses[0].measure == "RMSE" else f"{losses[0].measure} is still rising"
    figures = ", ".join(f"{it} at {vectors:,}" for vectors, it in scored.items())
    cure = "Raise max_vectors, or train" if has_more else "The mean rule gave no more; train"
    text = f"Held-out {trend} with the number of vectors: {figures}. {cure} the exact SVM, with refine alone."
    return [Advice("needs_vectors", text)]


def behind_exact(vectors: int, losses: Losses, exact_vectors: int, exact: Losses) -> list[Advice]:
    if not is_notably_ahead(exact, losses, 2):
        return []
    text = (
        f"The exact SVM has {exact_vectors:,} vectors, which is more than max_vectors. Its held-out {exact.measure} is "
        f"{exact}, against {losses} with {vectors:,}. Raise max_vectors, or leave it out."
    )
    return [Advice("needs_vectors", text)]
