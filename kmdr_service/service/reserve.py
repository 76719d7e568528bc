"""Disk space that is held back, so that a cancellation or a deletion can be recorded when the disk is full."""

import os
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 4 << 20
# A little at a time, because a job or an upload may take whatever is not used at once.
_STEP_BYTES = 128 << 10


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def fill(self) -> None:
        """As far as there is room."""
        with suppress(OSError), self._path.open("ab") as file:
            file.write(os.urandom(max(0, RESERVE_BYTES - file.tell())))  # zeros would be compressed away

    def give_up_some(self) -> bool:
        """Whether any was left."""
        with suppress(OSError):
            if size := self._path.stat().st_size:
                os.truncate(self._path, max(0, size - _STEP_BYTES))
                return True
        return False
