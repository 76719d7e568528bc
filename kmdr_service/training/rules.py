"""Solved problems: rows, their coefficients and an intercept for each output of a model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.voting import classes_behind
from kmdr_service.data.sampling import distinct
from kmdr_service.model.one_vs_one import lay_out_by_class
from kmdr_service.solver.certificate import Certificate, GapPoint


@dataclass(frozen=True, eq=False)
class Rules:
    """Rules end to end, in the user's units. Each is `f(x) = sum_j coefficients[j] K(row rows[j], x) + intercept`."""

    outputs: Array  # of the model, in any order
    counts: Array  # of rows in each
    rows: Array
    coefficients: Floats
    intercepts: Floats
    steps: Array  # SMO's; 0 for a mean

    @classmethod
    def single(cls, output: int, rows: Array, coefficients: Floats, intercept: float) -> "Rules":
        return cls(
            np.array([output]), np.array([len(rows)]), rows, coefficients, np.array([intercept]), np.zeros(1, np.int64)
        )

    @classmethod
    def join(cls, parts: Sequence["Rules"]) -> "Rules":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def intercepts_in_order(self) -> Floats:
        return self.intercepts[np.argsort(self.outputs)]

    def in_order(self) -> "Rules":
        order = np.argsort(self.outputs)
        terms = Groups(np.append(0, np.cumsum(self.counts)), self.rows, self.coefficients[None]).take(order)
        return Rules(
            self.outputs[order],
            self.counts[order],
            terms.indices,
            terms.coefficients[0],
            self.intercepts[order],
            self.steps[order],
        )

    def by_class(self, n_rows: int) -> tuple[Array, Floats, Array]:
        """For all pairs of classes: the support vectors' rows by class, a model's `dual_coef`, and the counts."""
        support, places = distinct(self.rows, n_rows)
        order, dual_coef, sizes = lay_out_by_class(
            classes_behind(len(self)), self.outputs, self.counts, places, self.coefficients, len(support)
        )
        return support[order], dual_coef, sizes


class SolvedProblems(NamedTuple):
    rules: Rules
    certificate: Certificate
    history: list[GapPoint]  # the longest

    @classmethod
    def join(cls, parts: Sequence["SolvedProblems"]) -> "SolvedProblems":
        rules, certificates, histories = zip(*parts, strict=True)
        return cls(Rules.join(rules), functools.reduce(Certificate.join, certificates), max(histories, key=len))


def add_by_row(rows: Array, beta: Floats) -> tuple[Array, Floats]:
    """Each row once, with the sum of its multipliers, unless that is zero."""
    if rows.max(initial=0) < 16 * len(rows):
        sums = np.bincount(rows, beta)
        numbers = np.flatnonzero(sums != 0)
        return numbers, sums.take(numbers).astype(np.float64, copy=False)
    numbers, places = np.unique(rows, return_inverse=True)
    sums = np.bincount(places, beta, len(numbers))
    return numbers[sums != 0], sums[sums != 0].astype(np.float64, copy=False)
