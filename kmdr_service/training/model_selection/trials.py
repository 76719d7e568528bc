"""The `validate` task. Exact fits share launches across folds and kernels, and start from the last smaller C."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Backend
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Observer
from kmdr_service.training.mean_rule.members import sum_members
from kmdr_service.training.mean_rule.partial_sums import mean_of, merge
from kmdr_service.training.model_selection.outputs import PairsAt, outputs_at
from kmdr_service.training.model_selection.posed import Posed, Solved, solve_posed
from kmdr_service.training.model_selection.scoring import score_outputs
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import MAX_SUBSAMPLES
from kmdr_service.training.posing import Strata
from kmdr_service.training.problems import Problems
from kmdr_service.training.progress import SolvingProgress
from kmdr_service.training.rules import Rules, SolvedProblems
from kmdr_service.training.tasks import Share, SolverSetup, TaskRows, Usage, divide
from kmdr_service.training.whole import solve_whole

_KEPT_DRAWS = 8
_POSED_VARIABLES = 1 << 23  # more, as with hundreds of classes, are solved a part at a time


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of parameters on one fold."""

    candidate: int
    fold: int
    kernel: int  # equal for the trials that can share a kernel matrix
    setup: SolverSetup
    problems: Problems
    stand_ins: Problems | None  # the mean rule's, for a refinement that may run out of time
    rows: Array  # the fold's rows, which the problems leave out

    @property
    def can_be_posed(self) -> bool:
        if self.problems.params.formulation == "nu":  # shared launches and warm starts are for one sum
            return False
        return bool(self.problems.is_exact.all() and self.problems.variables.sum() <= _POSED_VARIABLES)


@dataclass(frozen=True, eq=False)
class TrialTask:
    chains: list[list[Trial]]  # each differs in C alone, which rises
    scoring: str | None  # None asks for the outputs themselves
    seconds_each: float
    own_pairs: bool  # of the outputs, only those of `PairOutputs.own`
    last_start: float  # on the job's clock: no trial begins after it, but for the first of all
    is_first: bool


Outcome = tuple[Floats, bool]  # a trial's score or outputs, and whether it converged
Fitted = tuple[Trial, KernelMatrix, Rules, bool]  # the last is whether it converged


def run_trials(backend: Backend, dataset: Dataset, task: TrialTask, monitor: Monitor) -> list[Outcome | None]:
    """For each trial of each chain, unless there was no time for it."""
    trials = [trial for chain in task.chains for trial in chain]
    if worked() > task.last_start and not task.is_first:
        return [None] * len(trials)
    fits, results = _Fits(backend, dataset, monitor), {}
    warm = [chain for chain in task.chains if chain[0].can_be_posed and task.seconds_each == math.inf]
    cold = [trial for chain in task.chains if chain not in warm for trial in chain]

    def judge(fitted: Iterator[Fitted]) -> None:
        for trial, kernel, rules, converged in fitted:
            monitor.check()
            results[trial] = (_result(task, trial, kernel, rules, dataset, fits.rows), converged)
            if worked() > task.last_start:
                return

    kernels, variables = [fits.kernel_for(chain[0]) for chain in warm], [chain[0].problems.variables for chain in warm]
    if len(warm) > 1 and not any(kernels[0].fits_a_block(it.min()) for it in variables):
        # QPs in rounds share no launches, so no chain need wait for the slowest of each wave.
        widest = int(max(it.max() for it in variables))
        side_by_side = kernels[0].backend.side_by_side
        side_by_side(lambda number: judge(fits.warm([warm[number]])), len(warm), kernels[0].rows, widest)
    else:
        judge(fits.warm(warm))
    judge(fits.cold(cold, task.seconds_each))
    return list(map(results.get, trials))


def _result(task: TrialTask, trial: Trial, kernel: KernelMatrix, rules: Rules, dataset: Dataset, rows: Chunk) -> Floats:
    outputs = (PairsAt if len(rules) > 1 else outputs_at)(kernel, rules, trial.rows)
    classes = dataset.classes if trial.problems.task == "classification" else None
    y = trial.rows[:0] if rows.y is None else rows.y[trial.rows]
    if task.scoring:
        weights = None if rows.weights is None else rows.weights[trial.rows]
        return np.array(score_outputs(task.scoring, trial.problems.params, classes, y, outputs, weights))
    if isinstance(outputs, np.ndarray):
        return outputs
    return outputs.own(np.searchsorted(np.asarray(classes), y)) if task.own_pairs else outputs.all()


