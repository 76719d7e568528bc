"""GPUs that we lack, as their driver, CuPy's runtime calls and NVML would show them."""

import importlib.machinery
import sys
from types import ModuleType, SimpleNamespace

import pytest

from kmdr_service import backends
from kmdr_service.backends import driver

H100, V100, P100 = ("H100", (9, 0)), ("Tesla V100", (7, 0)), ("Tesla P100", (6, 0))


def _module(monkeypatch, name, **contents):
    module = ModuleType(name)
    vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None))
    monkeypatch.setitem(sys.modules, name, module)


@pytest.fixture
def machine(monkeypatch):
    """Call it to have these cards. Returns the state of CuPy's runtime, whose `current` device may be set."""

    def forget():
        for cached in (driver.find_driver, backends._why_no_cuda, backends._why_too_old, backends._warn_once):
            cached.cache_clear()

    def install(*cards, cuda=13, cupy=13, mode=0):
        def answering(value):
            return lambda out, *given: setattr(out.contents, "value", value(*given))

        library = SimpleNamespace(
            cuInit=lambda _: 0 if cards else 100,
            cuDriverGetVersion=answering(lambda: 1000 * cuda + 40),
            cuDeviceGetCount=answering(lambda: len(cards)),
            cuDeviceGet=answering(lambda number: number),
            cuDeviceGetName=lambda name, _, number: setattr(name, "value", cards[number][0].encode()),
            cuDeviceGetAttribute=answering(lambda it, n: {20: mode, 75: cards[n][1][0], 76: cards[n][1][1]}[it]),
        )

        def count():
            if cupy > cuda or not cards:
                raise RuntimeError("cudaErrorInsufficientDriver" if cards else "cudaErrorNoDevice")
            return len(cards)

        runtime = SimpleNamespace(current=0, getDeviceCount=count, getDevice=lambda: runtime.current)
        runtime.getDeviceProperties = lambda number: dict(zip(("major", "minor"), cards[number][1], strict=True))
        monkeypatch.setattr(driver, "_library", lambda: library)
        _module(monkeypatch, "cupy", cuda=SimpleNamespace(runtime=runtime))
        _module(monkeypatch, "cupy_backends.cuda.libs", nvrtc=SimpleNamespace(getVersion=lambda: (cupy, 0)))
        if not cupy:
            monkeypatch.setitem(sys.modules, "cupy", None)
        forget()
        return runtime

    yield install
    forget()


def divide_a_gpu(monkeypatch, instances):
    """NVML with one card that cannot be divided, and one with these instances in its seven places."""

    class NVMLError(Exception):
        pass

    def answer(value):
        if value is None:
            raise NVMLError
        return value

    _module(
        monkeypatch,
        "pynvml",
        NVMLError=NVMLError,
        NVML_DEVICE_MIG_ENABLE=1,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda number: number,
        nvmlDeviceGetMigMode=lambda card: answer([1, 1] if card else None),
        nvmlDeviceGetMaxMigDeviceCount=lambda _: 7,
        nvmlDeviceGetMigDeviceHandleByIndex=lambda _, place: answer(instances.get(place)),
        nvmlDeviceGetUUID=lambda instance: instance,
    )
