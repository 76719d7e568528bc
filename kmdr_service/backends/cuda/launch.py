"""Compiling and launching kernels, and moving arrays to the GPU."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import cupy
import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cuda import compiler
from kmdr_service.backends.cuda.streams import is_beside_others, wait_for_stream
from kmdr_service.runtime.threads import spread

DeviceArray = Any
_STAGE_BYTES = 32 << 20
_QUEUED_BYTES = 64 << 10  # a larger copy from pageable memory holds up the thread, and so the solves beside it
_stages_lock, _allowance_lock = threading.Lock(), threading.Lock()
_Given = ParamSpec("_Given")
_Kept = TypeVar("_Kept")
current_device: Callable[[], int] = cupy.cuda.runtime.getDevice


def cached_by_device(most: int | None = None) -> Callable[[Callable[_Given, _Kept]], Callable[_Given, _Kept]]:
    """`lru_cache`, with an answer of its own for each GPU: a program may change the current one at any time."""

    def decorate(function: Callable[_Given, _Kept]) -> Callable[_Given, _Kept]:
        on_device: Any = functools.lru_cache(most)(lambda _, *given, **named: function(*given, **named))

        def cached(*given: _Given.args, **named: _Given.kwargs) -> _Kept:
            kept: _Kept = on_device(current_device(), *given, **named)
            return kept

        return functools.update_wrapper(cached, on_device, assigned=("cache_clear",), updated=())

    return decorate


class Kernels:
    """The kernels of one file: `kernels.name(grid, threads, *arguments)`.

    Arguments are not checked. An int goes as int32, a float as float64, and None as a null pointer.
    """

    def __init__(self, file: str, macros: dict[str, int]) -> None:
        self._module = cupy.RawModule(path=str(compiler.cached_cubin(file, architecture(), macros)))

    def __getattr__(self, name: str) -> Callable[..., None]:
        function = self._module.get_function(name)
        call = function.kernel  # the bare function, without RawKernel's checks on every launch
        allowed = 32 << 10  # bytes of shared memory that need no asking, beside a kernel's fixed arrays

        def launch(grid: int | tuple[int, ...], threads: int, *arguments: Any, shared: int = 0) -> None:
            nonlocal allowed
            if shared > allowed:
                with _allowance_lock:
                    function.max_dynamic_shared_size_bytes = most = max(shared, allowed)
                    allowed = most
            raw = tuple([np.int32(a) if type(a) is int else 0 if a is None else a for a in arguments])
            call((grid,) if isinstance(grid, int) else grid, (threads,), raw, shared)

        setattr(self, name, launch)
        return launch


@cached_by_device()
def kernels(file: str, **macros: int) -> Kernels:
    return Kernels(file, macros | ({"PORTABLE": 1} if _path() == "turing" else {}))


@functools.cache
def _path() -> str:
    """Tests set KMDR_CUDA_PATH to ampere or turing, to run the code for those GPUs on a newer one."""
    return os.environ.get("KMDR_CUDA_PATH", "")


def uses_hopper() -> bool:
    return architecture() == "90a" and not _path()


@cached_by_device()
def architecture() -> str:
    capability = str(cupy.cuda.Device().compute_capability)
    return "90a" if capability == "90" else capability


@cached_by_device()
def processors() -> int:
    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


def free_bytes() -> int:
    return int(cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes())


def ceil_div(count: int, each: int) -> int:
    return -(-int(count) // each)


def covering_grid(items: int, threads: int = 256) -> int:
    """For kernels whose threads stride over their items."""
    return max(1, min(ceil_div(items, threads), 16 * processors()))


def concatenate(parts: list[DeviceArray]) -> DeviceArray:
    """Of C-ordered arrays, by plain copies: CuPy's own would compile a kernel."""
    out = cupy.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    place = out.data
    for part in parts:
        place.copy_from_device_async(part.data, part.nbytes)
        place = place + part.nbytes
    return out


def upload(array: Array, dtype: Any = None) -> DeviceArray:
    host = np.ascontiguousarray(array, dtype)
    out = cupy.empty(host.shape, host.dtype)
    upload_into(out, host)
    return out


def upload_into(out: DeviceArray, host: Array) -> None:
    """Both are C-ordered, and alike in shape and type. The host's array may be changed as soon as this returns."""
    if host.nbytes > _STAGE_BYTES // 4:
        _copy_in_stages(host.reshape(-1).view(np.uint8), out.reshape(-1).view(np.uint8))
    elif host.nbytes > _QUEUED_BYTES and is_beside_others():
        sent = cupy.asarray(host)  # through CuPy's pool of page-locked buffers
        out.data.copy_from_device_async(sent.data, sent.nbytes)
    elif host.size:
        out.set(host)


def download(array: DeviceArray) -> Array:
    """Waits before it copies: a copy that waited by itself would hold up the solves beside this one."""
    wait_for_stream()
    return np.asarray(array.get())


@cached_by_device()
def _stages() -> list[tuple[Array, Any]]:
    """Each a buffer, and the event that says it has been sent."""
    buffers = (np.frombuffer(cupy.cuda.alloc_pinned_memory(_STAGE_BYTES), np.uint8, _STAGE_BYTES) for _ in range(2))
    return [(buffer, cupy.cuda.Event(disable_timing=True)) for buffer in buffers]


def _copy_in_stages(host: Array, device: DeviceArray) -> None:
    """Two page-locked buffers. All threads fill one while the other is on its way: the driver would use one thread."""
    with _stages_lock:
        stages = _stages()
        for first in range(0, len(host), _STAGE_BYTES):
            stages.reverse()
            (stage, sent), part = stages[0], host[first : first + _STAGE_BYTES]
            sent.synchronize()
            spread(functools.partial(_copy_span, part, stage), len(part), 1 / 16)
            device[first : first + len(part)].set(stage[: len(part)], cupy.cuda.get_current_stream())
            sent.record()


def _copy_span(source: Array, target: Array, start: int, stop: int) -> None:
    target[start:stop] = source[start:stop]
