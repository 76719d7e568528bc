"""Exact fits that are made only to be scored: posed once, solved many at a time, and never turned into a model."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.qp import QPBatch
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.solver.certificate import Solution
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.solver.together import WIDTH_CLASSES, solve_together, warm_start
from kmdr_service.training.posing import Strata, pose_whole, rules_of
from kmdr_service.training.problems import Problems
from kmdr_service.training.rules import Rules


@dataclass(frozen=True, eq=False)
class Posed:
    """The problems of one model as QPs: a batch for each class of width, and for each QP too large for a block."""

    problems: Problems
    batches: list[QPBatch]
    outputs: list[Array]  # for each batch, the problem behind each QP
    C: float

    @classmethod
    def of(cls, problems: Problems, dataset: Dataset, rows: Chunk, block_limit: int) -> "Posed":
        """`rows` are all those of the data set."""
        widths, strata = problems.variables, Strata.of(problems, dataset)
        kinds = np.where(widths <= block_limit, np.searchsorted(WIDTH_CLASSES, widths), -1 - np.arange(len(widths)))
        outputs = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        batches = [pose_whole(problems.take(part), strata, rows) for part in outputs]
        return cls(problems, batches, outputs, problems.params.C)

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
        return all(it.certificate.stop.converged for it in self.solutions)

    def rules(self) -> Rules:
        parts = zip(map(self.posed.problems.take, self.posed.outputs), self.posed.batches, self.solutions, strict=True)
        return Rules.join([rules_of(*part) for part in parts]).in_order()


def solve_posed(fits: Sequence[tuple[KernelMatrix, Posed]], stopping: Stopping, observer: Observer) -> list[Solved]:
    jobs = [(kernel, qp) for kernel, posed in fits for qp in posed.batches]
    solutions = iter(solve_together(jobs, stopping, observer))
    return [Solved(posed, [next(solutions) for _ in posed.batches]) for _, posed in fits]
