"""A job in memory: its latest record, and those who are watching it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kmdr_service.service.records import JobRecord
from kmdr_service.training.report import Progress


class LiveJob:
    def __init__(self, record: JobRecord) -> None:
        self.record = record
        self.stop = threading.Event()  # asks the work to give up
        self._is_suspended = False
        self._lock = threading.Lock()
        self._watchers: set[Callable[[], object]] = set()

    @property
    def is_over(self) -> bool:
        """Whether the record will change no more here: the job has ended, or the server is shutting down."""
        return self.record.is_final or self._is_suspended

    def suspend(self) -> None:
        self._is_suspended = True
        self.stop.set()
        self.update()

    def update(self, **changes: object) -> None:
        """Change the record, unless it is final."""
        with self._lock:
            if not self.record.is_final:
                self.record = self.record.model_copy(update=changes)
            for wake in self._watchers:
                wake()

    def rename(self, names: dict[str, Any]) -> None:
        with self._lock:
            self.record = self.record.model_copy(update=names)
        self.update()

    def report_progress(self, event: Progress) -> None:
        # Merge, so that an earlier stage's curves stay. Copy the lists, because training goes on adding to them.
        fresh = {name: list(value) if isinstance(value, list) else value for name, value in event.items()}
        self.update(progress=(self.record.progress or {}) | fresh)

    @contextmanager
    def watched(self, wake: Callable[[], object]) -> Iterator[None]:
        """`wake` is called from any thread after each change, and must not block."""
        with self._lock:
            self._watchers.add(wake)
        try:
            yield
        finally:
            with self._lock:
                self._watchers.discard(wake)
