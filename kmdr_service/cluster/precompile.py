"""Fill the caches of compiled kernels, so that no job waits for a compiler. It needs no GPU.

python -m kmdr_service.cluster.precompile cpu 80 90a
"""

import argparse
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from kmdr_service.backends.protocol import Backend
from kmdr_service.runtime import jit
from kmdr_service.runtime.cupy_cache import cupy_cache

_LOWEST_PRIORITY = 19


def target_of(backend: Backend) -> str:
    if backend.device == "cpu":
        return "cpu"
    from kmdr_service.backends.cuda.launch import architecture

    return architecture()


def precompile(target: str) -> None:
    """For `cpu`, which is this machine's, or for a GPU architecture as NVRTC names it."""
    if target == "cpu":
        from kmdr_service.cluster.rehearsal import rehearse_everything_on_the_cpu

        rehearse_everything_on_the_cpu()
    else:
        from kmdr_service.backends.cuda.variants import compile_variants, every_variant

        compile_variants(target, every_variant(target))
    if record := _record(target):
        record.write_text("done")


@contextlib.contextmanager
def precompiling(backend: Backend) -> Iterator[None]:
    """Meanwhile, fill the backend's cache on idle cores, unless it is full or another process is filling it.

    That takes a process of its own: Numba would hold up this one's threads, and make a job wait for its turn.
    """
    with contextlib.ExitStack() as stack:
        for target in {target_of(backend), "cpu"}:  # some of a GPU's work, and of the readers', is Numba's too
            with contextlib.suppress(OSError):  # the cache cannot be written, or the lock is taken
                _start(target, stack)
        yield


def _start(target: str, stack: contextlib.ExitStack) -> None:
    import fcntl

    if not (record := _record(target)) or (record.exists() and record.stat().st_size):
        return
    with record.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which the child inherits
        command = [sys.executable, "-P", "-m", __name__, "--background", target]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, pass_fds=[lock.fileno()])
    stack.enter_context(child)
    stack.callback(child.kill)
    os.setpriority(os.PRIO_PROCESS, child.pid, _LOWEST_PRIORITY)
    threading.Thread(target=child.wait, name="kmdr-precompile", daemon=True).start()


def _record(target: str) -> Path | None:
    """A file in the target's cache, which is empty until all of this release's code is there."""
    folder = jit.cache_folder() if target == "cpu" else cupy_cache()
    return folder and folder / f"kmdr-{target}-{jit.package_digest()}.compiled"


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="+", help="cpu, or a compute capability: 75, 80, 86, 89, 90a, 100, 120")
    parser.add_argument("--background", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.background:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    for target in options.targets:
        precompile("90a" if target == "90" else target)


if __name__ == "__main__":
    main()
