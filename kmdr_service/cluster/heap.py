"""Lets a worker reuse the memory of freed arrays.

Dask starts workers so that glibc returns every freed block over 128 kB to the system. Each round of refinement would
then fault all its arrays in again.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED, _MOST_KEPT = 16 << 20, 32 << 20


def reuse_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
