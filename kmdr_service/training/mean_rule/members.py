"""The `solve` task of the mean rule: solve some members, and add up their multipliers and out-of-bag scores."""

import math
from collections.abc import Iterator

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.shared import sharing, suits_sharing
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.runtime.clock import worked
from kmdr_service.runtime.jit import compiled
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.smo_batches import qps_between_checks
from kmdr_service.solver.solve import solve
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.training.diagnostics.validation_rows import ValidationRows
from kmdr_service.training.mean_rule.partial_sums import PartialSum, PartialSums
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.posing import pose
from kmdr_service.training.rules import add_by_row
from kmdr_service.training.tasks import Share, SolverSetup, TaskRows, Usage

_Draws = list[tuple[Share, Array]]  # each with the places of its members' rows


def solve_members(
    backend: Backend, drawn: TaskRows, setup: SolverSetup, validation: ValidationRows | None, monitor: Monitor
) -> PartialSums:
    monitor.check()
    usage = Usage()
    kernel = setup.load(backend, drawn.rows, usage)
    usage.devices.add((backend.device, backend.description, kernel.rows.precise or kernel.is_rough))
    sums = sum_members(kernel, drawn, setup.stopping, validation, monitor)
    return PartialSums(sums.by_problem, Usage.join([drawn.usage, usage, sums.usage]))


def sum_members(
    kernel: KernelMatrix, drawn: TaskRows, stopping: Stopping, validation: ValidationRows | None, monitor: Monitor
) -> PartialSums:
    """`kernel` is over `drawn.rows`. Out of time, only the first member of each problem is still solved."""
    usage, parts = Usage(), dict[int, list[PartialSum]]()
    for matrix, group in _solved_together(kernel, drawn, stopping.deadline, monitor):
        group = [(share, places) for share, places in group if not share.members[0] or worked() <= stopping.deadline]
        if not group:
            continue
        with usage.timing("solve"):
            qp, spans = pose([(share.problem, places) for share, places in group], drawn.rows)
            solution = solve(matrix, qp, stopping, None, Observer(monitor.check), certify=False)
        for (share, _), span in zip(group, spans, strict=True):
            with usage.timing("mean"):
                own, support = solution[span], Groups.nonzero(qp.rows[span], solution.beta[span])
                places, beta = add_by_row(support.indices, support.coefficients[0])
                part = PartialSum(
                    len(own.beta), drawn.numbers[places], beta, float(own.thresholds.sum()), own.certificate
                )
            if validation:
                with usage.timing("out_of_bag"):
                    scored = validation.of_strata(share.problem.strata)
                    scores = np.ascontiguousarray(matrix.for_scores().sums(support, validation.rows.X[scored])[:, 0])
                    if share.problem.task != "one_class":  # whose threshold is set from these scores
                        scores += own.thresholds[:, None]
                    part.unseen.update(
                        _unseen_sums(scores, drawn.numbers, validation.numbers[scored], share, qp.rows[span])
                    )
            parts.setdefault(share.number, []).append(part)
    return PartialSums({number: PartialSum.join(sums) for number, sums in parts.items()}, usage)


def _solved_together(
    kernel: KernelMatrix, drawn: TaskRows, deadline: float, monitor: Monitor
) -> Iterator[tuple[KernelMatrix, _Draws]]:
    """The members that fit a block, in runs between which to look at a deadline, and then each larger one alone.

    A problem whose members gain by sharing their kernel values has runs and a kernel matrix of its own.
    """
    small, large = _Draws(), _Draws()
    for share, places in zip(drawn.shares, drawn.places, strict=True):
        if not kernel.fits_a_block(share.problem.variables):
            large.append((share, places))
        elif suits_sharing(kernel.rows, places) and worked() < deadline:
            own = kernel.for_scores().twin()
            own.rows = sharing(own.rows, places, monitor.check)
            yield from _small_runs(own, [(share, places)], deadline)
        else:
            small.append((share, places))
    if small:
        yield from _small_runs(kernel, small, deadline)
    yield from ((kernel, run) for run in _runs(large, 1))


def _small_runs(kernel: KernelMatrix, draws: _Draws, deadline: float) -> Iterator[tuple[KernelMatrix, _Draws]]:
    widest, members = max(share.problem.variables for share, _ in draws), sum(len(places) for _, places in draws)
    return (
        (kernel, run) for run in _runs(draws, qps_between_checks(kernel, widest) if deadline < math.inf else members)
    )


def _runs(draws: _Draws, members: int) -> Iterator[_Draws]:
    run, room = _Draws(), members
    for share, places in draws:
        while len(places):
            run.append((share._replace(members=share.members[:room]), places[:room]))
            share, places, room = share._replace(members=share.members[room:]), places[room:], room - len(run[-1][1])
            if not room:
                yield run
                run, room = [], members
    yield run


def _unseen_sums(scores: Floats, numbers: Array, scored: Array, share: Share, rows: Array) -> dict[int, Floats]:
    """`PartialSum.unseen`, from the members' `scores` of the row numbers `scored`, and their `rows` in `numbers`."""
    validation_places = np.full(len(numbers), -1)
    found = np.searchsorted(numbers, scored).clip(max=len(numbers) - 1)
    is_drawn = numbers[found] == scored
    validation_places[found[is_drawn]] = np.flatnonzero(is_drawn)
    levels = np.array([member.bit_length() for member in share.members])
    sums = _add_unseen(scores, validation_places, rows, share.problem.variables, levels - levels[0])
    return dict(enumerate(sums, int(levels[0])))


@compiled
def _add_unseen(scores: Floats, validation_places: Array, rows: Array, length: int, levels: Array) -> Floats:
    sums, unseen = np.zeros((levels[-1] + 1, 2, scores.shape[1])), np.empty(scores.shape[1] + 1)
    for member in range(len(scores)):
        unseen[:] = 1
        for t in range(length):  # a row that is no validation row has -1, the spare last place
            unseen[validation_places[rows[member, t]]] = 0
        for row in range(scores.shape[1]):
            sums[levels[member], 0, row] += scores[member, row] * unseen[row]
            sums[levels[member], 1, row] += unseen[row]
    return sums
