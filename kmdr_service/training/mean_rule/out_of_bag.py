"""How well a mean rule does, judged on a few training rows by the members that did not draw them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.model.one_vs_one import model_outputs
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.mean_rule.partial_sums import PartialSum
from kmdr_service.training.problems import Problem
from kmdr_service.training.report import CurvePoint, OutOfBag


@dataclass(frozen=True, eq=False)
class OutOfBagScores:
    rows: ValidationRows
    problems: Sequence[Problem]
    sums: Sequence[PartialSum]  # one for each problem

    def outputs(self, levels: int = 64) -> Floats:
        """(rows, outputs) by the first 2^(levels - 1) members, as a model gives them; NaN where all drew the row."""
        rows, outputs = self.rows, np.empty((len(self.problems), len(self.rows.numbers)))
        for output, problem, part in zip(outputs, self.problems, self.sums, strict=True):
            output[:] = part.unseen_scores(problem, levels)
            output += part.rule(problem, rows.rows.weights).intercept if rows.task == "one_class" else 0
        return model_outputs(outputs.T)

    def losses(self, levels: int = 64) -> Floats:
        return self.rows.losses(self.outputs(levels))

    def curve(self) -> list[CurvePoint]:
        members = min(part.members for part in self.sums)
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
