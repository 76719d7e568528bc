"""The progress of `auto` as a person follows it: no stage comes twice, and no fraction falls."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Plan
from kmdr_service.training.report import Progress

# Where the stages of the fit that judges the choice begin and end within the one stage "judge".
_JUDGING = dict.fromkeys(("solve", "refine", "refit"), (0.0, 0.4)) | {"calibrate": (0.4, 0.9), "test": (0.9, 1.0)}
_LATER_PASS = 0.8  # of what is left of the search, for a further pass such as the caller's own grid


def in_order(monitor: Monitor, plan: Plan) -> Monitor:
    """`monitor`, hearing of `search`, then `judge`, then the stages of the final fit."""
    if not plan.params.auto or not monitor.on_progress:
        return monitor
    return dataclasses.replace(monitor, on_progress=_Ordering(monitor.on_progress, judges=not plan.test_fraction))


class _Ordering:
    def __init__(self, tell: Callable[[Any], None], judges: bool) -> None:
        self._tell, self._judges, self._lock = tell, judges, threading.Lock()
        self._heard = Progress(stage="prepare", fraction=0.0)
        self._stage, self._fraction, self._search = "prepare", 0.0, (0.0, 1.0)

    def __call__(self, event: Progress) -> None:
        with self._lock:
            shown = self._translate(event)
            if shown["stage"] == self._stage:
                shown["fraction"] = max(shown["fraction"], self._fraction)
            self._heard, self._stage, self._fraction = event, shown["stage"], shown["fraction"]
            self._tell(shown)

    def _translate(self, event: Progress) -> dict[str, Any]:
        stage, fraction = event["stage"], event["fraction"]
        if self._heard["stage"] == "test" != stage:  # the choice has its scores, so this is the final fit
            self._judges = False
        if stage == "search":
            if not fraction and self._heard["fraction"]:
                self._search = self._fraction, self._fraction + _LATER_PASS * (1 - self._fraction)
            start, end = self._search
        elif self._judges and stage in _JUDGING:
            start, end = _JUDGING[stage]
        else:
            return dict(event)
        return {"stage": stage if stage == "search" else "judge", "fraction": start + fraction * (end - start)}
