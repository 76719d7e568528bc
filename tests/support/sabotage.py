"""Faults to plant in a Dask worker, which imports this module."""

import os
import time
from pathlib import Path

from kmdr_service.backends import get_backend
from kmdr_service.cluster import scoring


def sabotage_solver(solves_before, gate, first_seconds):
    """After so many solves, the next waits until the file `gate` is removed or, without one, runs out of memory."""
    blocks = get_backend("cpu")._blocks  # which both a batch and a round go through
    calls = iter(range(solves_before + 1))

    def solve(*arguments):
        call = next(calls)
        time.sleep(0 if call else first_seconds)
        if call == solves_before:
            del blocks.solve
            if gate is None:
                raise MemoryError("tried to allocate 99 GB")
            _wait_at(gate)
        return type(blocks).solve(blocks, *arguments)

    blocks.solve = solve


def sabotage_scoring(gate):
    """The first task that scores other rows than a chunk's first waits until the file `gate` is removed."""
    original = scoring._score_rows

    def score_rows(work, monitor, index, start, stop):
        if start:
            scoring._score_rows = original
            _wait_at(gate)
        return original(work, monitor, index, start, stop)

    scoring._score_rows = score_rows


def _wait_at(gate):
    Path(gate).write_text(str(os.getpid()))
    while Path(gate).exists():
        time.sleep(0.02)
