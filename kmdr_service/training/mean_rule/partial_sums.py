"""Sums over members: what `solve` tasks return and `mean` tasks add up."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.solver.certificate import Certificate, GapPoint
from kmdr_service.training.problems import Problem


@dataclass(frozen=True, eq=False)
class Rule:
    """f(x) = sum_j coefficients[j] K(row rows[j], x) + intercept"""

    rows: Array
    coefficients: Floats
    intercept: float


@dataclass(frozen=True, eq=False)
class PartialSum:
    """Of some members of one problem."""

    members: int
    rows: Array  # sorted row numbers
    beta: Floats
    threshold: float
    certificate: Certificate
    # By the bit length of a member's number, so that the first 1, 2, 4 ... members can be told apart:
    # (2, probe rows), the sum of the scores of the members that did not draw the row, and how many they are.
    unseen: dict[int, Floats] = field(default_factory=dict)
    history: list[GapPoint] = field(default_factory=list)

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
        """The out-of-bag score of each probe row over the first 2^(levels - 1) members; NaN where there is none."""
        total, count = sum(sums for level, sums in self.unseen.items() if level < levels)  # type: ignore[misc]
        with np.errstate(invalid="ignore"):
            return np.asarray(total / count * _unit(problem) + problem.target_offset)

    def rule(self, problem: Problem, probe_weights: Floats | None = None) -> Rule:
        """The mean of the members, in the user's units."""
        unit = _unit(problem) / self.members
        intercept = self.threshold * unit + problem.target_offset
        if problem.task == "one_class" and self.unseen:
            # Each member's threshold suits the rows that it saw; their mean flags far too many others.
            scores = self.unseen_scores(problem)
            known = np.isfinite(scores)
            weights = None if probe_weights is None else probe_weights[known]
            intercept = -float(np.quantile(scores[known], problem.params.nu, weights=weights, method="inverted_cdf"))
        return Rule(self.rows, self.beta * unit, intercept)


@dataclass(frozen=True, eq=False)
class PartialSums:
    """By the number of the problem in its job, with a record of where and how the work was done."""

    by_problem: dict[int, PartialSum]
    seconds: Counter[tuple[str, str]]  # by stage and process
    devices: frozenset[tuple[str, str]]  # kind and description
    precisions: frozenset[bool]

    def longest(self, stage: str) -> float:
        """The most time that any one process spent on a stage."""
        return max((seconds for (name, _), seconds in self.seconds.items() if name == stage), default=0.0)


def merge(*parts: PartialSums) -> PartialSums:
    """Add in the order given, which is that of the members, so that the grouping changes nothing beyond rounding."""
    grouped: dict[int, list[PartialSum]] = {}
    for part in parts:
        for number, tally in part.by_problem.items():
            grouped.setdefault(number, []).append(tally)
    return PartialSums(
        {number: PartialSum.join(tallies) for number, tallies in grouped.items()},
        sum((part.seconds for part in parts), Counter()),
        frozenset().union(*(part.devices for part in parts)),
        frozenset().union(*(part.precisions for part in parts)),
    )


def add_by_row(rows: Array, beta: Floats) -> tuple[Array, Floats]:
    """Each row once, with the sum of its multipliers, unless that is zero."""
    if rows.max(initial=0) < 16 * len(rows):
        sums = np.bincount(rows, beta)
        numbers = np.flatnonzero(sums != 0)
        return numbers, sums.take(numbers).astype(np.float64, copy=False)
    numbers, places = np.unique(rows, return_inverse=True)
    sums = np.bincount(places, beta, len(numbers))
    return numbers[sums != 0], sums[sums != 0].astype(np.float64, copy=False)


def _unit(problem: Problem) -> float:
    """One class's multipliers add up to a share of the rows, so they grow from the sub-sample to the whole set."""
    return problem.subset_size / sum(problem.counts) if problem.task == "one_class" else problem.target_unit
