"""`kmdr doctor`."""

import argparse
import platform
import re
from importlib import metadata

from kmdr_service.backends import get_backend, why_no_gpu
from kmdr_service.backends.driver import find_driver
from kmdr_service.cluster.mig import mig_instances
from kmdr_service.errors import DeviceUnavailable
from kmdr_service.runtime.memory import available_bytes, total_bytes
from kmdr_service.runtime.threads import thread_count
from kmdr_service.version import VERSION

_GPU_PACKAGES = re.compile(r"cupy.*|dask.cuda|cuda.bindings|nvidia.cuda.nvrtc.*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if a GPU is present and cannot be used, or a device fails its test."


def run(arguments: argparse.Namespace) -> None:
    driver, reason = find_driver(), why_no_gpu()
    packages = {it.name: it.version for it in metadata.distributions() if _GPU_PACKAGES.fullmatch(it.name or "")}
    _show("kmdr", f"{VERSION}, on Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    _show("CPU", f"{thread_count()} threads")
    _show("Memory", f"{available_bytes() / 1e9:,.1f} GB free of {total_bytes() / 1e9:,.1f} GB")
    _show("Driver", "for CUDA {}.{}".format(*driver.cuda) if driver else "none from NVIDIA")
    for number, gpu in enumerate(driver.gpus if driver else []):
        mode = ", in exclusive-process mode: `kmdr serve` leaves it to a worker" * gpu.is_exclusive
        _show(f"GPU {number}", f"{gpu.name}, compute capability {gpu.capability[0]}.{gpu.capability[1]}{mode}")
    if instances := mig_instances():
        _show("MIG", ", ".join(instances))
    _show("Packages", ", ".join(f"{name} {it}" for name, it in sorted(packages.items())) or "none for a GPU")
    backend = get_backend("cpu" if reason else "cuda")
    try:
        backend.warm_up()
    except Exception as error:
        raise DeviceUnavailable(f"{backend.description} failed a test problem: {error}") from error
    _show("Device", f"{backend.device} ({backend.description}), which solved a test problem")
    if reason and driver and driver.gpus:
        raise DeviceUnavailable(f"the GPU is not used, because {reason}")
    if driver and not driver.gpus:
        _show("Advice", "the driver shows no GPU: see `nvidia-smi`, CUDA_VISIBLE_DEVICES and a container's --gpus")
    elif not driver:
        _show("Advice", "nothing to install, unless there is an NVIDIA GPU: then its driver, and run this again")
    elif not any(name.startswith("dask") for name in packages):
        _show("Advice", f"without Dask-CUDA a server uses only the first GPU: install the '{driver.extra}' extra")


def _show(name: str, text: str) -> None:
    print(f"{name + ':':<10}{text}", flush=True)
