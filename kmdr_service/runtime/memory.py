"""How much memory work may take, and how much freed memory a worker keeps for reuse."""

import ctypes
import platform

import psutil

from kmdr_service.errors import LimitExceeded

KEPT_DEVICE_MEMORY = 0.05  # of the whole: the front end predicts on the same GPU
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED, _MOST_KEPT = 16 << 20, 32 << 20


def check_fits_memory(n_bytes: int, what: str) -> None:
    # Half, because training makes a working copy.
    allowed = psutil.virtual_memory().available // 2
    if n_bytes > allowed:
        raise LimitExceeded(
            f"{what} would need {n_bytes / 1e9:,.1f} GB of memory, and {allowed / 1e9:,.1f} GB can be used"
        )


def reuse_freed_memory() -> None:
    """Under Dask's setting, glibc returns every block over 128 kB, and each round faults its arrays in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
