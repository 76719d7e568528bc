"""What NVIDIA's driver says of itself and its GPUs. It needs no CuPy, and creates no CUDA context."""

import ctypes
import functools
import sys
from typing import Any, NamedTuple

OLDEST_CAPABILITY = (7, 5)  # Turing, the first with the matrix instructions that the kernels use
_COMPUTE_MODE, _MAJOR, _MINOR = 20, 75, 76  # of CUdevice_attribute
_EXCLUSIVE_PROCESS = 3


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    is_exclusive: bool  # only one process at a time may use it


class Driver(NamedTuple):
    cuda: tuple[int, int]  # the newest version that it runs
    gpus: list[Gpu]  # those that CUDA_VISIBLE_DEVICES leaves

    @property
    def extra(self) -> str | None:
        """The extra of this package that suits it."""
        return "gpu" if self.cuda[0] >= 13 else "gpu-cu12" if self.cuda[0] == 12 else None


def _library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@functools.cache
def find_driver() -> Driver | None:
    try:
        cuda = _library()
    except OSError:
        return None

    def ask(function: Any, *arguments: int) -> int:
        answer = ctypes.c_int()
        function(ctypes.pointer(answer), *arguments)  # a failure leaves 0
        return answer.value

    def gpu(device: int) -> Gpu:
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        major, minor, mode = (ask(cuda.cuDeviceGetAttribute, it, device) for it in (_MAJOR, _MINOR, _COMPUTE_MODE))
        return Gpu(name.value.decode(), (major, minor), mode == _EXCLUSIVE_PROCESS)

    version = ask(cuda.cuDriverGetVersion)
    count = 0 if cuda.cuInit(0) else ask(cuda.cuDeviceGetCount)
    return Driver((version // 1000, version % 1000 // 10), [gpu(ask(cuda.cuDeviceGet, i)) for i in range(count)])


def has_exclusive_gpu() -> bool:
    """Whether the first GPU, which a server would share with a worker, takes only one process."""
    driver = find_driver()
    return bool(driver and driver.gpus and driver.gpus[0].is_exclusive)
