"""How well a mean rule does, judged on a few training rows by the members that did not draw them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.model.one_vs_one import decide, later_class_sign, winners, with_other_own_pairs
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.mean_rule.partial_sums import PartialSum
from kmdr_service.training.problems import Problem
from kmdr_service.training.report import CurvePoint, OutOfBag


class Votes(NamedTuple):
    """`Predictor.votes` at the validation rows, by a model whose exact pairs did not see them."""

    scores: Floats
    own: Floats


@dataclass(frozen=True, eq=False)
class OutOfBagScores:
    """Only the pairs that a row's class is in can have drawn it. All others vote as in the model."""

    rows: ValidationRows
    problems: Sequence[Problem]  # those that are sampled
    sums: Sequence[PartialSum]  # one for each
    votes: Votes | None = None  # with three classes or more

    def own_outputs(self, levels: int = 64) -> Floats:
        """As `PairOutputs.own`, or the single output, by the first 2^(levels - 1) members; NaN where all drew a row."""
        rows = self.rows
        if not self.votes:
            [problem], [part] = self.problems, self.sums
            shift = part.rule(problem, rows.rows.weights).intercepts if rows.task == "one_class" else 0
            return part.unseen_scores(problem, levels)[:, None] + shift
        own, sign = self.votes.own.copy(), later_class_sign(rows.n_strata)
        for problem, part in zip(self.problems, self.sums, strict=True):
            scored, (first, second) = rows.of_strata(problem.strata), problem.strata
            own[scored, np.where(rows.strata[scored] == first, second - 1, first)] = sign * part.unseen_scores(
                problem, levels
            )
        return own

    def predictions(self, levels: int = 64) -> Floats:
        """As `decide` gives them; NaN where a row has none."""
        own = self.own_outputs(levels)
        if self.votes:
            chosen = winners(with_other_own_pairs(self.votes.scores, self.rows.strata, self.votes.own, own))
        else:
            chosen, _ = decide(self.rows.task, own)
        return np.where(np.isnan(own).any(axis=1), np.nan, chosen)

    def losses(self, levels: int = 64) -> Floats:
        return self.rows.losses(self.predictions(levels))

    def curve(self) -> list[CurvePoint]:
        members = min((part.members for part in self.sums), default=1)
        points = []
        for level in range((members - 1).bit_length() + 1):
            losses = self.losses(level + 1)
            # Where sub-samples hold most rows, the first few members leave too few unseen to judge by.
            if np.isfinite(losses).sum() >= (1 if 1 << level >= members else len(losses) / 5):
                points.append(CurvePoint(k=min(1 << level, members), score=self.rows.score(losses)))
        return points

    def summary(self) -> OutOfBag | None:
        losses = self.losses()
        rows, score, points = int(np.isfinite(losses).sum()), self.rows.score(losses), self.curve()
        if not rows:
            return None
        if self.rows.task == "regression":
            return OutOfBag(rows=rows, metric="rmse", curve=points, rmse=score)
        if self.rows.task == "one_class":
            return OutOfBag(rows=rows, metric="flagged", curve=points, flagged=score)
        return OutOfBag(rows=rows, metric="accuracy", curve=points, accuracy=score, recall=self.rows.recall(losses))
