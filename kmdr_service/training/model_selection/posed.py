"""Exact fits that are made only to be scored: posed once, solved many at a time, and never turned into a model."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import DeviceRows, Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.data.chunks import Chunk
from kmdr_service.model.one_vs_one import join_class_sums, model_outputs
from kmdr_service.model.predictor import TILE_BYTES
from kmdr_service.solver.certificate import Solution
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.solver.together import WIDTH_CLASSES, solve_together, warm_start
from kmdr_service.training.problems import Problem, Rules, pose


@dataclass(frozen=True, eq=False)
class Posed:
    """The problems of one model as QPs: a batch for each class of width, and for each QP too large for a block."""

    problems: Sequence[Problem]
    batches: list[QPBatch]
    outputs: list[Array]  # for each batch, the problem behind each QP
    C: float

    @classmethod
    def of(cls, problems: Sequence[Problem], places: Sequence[Array], rows: Chunk, block_limit: int) -> "Posed":
        """`places` is (1, size) for each problem: where its rows are in `rows`."""
        widths = np.array([problem.variables for problem in problems])
        kinds = np.where(widths <= block_limit, np.searchsorted(WIDTH_CLASSES, widths), -1 - np.arange(len(widths)))
        outputs = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        batches = [pose([(problems[i], places[i]) for i in part.tolist()], rows)[0] for part in outputs]
        return cls(problems, batches, outputs, problems[0].params.C)

    def at(self, C: float, start: "Solved | None") -> "Posed":
        """With another C, starting from a solution on the same rows if one is given."""
        growth = C / self.C
        batches = [dataclasses.replace(qp, lo=qp.lo * growth, hi=qp.hi * growth) for qp in self.batches]
        if start:
            batches = [
                dataclasses.replace(qp, beta=warm_start(qp, earlier, C / start.posed.C))
                for qp, earlier in zip(batches, start.solutions, strict=True)
            ]
        return dataclasses.replace(self, batches=batches, C=C)


@dataclass(frozen=True, eq=False)
class Solved:
    posed: Posed
    solutions: list[Solution]  # one for each batch

    @property
    def converged(self) -> bool:
        return all(certificate.stop.converged for it in self.solutions for certificate in it.certificates)

    def rules(self) -> Rules:
        posed, first = self.posed, self.posed.problems[0]
        parts = [Groups.nonzero(qp.rows, it.beta) for qp, it in zip(posed.batches, self.solutions, strict=True)]
        outputs = np.concatenate(posed.outputs)
        owners = np.repeat(outputs, np.concatenate([np.diff(part.starts) for part in parts]))
        order = np.argsort(owners, kind="stable")
        return Rules(
            np.bincount(owners, minlength=len(outputs)),
            np.concatenate([part.indices for part in parts])[order],
            np.concatenate([part.coefficients[0] for part in parts])[order] * first.target_unit,
            np.concatenate([it.thresholds for it in self.solutions])[np.argsort(outputs)] * first.target_unit
            + first.target_offset,
        )


def solve_posed(fits: Sequence[tuple[KernelMatrix, Posed]], stopping: Stopping, observer: Observer) -> list[Solved]:
    jobs = [(kernel, qp) for kernel, posed in fits for qp in posed.batches]
    solutions = iter(solve_together(jobs, stopping, observer))
    return [Solved(posed, [next(solutions) for _ in posed.batches]) for _, posed in fits]


def outputs_at(kernel: KernelMatrix, rules: Rules, rows: Array) -> Floats:
    """(rows, outputs), signed as a model's are, at these rows of the kernel matrix."""
    groups = Groups.single(rules.rows, rules.coefficients)
    if len(rules.counts) > 1:  # by class, each kernel value serves all the pairs that its vector is in
        support, dual_coef, sizes = rules.by_class(len(kernel.rows))
        groups = Groups(np.concatenate([[0], np.cumsum(sizes)]), support, dual_coef)
    expansion, step = kernel.backend.expansion(kernel.rows, groups), max(1, TILE_BYTES // (32 * len(rules.counts)))

    def tile(queries: DeviceRows) -> Floats:
        return join_class_sums(expansion.evaluate(queries)).T

    sums = [tile(kernel.rows.take(rows[first : first + step])) for first in range(0, len(rows), step)]
    return model_outputs(np.concatenate(sums) + rules.intercepts)
