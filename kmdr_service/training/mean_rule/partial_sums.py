"""Sums over members: what `solve` tasks return and `mean` tasks add up."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.solver.certificate import Certificate, StopReason
from kmdr_service.training.problems import Problem
from kmdr_service.training.rules import Rules, SolvedProblems, add_by_row
from kmdr_service.training.tasks import Usage


@dataclass(frozen=True, eq=False)
class PartialSum:
    """The sums of the multipliers, thresholds and out-of-bag scores of some members of one problem."""

    members: int
    rows: Array  # sorted row numbers
    beta: Floats
    threshold: float
    certificate: Certificate
    # (2, validation rows of its classes): the summed scores of the members that did not draw a row, and their count.
    # The key is the bit length of a member's number, so that the first 1, 2, 4 ... members can be told apart.
    unseen: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def join(cls, parts: Sequence["PartialSum"]) -> "PartialSum":
        if len(parts) == 1:
            return parts[0]
        rows, beta = add_by_row(np.concatenate([p.rows for p in parts]), np.concatenate([p.beta for p in parts]))
        unseen: dict[int, Floats] = {}
        for part in parts:
            for level, sums in part.unseen.items():
                unseen[level] = unseen[level] + sums if level in unseen else sums
        certificate = functools.reduce(Certificate.join, (part.certificate for part in parts))
        members, threshold = sum(part.members for part in parts), sum(part.threshold for part in parts)
        return cls(members, rows, beta, threshold, certificate, unseen)

    def unseen_scores(self, problem: Problem, levels: int = 64) -> Floats:
        """Each validation row's out-of-bag score by the first 2^(levels - 1) members; NaN where it has none."""
        total, count = sum(sums for level, sums in self.unseen.items() if level < levels)  # type: ignore[misc]
        with np.errstate(invalid="ignore"):
            return np.asarray(total / count * _unit(problem) + problem.target_offset)

    def rule(self, problem: Problem, validation_weights: Floats | None = None) -> Rules:
        """The mean of the members, in the user's units."""
        unit = _unit(problem) / self.members
        intercept = self.threshold * unit + problem.target_offset
        if problem.task == "one_class" and self.unseen:
            # A member's threshold suits only the rows that it saw, so the mean threshold would flag far too many.
            scores = self.unseen_scores(problem)
            known = np.isfinite(scores)
            weights = None if validation_weights is None else validation_weights[known]
            intercept = -float(np.quantile(scores[known], problem.params.nu, weights=weights, method="inverted_cdf"))
        return Rules.single(problem.output, self.rows, self.beta * unit, intercept)


@dataclass(frozen=True, eq=False)
class PartialSums:
    by_problem: dict[int, PartialSum]  # by the number of the problem in its fit
    usage: Usage


def merge(*parts: PartialSums) -> PartialSums:
    """The `mean` task. It adds in the members' order, so that their grouping changes nothing beyond rounding."""
    grouped: dict[int, list[PartialSum]] = {}
    for part in parts:
        for number, partial_sum in part.by_problem.items():
            grouped.setdefault(number, []).append(partial_sum)
    by_problem = {number: PartialSum.join(sums) for number, sums in grouped.items()}
    return PartialSums(by_problem, Usage.join([part.usage for part in parts]))


def mean_of(
    problems: Sequence[Problem], sums: Sequence[PartialSum], validation_weights: Floats | None = None
) -> SolvedProblems:
    own = list(zip(problems, sums, strict=False))
    certificate = functools.reduce(Certificate.join, (part.certificate for _, part in own))
    if any(part.members < problem.members for problem, part in own):
        certificate = replace(certificate, stop=StopReason.TIME)
    return SolvedProblems(
        Rules.join([part.rule(problem, validation_weights) for problem, part in own]), certificate, []
    )


def _unit(problem: Problem) -> float:
    """One class's multipliers add up to a share of the rows, so they grow from the sub-sample to the whole set."""
    return problem.subset_size / sum(problem.counts) if problem.task == "one_class" else problem.target_unit
