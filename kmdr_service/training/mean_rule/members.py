"""The `solve` task of the mean rule: solve some members, and add up their multipliers and out-of-bag scores."""

import math
from collections.abc import Iterator

import numpy as np

from kmdr_service.arrays import Array, Floats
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
    for group in _solved_together(kernel, drawn, stopping.deadline < math.inf):
        group = [(share, places) for share, places in group if not share.members[0] or worked() <= stopping.deadline]
        if not group:
            continue
        with usage.timing("solve"):
            qp, spans = pose([(share.problem, places) for share, places in group], drawn.rows)
            solution = solve(kernel, qp, stopping, None, Observer(monitor.check), certify=False)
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
                    scores = np.ascontiguousarray(kernel.for_scores().sums(support, validation.rows.X[scored])[:, 0])
                    if share.problem.task != "one_class":  # whose threshold is set from these scores
                        scores += own.thresholds[:, None]
                    part.unseen.update(
                        _unseen_sums(scores, drawn.numbers, validation.numbers[scored], share, qp.rows[span])
                    )
            parts.setdefault(share.number, []).append(part)
    return PartialSums({number: PartialSum.join(sums) for number, sums in parts.items()}, usage)


def _solved_together(kernel: KernelMatrix, drawn: TaskRows, is_timed: bool) -> Iterator[list[tuple[Share, Array]]]:
    """The members that fit a block, in runs between which to look at a deadline, and then each larger one alone."""
    draws = list(zip(drawn.shares, drawn.places, strict=True))
    small = [(share, places) for share, places in draws if kernel.fits_a_block(share.problem.variables)]
    if small:
        widest, members = max(share.problem.variables for share, _ in small), sum(len(places) for _, places in small)
        yield from _runs(small, qps_between_checks(kernel, widest) if is_timed else members)
    yield from _runs(
        [(share, places) for share, places in draws if not kernel.fits_a_block(share.problem.variables)], 1
    )


def _runs(draws: list[tuple[Share, Array]], members: int) -> Iterator[list[tuple[Share, Array]]]:
    run, room = list[tuple[Share, Array]](), members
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
