"""What one refinement leaves behind as it runs: its history, progress events and a checkpoint."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.qp import QPBatch
from kmdr_service.solver.certificate import GapPoint
from kmdr_service.solver.rounds import Goal
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.report import Progress

CHECKPOINT_VERSION = 1
_CHECKPOINT_SECONDS = 1.0
_PROGRESS_SECONDS = 0.1
_MOST_POINTS = 200


class Journal:
    """An `Observer`. Give `output` only where the run is a whole output of the final model."""

    def __init__(self, monitor: Monitor, goal: Goal, output: int | None, outputs: int = 1) -> None:
        self._monitor, self._goal, self._output, self._outputs = monitor, goal, output, outputs
        self._points: list[GapPoint] = []
        self._every = 1
        self._told = self._saved = time.monotonic()
        self._fraction = 0.0
        self._path: Path | None = None
        if monitor.checkpoints and output is not None:
            self._path = monitor.checkpoints / f"beta-{output}.v{CHECKPOINT_VERSION}.npy"

    @property
    def history(self) -> list[GapPoint]:
        return list(self._points)

    def resume(self, qp: QPBatch) -> None:
        """Start the QP from its checkpoint, if it has a usable one."""
        if not self._path or not self._path.exists():
            return
        try:
            beta = np.load(self._path)
        except (ValueError, EOFError):  # cut short by a crash of the machine; starting again loses only time
            return
        if beta.shape == qp.p[0].shape and ((qp.lo[0] <= beta) & (beta <= qp.hi[0])).all():
            qp.beta[0] = beta

    def __call__(self, point: GapPoint, multipliers: Callable[[], Floats]) -> None:
        self._record(point)
        now = time.monotonic()
        if now - self._told > _PROGRESS_SECONDS:
            self._told = now
            self._tell(point)
        if self._path and now - self._saved > _CHECKPOINT_SECONDS:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(".partial.npy")
            np.save(draft, multipliers())
            draft.replace(self._path)
            self._saved = time.monotonic() + 20 * (time.monotonic() - now)  # at most a twentieth of the time

    def _record(self, point: GapPoint) -> None:
        """Evenly spaced rounds, and always the latest."""
        if self._points and (self._points[-1]["round"] % self._every or self._points[-1]["round"] == point["round"]):
            self._points.pop()
        if len(self._points) >= _MOST_POINTS:
            self._points, self._every = self._points[::2], 2 * self._every
        if point["round"]:  # before the first round there is no model, and no scale for its gap
            self._points.append(point)

    def _tell(self, point: GapPoint) -> None:
        if self._output is None:
            self._monitor.check()
            return
        # The gap falls about exponentially from 1; without a gap to reach, tol is met near a thousandth of itself.
        target = max(self._goal.gap, min(self._goal.tol, 1) / 1000)
        self._fraction = max(self._fraction, min(math.log(max(point["gap"], 1e-300)) / math.log(target), 0.99))
        fraction = (self._output + self._fraction) / self._outputs
        self._monitor.progress(Progress(stage="refine", fraction=fraction, refinement=self.history))