class _Fits:
    def __init__(self, backend: Backend, dataset: Dataset, monitor: Monitor) -> None:
        self._backend, self._dataset, self._monitor, self.rows = backend, dataset, monitor, dataset.load()
        self._drawn: dict[object, Array] = {}
        self._kernels: dict[int, KernelMatrix] = {}

    def kernel_for(self, trial: Trial) -> KernelMatrix:
        if trial.kernel not in self._kernels:
            self._kernels[trial.kernel] = trial.setup.load(self._backend, self.rows, Usage())
        return self._kernels[trial.kernel].held_to(trial.setup.fast_limit(self.rows))

    def warm(self, chains: Sequence[list[Trial]]) -> Iterator[Fitted]:
        """The first trial of every chain at once, then the second, and so on."""
        latest: dict[int, Solved] = {}
        for place in range(max(map(len, chains), default=0)):
            wave = {number: chain[place] for number, chain in enumerate(chains) if place < len(chain)}
            kernels = {(it.kernel, it.setup.largest_cost): self.kernel_for(it) for it in wave.values()}
            for stopping in dict.fromkeys(trial.setup.stopping for trial in wave.values()):
                alike = {number: trial for number, trial in wave.items() if trial.setup.stopping == stopping}
                fits = [
                    (kernels[trial.kernel, trial.setup.largest_cost], self._posed(trial, latest.get(number)))
                    for number, trial in alike.items()
                ]
                latest |= zip(alike, solve_posed(fits, stopping, Observer(self._monitor.check)), strict=True)
                for (number, trial), (kernel, _) in zip(alike.items(), fits, strict=True):
                    yield trial, kernel, latest[number].rules(), latest[number].converged

    def _posed(self, trial: Trial, before: Solved | None) -> Posed:
        if before and trial.problems.task != "one_class":
            return before.posed.at(trial.problems.params.C, before)
        return Posed.of(trial.problems, self._dataset, self.rows, self._backend.block_limit)

    def cold(self, trials: Sequence[Trial], seconds_each: float) -> Iterator[Fitted]:
        """Mean rules, whose members fill launches by themselves, and fits against the clock."""
        for _, group in itertools.groupby(trials, lambda trial: (trial.kernel, trial.setup.stopping)):
            alike = list(group)
            setup = max((trial.setup for trial in alike), key=lambda setup: setup.largest_cost)
            kernel = setup.load(self._backend, self.rows, Usage())
            for some in [alike] if seconds_each == math.inf else [[trial] for trial in alike]:
                solved = self._solve(kernel, setup, [trial.problems for trial in some], seconds_each)
                for trial, (rules, converged) in zip(some, solved, strict=True):
                    if not converged and trial.stand_ins and not trial.stand_ins.is_exact.all():
                        [(rules, _)] = self._solve(kernel, setup, [trial.stand_ins], seconds_each)
                    yield trial, kernel, rules, converged

    def _solve(
        self, kernel: KernelMatrix, setup: SolverSetup, fits: list[Problems], seconds: float
    ) -> Iterator[tuple[Rules, bool]]:
        """Each fit's rules, and whether they converged."""
        stopping, monitor = dataclasses.replace(setup.stopping, deadline=worked() + seconds), self._monitor
        sampled = [list(problems.take(~problems.is_exact)) for problems in fits]
        everything, rows = list(itertools.chain(*sampled)), self.rows
        tasks = divide(everything, range(MAX_SUBSAMPLES), len(rows), setup, workers=1) if everything else []
        batches = (TaskRows(shares, list(map(self._draw, shares)), np.arange(len(rows)), rows) for shares in tasks)
        sums = merge(*(sum_members(kernel, batch, stopping, None, monitor) for batch in batches)).by_problem
        numbers = itertools.count()
        for problems, own in zip(fits, sampled, strict=True):
            parts = [mean_of(own, [sums[next(numbers)] for _ in own])] if own else []
            if whole := problems.take(problems.is_exact):
                strata = Strata.of(whole, self._dataset)
                parts.append(solve_whole(kernel, whole, strata, rows, stopping, SolvingProgress(monitor)))
            rules, certificate, _ = SolvedProblems.join(parts)
            yield rules, certificate.stop.converged

    def _draw(self, share: Share) -> Array:
        """Values of C in one fold draw the same rows."""
        problem = share.problem
        key = (problem.subset, problem.output, problem.counts, share.members)
        if key not in self._drawn:
            if len(self._drawn) >= _KEPT_DRAWS:
                self._drawn.clear()
            self._drawn[key] = problem.draw(self._dataset, share.members)
        return self._drawn[key]
