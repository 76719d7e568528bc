"""The `validate` task. Exact fits share launches across folds and kernels, and start from the last smaller C."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Backend
from kmdr_service.data.dataset import Dataset
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Observer
from kmdr_service.training.exact import solve_problems
from kmdr_service.training.mean_rule.members import sum_members
from kmdr_service.training.mean_rule.partial_sums import merge
from kmdr_service.training.model_selection.posed import Posed, Solved, outputs_at, solve_posed
from kmdr_service.training.model_selection.scoring import score_outputs
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.problems import Problem, Rule, Rules
from kmdr_service.training.tasks import Share, SolverSetup, TaskRows, Usage, divide

_KEPT_DRAWS = 8
_POSED_VARIABLES = 1 << 23  # more, as with hundreds of classes, are solved a part at a time


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of parameters on one fold."""

    candidate: int
    fold: int
    kernel: int  # equal for the trials that can share a kernel matrix
    setup: SolverSetup
    problems: list[Problem]
    stand_ins: list[Problem]  # the mean rule's, for a refinement that may run out of time
    rows: Array  # the fold's rows, which the problems leave out

    @property
    def can_be_posed(self) -> bool:
        return (
            all(it.is_exact for it in self.problems) and sum(it.variables for it in self.problems) <= _POSED_VARIABLES
        )


@dataclass(frozen=True, eq=False)
class TrialTask:
    chains: list[list[Trial]]  # each differs in C alone, which rises
    scoring: str | None  # None asks for the outputs themselves
    seconds_each: float


Fitted = tuple[Trial, KernelMatrix, Rules, bool]  # the last is whether it converged


def run_trials(backend: Backend, dataset: Dataset, task: TrialTask, monitor: Monitor) -> list[tuple[Floats, bool]]:
    """For each trial of each chain: its score or outputs, and whether it converged."""
    fits, results = _Fits(backend, dataset, monitor), {}
    warm = [chain for chain in task.chains if chain[0].can_be_posed and task.seconds_each == math.inf]
    cold = [trial for chain in task.chains if chain not in warm for trial in chain]
    for trial, kernel, rules, converged in itertools.chain(fits.warm(warm), fits.cold(cold, task.seconds_each)):
        monitor.check()
        result = outputs_at(kernel, rules, trial.rows)
        if task.scoring:
            params, rows = trial.problems[0].params, fits.rows
            classes = dataset.classes if trial.problems[0].task == "classification" else None
            weights = None if rows.weights is None else rows.weights[trial.rows]
            result = np.array(
                score_outputs(task.scoring, params, classes, np.asarray(rows.y)[trial.rows], result, weights)
            )
        results[trial] = (result, converged)
    return [results[trial] for chain in task.chains for trial in chain]


class _Fits:
    def __init__(self, backend: Backend, dataset: Dataset, monitor: Monitor) -> None:
        self._backend, self._dataset, self._monitor, self.rows = backend, dataset, monitor, dataset.load()
        self._drawn: dict[object, Array] = {}

    def warm(self, chains: Sequence[list[Trial]]) -> Iterator[Fitted]:
        """The first trial of every chain at once, then the second, and so on."""
        latest: dict[int, Solved] = {}
        for place in range(max(map(len, chains), default=0)):
            wave = {number: chain[place] for number, chain in enumerate(chains) if place < len(chain)}
            setups = {(it.kernel, it.setup.largest_cost): it.setup for it in wave.values()}
            kernels = {key: setup.load(self._backend, self.rows, Usage()) for key, setup in setups.items()}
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
        if before and trial.problems[0].task != "one_class":
            return before.posed.at(trial.problems[0].params.C, before)
        places = [problem.draw(self._dataset, range(1)) for problem in trial.problems]
        return Posed.of(trial.problems, places, self.rows, self._backend.block_limit)

    def cold(self, trials: Sequence[Trial], seconds_each: float) -> Iterator[Fitted]:
        """Mean rules, whose members fill launches by themselves, and fits against the clock."""
        for _, group in itertools.groupby(trials, lambda trial: (trial.kernel, trial.setup.stopping)):
            alike = list(group)
            setup = max((trial.setup for trial in alike), key=lambda setup: setup.largest_cost)
            kernel = setup.load(self._backend, self.rows, Usage())
            everything = [problem for trial in alike for problem in trial.problems]
            together = iter(self._solve(kernel, setup, everything, math.inf) if seconds_each == math.inf else [])
            for trial in alike:
                solved = list(itertools.islice(together, len(trial.problems)))
                solved = solved or self._solve(kernel, setup, trial.problems, seconds_each)
                converged = all(done for _, done in solved)
                if trial.stand_ins and not converged:
                    solved = self._solve(kernel, setup, trial.stand_ins, seconds_each)
                yield trial, kernel, Rules.join([rule for rule, _ in solved]), converged

    def _solve(
        self, kernel: KernelMatrix, setup: SolverSetup, problems: list[Problem], seconds: float
    ) -> list[tuple[Rule, bool]]:
        """Each problem's rule, and whether it converged."""
        stopping, monitor = dataclasses.replace(setup.stopping, deadline=worked() + seconds), self._monitor
        batches = (
            TaskRows(shares, list(map(self._draw, shares)), np.arange(len(self.rows)), self.rows)
            for shares in divide(problems, len(self.rows), setup, workers=1)
        )
        if all(problem.is_exact for problem in problems):
            solved = [it for batch in batches for it in solve_problems(kernel, batch, stopping, monitor)]
            return [(it.rule, it.certificate.stop.converged) for it in solved]
        sums = merge(*(sum_members(kernel, batch, stopping, None, monitor) for batch in batches)).by_problem
        parts = [(problem, sums[number]) for number, problem in enumerate(problems)]
        return [(part.rule(p), part.certificate.stop.converged and part.members == p.members) for p, part in parts]

    def _draw(self, share: Share) -> Array:
        """Values of C in one fold draw the same rows."""
        problem = share.problem
        key = (problem.subset, problem.output, problem.counts, share.members)
        if key not in self._drawn:
            if len(self._drawn) >= _KEPT_DRAWS:
                self._drawn.clear()
            self._drawn[key] = problem.draw(self._dataset, share.members)
        return self._drawn[key]
