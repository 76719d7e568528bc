"""The two backends, CPU and CUDA, behind one protocol. Importing this makes no CUDA call."""

import functools
import importlib.util

from kmdr_service.backends.protocol import Backend, Device
from kmdr_service.errors import DeviceUnavailable, InvalidInput
from kmdr_service.runtime.cupy_cache import ensure_cupy_cache


def has_gpu() -> bool:
    return _why_no_gpu() is None


def get_backend(device: Device = "auto") -> Backend:
    if device not in ("auto", "cpu", "cuda"):
        raise InvalidInput(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    if device == "cuda" and not has_gpu():
        raise DeviceUnavailable(f"device 'cuda' was asked for, but {_why_no_gpu()}; use 'cpu' or 'auto'")
    return _backend(device != "cpu" and has_gpu())


@functools.cache
def _why_no_gpu() -> str | None:
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed (it comes with the 'gpu' extra)"
    ensure_cupy_cache()
    import cupy

    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "there is no GPU"
    except RuntimeError as error:
        return f"no GPU is usable ({error})"


@functools.cache
def _backend(on_gpu: bool) -> Backend:
    if on_gpu:
        from kmdr_service.backends.cuda.backend import CudaBackend

        return CudaBackend()
    from kmdr_service.backends.cpu.backend import CpuBackend

    return CpuBackend()
