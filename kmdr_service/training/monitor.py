"""A training run's link to whoever started it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kmdr_service.errors import Cancelled
from kmdr_service.runtime.threads import check_siblings
from kmdr_service.training.report import Progress


@dataclass(frozen=True)
class Monitor:
    on_progress: Callable[[Progress], None] | None = None  # may be called from any thread
    is_cancelled: Callable[[], bool] | None = None
    # Refinement keeps its multipliers here and resumes from them. Workers must see the same path.
    checkpoints: Path | None = None

    def check(self) -> None:
        check_siblings()
        if self.is_cancelled and self.is_cancelled():
            raise Cancelled("training was cancelled")

    def progress(self, event: Progress) -> None:
        self.check()
        if self.on_progress:
            self.on_progress(event)
