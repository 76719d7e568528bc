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
    """The median of `repeats` warm calls, or one if it is long; and the first call, which may have had to compile."""
    first, warm = once(work), once(work)
    more = [] if warm > LONG_SECONDS else [once(work) for _ in range(repeats - 1)]
    return statistics.median([warm, *more]), first


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
