"""The nodes of the KMDR graph as plain functions: `draw_sample`, `solve_sample`, and then `tally.merge`.

A refined output is the same graph with a single member that holds every row, and is solved in rounds.
"""

import dataclasses
import functools
import math
import os
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.sampling import distinct
from kmdr_service.runtime.jit import compiled
from kmdr_service.solver.certificate import Certificate, Stop
from kmdr_service.solver.entry import Solved, solve_in_blocks, solve_in_rounds
from kmdr_service.solver.kernel_matrix import KernelMatrix, fast_limit_for
from kmdr_service.solver.rounds import Goal
from kmdr_service.training.mean_rule.out_of_bag import ValidationRows
from kmdr_service.training.mean_rule.partial_sums import PartialSum, PartialSums, add_by_row
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.problems import Problem
from kmdr_service.training.progress import Journal

_TASK_VARIABLES = 1 << 19
_LEAST_COUNTED = 256  # variables; however small a member is, it has a score for every probe row
_TASK_ROW_BYTES = 512 << 20


class Piece(NamedTuple):
    number: int  # of the problem in its job
    problem: Problem
    members: range


@dataclass(frozen=True, eq=False)
class Setting:
    """What all the tasks of a job share."""

    transform: InputTransform
    goal: Goal
    largest_cost: float
    precise: bool = False  # float64, whether or not a task's own rows call for it
    probe: ValidationRows | None = None
    outputs: int | None = None  # of the model, if these solves make the final one and so report and keep their progress

    @classmethod
    def of(cls, problems: Sequence[Problem], transform: InputTransform, deadline: float) -> "Setting":
        params = problems[0].params
        gap = params.gap if params.refine and transform.kernel.is_definite else 0.0
        goal = Goal(params.tol, gap, deadline, params.pair_selection, params.random_state or 0)
        return cls(transform, goal, max(max(problem.costs) for problem in problems))

    def load(self, backend: Backend, rows: Chunk) -> KernelMatrix:
        largest_box = self.largest_cost * (1.0 if rows.weights is None else float(rows.weights.max()))
        return KernelMatrix(
            backend, rows.X, self.transform, 0.0 if self.precise else fast_limit_for(self.goal.tol, largest_box)
        )


@dataclass(frozen=True, eq=False)
class Sample:
    pieces: list[Piece]
    places: list[Array]  # for each piece, (members, rows): where its rows are in `rows`
    numbers: Array  # sorted: the number of each of `rows` in the data set
    rows: Chunk
    seconds: float = 0.0


