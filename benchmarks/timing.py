"""How every benchmark reads the clock and prints."""

import statistics
import time
from collections.abc import Callable

LONG_SECONDS = 10


def once(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def timed(work: Callable[[], object], repeats: int = 5) -> tuple[float, float]:
    """The median of `repeats` calls after a first one, and the time of that first one, which stands alone if long."""
    first = once(work)
    return first if first > LONG_SECONDS else statistics.median(once(work) for _ in range(repeats)), first


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
