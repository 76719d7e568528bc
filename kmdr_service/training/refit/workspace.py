"""What one process keeps between the passes of a refit, and the two things that it can be asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Backend
from kmdr_service.data.dataset import Dataset
from kmdr_service.runtime.clock import worked
from kmdr_service.runtime.threads import serial_blas
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.refit.descent import Descent, Factors, Stepper
from kmdr_service.training.refit.limits import check_room_for, hessian_bytes
from kmdr_service.training.refit.objective import Basis, Objective, Part, Stage
from kmdr_service.training.refit.passes import KeptBlocks, Total
from kmdr_service.training.refit.rows import Block, Rows, Used
from kmdr_service.training.refit.sample import LoadedSample, Sample


class OutOfTime(Exception):
    """The deadline passed during a pass or a step, which is then of no use."""


@dataclass(frozen=True, eq=False)
class Step:
    """What the process with the Hessians is asked. Without a descent, it is to start one from a first guess."""

    stage: Stage
    deadline: float
    descent: Descent | None = None
    sums: Floats | None = None
    tolerance: float = 0.0
    lacks_held_out: bool = False  # whether those rows are still to be added to the sums


class Crew(Protocol):
    """Those who work on one refit: this process, or a cluster's workers. Both methods may raise OutOfTime."""

    def sum(self, stage: Stage, point: Floats, deadline: float) -> Floats:
        """`Basis.loss_and_gradient` of all rows."""

    def step(self, step: Step) -> Descent: ...


class Workspace:
    """All that it keeps can be made again, so losing it, or copying it without its contents, costs only time."""

    def __init__(self, objective: Objective, rows: Rows) -> None:
        self.objective, self.rows = objective, rows
        self.clear()

    def clear(self) -> None:
        self._basis: Basis | None = None
        self._kept: KeptBlocks | None = None
        self._stepper: Stepper | None = None
        self._factors: Factors | None = None
        self._sample: LoadedSample | None = None

    def __reduce__(self) -> tuple[type, tuple[Objective, Rows]]:
        return Workspace, (self.objective, self.rows)

    @property
    def kept(self) -> set[Block]:
        return set(self._kept.parts) if self._kept else set()

    def sum(
        self,
        backend: Backend,
        stage: Stage,
        point: Floats,
        blocks: Sequence[Block],
        read: Callable[[Block], Used],
        check: Callable[[], None],
    ) -> Total:
        basis = self._basis_for(backend, stage)
        self._kept = self._kept or KeptBlocks(self.rows, backend.free_bytes(), self._matrix_bytes)
        return self._kept.sum(basis, point, blocks, read, check)

    def step(self, backend: Backend, sample: Sample, step: Step, check: Callable[[], None]) -> Descent:
        basis = self._basis_for(backend, step.stage)
        if not self._sample:
            check_room_for(len(self.objective.ranks), self.objective.parts, backend.free_bytes(), self._matrix_bytes)
            parts = Part.all_of(backend, self.objective, sample.rows, sample.is_held_out)
            self._sample = LoadedSample(sample, parts, self.objective.loss)
        self._factors = self._factors or Factors.none(basis.layout)
        self._stepper = self._stepper or Stepper(basis, self._sample, self._factors)
        with serial_blas():  # once, since it costs as much as a small Hessian
            if step.descent is None or step.sums is None:
                return Descent.at(self._stepper.first_guess(check), basis.layout.outputs)
            sums = step.sums + self._stepper.held_out_sums(step.descent.trial) if step.lacks_held_out else step.sums
            return self._stepper.advance(step.descent, sums, step.tolerance, check)

    @property
    def task_bytes(self) -> int:
        """About the most that a task adds to what is kept."""
        largest = max(block.stop - block.start for block in self.rows.blocks)
        return self._matrix_bytes + int(largest * self.rows.row_bytes)

    @property
    def _matrix_bytes(self) -> int:
        return hessian_bytes(self.objective.layout(Stage(len(self.objective.ranks), True)).sizes)

    def _basis_for(self, backend: Backend, stage: Stage) -> Basis:
        if self._basis and self.rows.blocks_of(self._basis.stage) is not self.rows.blocks_of(stage):
            self._kept = None  # the share makes room
        if self._basis and self._basis.stage.vectors != stage.vectors:
            self._factors = None
        if not self._basis or self._basis.stage != stage:
            self._stepper, self._basis = None, Basis(backend, self.objective, stage)
        return self._basis


def checking(monitor: Monitor, deadline: float) -> Callable[[], None]:
    def check() -> None:
        monitor.check()
        if worked() > deadline:
            raise OutOfTime

    return check


@dataclass(frozen=True, eq=False)
class LocalCrew:
    backend: Backend
    dataset: Dataset
    workspace: Workspace
    sample: Sample
    monitor: Monitor

    def sum(self, stage: Stage, point: Floats, deadline: float) -> Floats:
        rows, check = self.workspace.rows, checking(self.monitor, deadline)
        blocks, read = rows.blocks_of(stage), rows.reader(self.dataset.chunk)
        return self.workspace.sum(self.backend, stage, point, blocks, read, check).value

    def step(self, step: Step) -> Descent:
        return self.workspace.step(self.backend, self.sample, step, checking(self.monitor, step.deadline))
