"""The two backends, CPU and CUDA, behind one protocol. Importing this makes no CUDA call."""

import functools
import importlib.util
import logging

from kmdr_service.backends.driver import OLDEST_CAPABILITY, find_driver
from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.errors import DeviceUnavailable, InvalidInput
from kmdr_service.runtime.cupy_cache import ensure_cupy_cache

logger = logging.getLogger(__name__)


def has_gpu() -> bool:
    return why_no_gpu() is None


def get_backend(device: Device = "auto") -> Backend:
    """A CUDA backend stays on the GPU that is this thread's current one now."""
    if device not in ("auto", "cpu", "cuda"):
        raise InvalidInput(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    if device == "cpu":
        return _backend(None)
    if not (reason := why_no_gpu()):
        return _backend(_current_gpu())
    if device == "cuda":
        raise DeviceUnavailable(f"device 'cuda' was asked for, but {reason}; use 'cpu' or 'auto'")
    _warn_once(unused_gpu())
    return _backend(None)


def why_no_gpu() -> str | None:
    """Why this thread's current GPU cannot be used, and what to do about it."""
    return _why_no_cuda() or _why_too_old(_current_gpu())


def unused_gpu() -> str | None:
    """The warning for work that takes the CPU although this machine has a GPU."""
    if not (reason := why_no_gpu()) or not (driver := find_driver()) or not driver.gpus:
        return None
    return f"The CPU is used and not the {driver.gpus[0].name}, because {reason}. `kmdr doctor` says more."


@functools.cache
def _warn_once(text: str | None) -> None:
    if text:
        logger.warning(text)


def _current_gpu() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDevice())


@functools.cache
def _why_no_cuda() -> str | None:
    driver = find_driver()
    if driver and driver.gpus:
        if all(gpu.capability < OLDEST_CAPABILITY for gpu in driver.gpus):
            return _too_old(driver.gpus[0].capability)  # no installation would help
        if not driver.extra:
            return f"the driver runs only CUDA {driver.cuda[0]} (update it to 525 or newer)"
    extra = (driver and driver.extra) or "gpu"
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed (it comes with the '{extra}' extra)"
    ensure_cupy_cache()
    try:
        import cupy
        from cupy_backends.cuda.libs import nvrtc

        if driver and driver.gpus and (needed := nvrtc.getVersion()[0]) > driver.cuda[0]:
            return (
                f"the installed packages are for CUDA {needed} and the driver runs only CUDA {driver.cuda[0]} "
                f"(install the '{extra}' extra in a new environment)"
            )
        return None if cupy.cuda.runtime.getDeviceCount() else "there is no GPU"
    except (ImportError, OSError, RuntimeError) as error:
        remedy = f"; install the '{extra}' extra" if driver and driver.gpus else ""
        return f"no GPU is usable ({' '.join(str(error).split())[:300]}{remedy})"


@functools.cache
def _why_too_old(gpu: int) -> str | None:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(gpu)
    capability = properties["major"], properties["minor"]
    return _too_old(capability) if capability < OLDEST_CAPABILITY else None


def _too_old(capability: tuple[int, int]) -> str:
    found, needed = (f"{major}.{minor}" for major, minor in (capability, OLDEST_CAPABILITY))
    return f"the GPU has compute capability {found} and the kernels need {needed} (a T4 or newer)"


@functools.cache
def _backend(gpu: int | None) -> Backend:
    if gpu is not None:
        from kmdr_service.backends.cuda.sparse import CudaBackendWithSparse

        return CudaBackendWithSparse()
    from kmdr_service.backends.cpu.sparse import CpuBackendWithSparse

    return CpuBackendWithSparse()
