"""How much memory work may take, and how much freed memory a worker keeps for reuse."""

import contextlib
import ctypes
import functools
import platform
from pathlib import Path

import psutil

from kmdr_service.errors import LimitExceeded

KEPT_DEVICE_MEMORY = 0.05  # of the whole: the front end predicts on the same GPU
WORKER_SHARE = 0.95  # of its limit, past which Dask kills a worker
SURELY_FITS = 16 << 20  # bytes that are not worth asking about
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED, _MOST_KEPT = 16 << 20, 32 << 20
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which version 2 leaves empty: its folder, its limit, its use, and its count of cached files.
_CONTROLLERS = {
    "": ("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
_worker_limit = 0


def set_worker_limit(n_bytes: int | None) -> None:
    """This process is a Dask worker with this limit."""
    global _worker_limit
    _worker_limit = n_bytes or 0


def total_bytes() -> int:
    """The memory of the host, or of the container if that is less."""
    return min([int(psutil.virtual_memory().total), *(limit for limit, _, _ in _limited_groups())])


def available_bytes() -> int:
    """What this process can still take: the least that the host, its container and its Dask worker have left."""
    left = [psutil.virtual_memory().available]
    for limit, folder, controller in _limited_groups():
        _, _, used, cached = _CONTROLLERS[controller]
        with contextlib.suppress(OSError):
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            left.append(limit - int((folder / used).read_text()) + sum(int(counts.get(name, 0)) for name in cached))
    if _worker_limit:
        left.append(WORKER_SHARE * _worker_limit - psutil.Process().memory_info().rss)
    return max(0, int(min(left)))


@functools.cache
def _limited_groups() -> list[tuple[int, Path, str]]:
    """Each control group with a limit, from this process's own up to the root, which is all that a container sees."""
    found = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _CONTROLLERS:
            own, (root, limit, *_) = Path(path.lstrip("/")), _CONTROLLERS[controller]
            for folder in (_GROUPS / root / part for part in (own, *own.parents)):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    found.append((int((folder / limit).read_text()), folder, controller))
    return [group for group in found if group[0] < psutil.virtual_memory().total]


def check_fits_memory(n_bytes: int, what: str) -> None:
    if n_bytes > SURELY_FITS:
        check_room(n_bytes, available_bytes() // 2, what)  # half, because training makes a working copy


def check_room(n_bytes: int, room: float, what: str, ending: str = "") -> None:
    if n_bytes > room:
        raise LimitExceeded(f"{what} would need {_size(n_bytes)} of memory, and {_size(room)} can be used{ending}")


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{max(n_bytes, 0) / 1e6:.0f} MB"


def reuse_freed_memory() -> None:
    """Under Dask's setting, glibc returns every block over 128 kB, and each round faults its arrays in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