def divide(problems: Sequence[Problem], dataset: Dataset, workers: int) -> list[list[Piece]]:
    """Deal the members out to tasks, in order: a task for each worker, and more where memory needs them."""
    per_task = problems[0].params.subsamples_per_task
    room = min(
        _TASK_VARIABLES, math.ceil(sum(p.members * max(p.variables, _LEAST_COUNTED) for p in problems) / workers)
    )
    if dataset.n_rows * dataset.n_features * 8 > _TASK_ROW_BYTES:
        room = min(room, _TASK_ROW_BYTES // (8 * dataset.n_features))
    tasks: list[list[Piece]] = []
    left = 0
    for number, problem in enumerate(problems):
        first, size = 0, 1 if per_task else max(problem.variables, _LEAST_COUNTED)
        while first < problem.members:
            if left <= 0:
                tasks.append([])
                left = per_task or room
            count = min(problem.members - first, math.ceil(left / size))
            tasks[-1].append(Piece(number, problem, range(first, first + count)))
            first, left = first + count, left - count * size
    return tasks


def draw_sample(dataset: Dataset, pieces: list[Piece]) -> Sample:
    began = time.perf_counter()
    draws = [piece.problem.draw(dataset, piece.members) for piece in pieces]
    numbers, flat = distinct(np.concatenate([draw.ravel() for draw in draws]), dataset.n_rows)
    parts = np.split(flat, np.cumsum([draw.size for draw in draws])[:-1])
    places = [part.reshape(draw.shape) for part, draw in zip(parts, draws, strict=True)]
    rows = dataset.load() if len(numbers) == dataset.n_rows else dataset.take(numbers)
    return Sample(pieces, places, numbers, rows, time.perf_counter() - began)


def solve_sample(backend: Backend, sample: Sample, setting: Setting, monitor: Monitor) -> PartialSums:
    monitor.check()
    began = time.perf_counter()
    work = setting.load(backend, sample.rows)
    return solve_loaded(work, sample, setting, monitor, time.perf_counter() - began)


def solve_loaded(
    work: KernelMatrix, sample: Sample, setting: Setting, monitor: Monitor, load_seconds: float = 0
) -> PartialSums:
    work.check_range()
    seconds, precise = defaultdict(float, sample=sample.seconds, load=load_seconds), work.rows.precise
    parts: dict[int, list[PartialSum]] = {}
    began = time.perf_counter()
    for piece, batch, solved, journal in _solve_pieces(work, sample, setting, monitor):
        solved_at = time.perf_counter()
        support = Groups.nonzero(batch.rows, solved.beta)
        places, beta = add_by_row(support.indices, support.coefficients[0])
        certificate = functools.reduce(Certificate.join, solved.certificates)
        tally = PartialSum(len(batch), sample.numbers[places], beta, float(solved.thresholds.sum()), certificate)
        added_at = time.perf_counter()
        if piece.problem.is_exact:
            tally.history.extend(journal.history if journal else [])
        elif setting.probe:
            tally.unseen.update(_unseen_sums(work, sample, setting.probe, piece, batch, support, solved.thresholds))
        parts.setdefault(piece.number, []).append(tally)
        seconds["refine" if journal and piece.problem.is_exact else "solve"] += solved_at - began
        seconds["mean"] += added_at - solved_at
        began = time.perf_counter()
        seconds["out_of_bag"] += began - added_at if tally.unseen else 0
    process = f"{platform.node()}:{os.getpid()}"
    return PartialSums(
        {number: PartialSum.join(tallies) for number, tallies in parts.items()},
        Counter({(stage, process): spent for stage, spent in seconds.items()}),
        frozenset([(work.backend.device, work.backend.description)]),
        frozenset([precise]),
    )


def _solve_pieces(
    work: KernelMatrix, sample: Sample, setting: Setting, monitor: Monitor
) -> Iterator[tuple[Piece, QPBatch, Solved, Journal | None]]:
    small, large = [], []
    for piece, places in zip(sample.pieces, sample.places, strict=True):
        if piece.members[0] and time.time() > setting.goal.deadline:
            continue  # out of time, and an earlier task has the problem's first member
        if piece.problem.variables <= work.backend.block_limit:
            small.append((piece, places))
        else:
            large += [(piece._replace(members=range(m, m + 1)), places[[i]]) for i, m in enumerate(piece.members)]
    if small:
        ends = np.cumsum([0] + [len(piece.members) for piece, _ in small]).tolist()
        spans = list(map(slice, ends[:-1], ends[1:]))
        batch = QPBatch.zeros(ends[-1], max(piece.problem.variables for piece, _ in small))
        for (piece, places), span in zip(small, spans, strict=True):
            piece.problem.fill(batch[span], places, sample.rows)
        certify = any(piece.problem.is_exact for piece, _ in small)
        solved = solve_in_blocks(work, batch, setting.goal, certify, monitor.check)
        for (piece, _), span in zip(small, spans, strict=True):
            yield (
                piece,
                batch[span],
                Solved(solved.beta[span], solved.thresholds[span], solved.certificates[span]),
                None,
            )
    for piece, places in large:
        if piece.members[0] and time.time() > setting.goal.deadline:
            continue
        monitor.check()
        batch = QPBatch.zeros(1, piece.problem.variables)
        piece.problem.fill(batch, places, sample.rows)
        is_output = piece.problem.is_exact and setting.outputs is not None
        journal = Journal(monitor, setting.goal, piece.problem.output if is_output else None, setting.outputs or 1)
        journal.resume(batch)
        result = solve_in_rounds(work, batch, setting.goal, journal)
        yield piece, batch, Solved(result.beta[None], np.array([result.threshold]), [result.certificate]), journal


def _unseen_sums(
    work: KernelMatrix,
    sample: Sample,
    probe: ValidationRows,
    piece: Piece,
    batch: QPBatch,
    support: Groups,
    thresholds: Floats,
) -> dict[int, Floats]:
    """See `PartialSum.unseen`."""
    scores = np.ascontiguousarray(work.sums(support, probe.rows.X)[:, 0])
    if piece.problem.task != "one_class":  # whose threshold is set from these scores
        scores += thresholds[:, None]
    probe_places = np.full(len(sample.numbers), -1)
    found = np.searchsorted(sample.numbers, probe.numbers).clip(max=len(sample.numbers) - 1)
    drawn = sample.numbers[found] == probe.numbers
    probe_places[found[drawn]] = np.flatnonzero(drawn)
    first, levels = piece.members[0], np.array([member.bit_length() for member in piece.members])
    sums = _add_unseen(scores, probe_places, batch.rows, piece.problem.variables, levels - levels[0])
    return dict(enumerate(sums, first.bit_length()))


@compiled
def _add_unseen(scores: Floats, probe_places: Array, rows: Array, length: int, levels: Array) -> Floats:
    sums, unseen = np.zeros((levels[-1] + 1, 2, scores.shape[1])), np.empty(scores.shape[1] + 1)
    for member in range(len(scores)):
        unseen[:] = 1
        for t in range(length):
            unseen[probe_places[rows[member, t]]] = 0  # -1, the spare last place, for a row outside the probe
        for row in range(scores.shape[1]):
            sums[levels[member], 0, row] += scores[member, row] * unseen[row]
            sums[levels[member], 1, row] += unseen[row]
    return sums


def joint_certificate(problems: Sequence[Problem], tallies: PartialSums) -> Certificate:
    parts = [tallies.by_problem[number] for number in range(len(problems))]
    certificate = functools.reduce(Certificate.join, (part.certificate for part in parts))
    complete = all(part.members == problem.members for part, problem in zip(parts, problems, strict=True))
    return certificate if complete else dataclasses.replace(certificate, stop=Stop.TIME)
