"""GPUs that are divided into instances (MIG). NVML refuses Dask's and Dask-CUDA's questions about such a card."""

import importlib.util
import os
from contextlib import suppress


def mig_instances() -> list[str] | None:
    """What each worker's CUDA_VISIBLE_DEVICES should be, if any GPU of this machine is divided."""
    if importlib.util.find_spec("pynvml") is None:
        return None
    import pynvml

    divided, instances = False, []
    with suppress(pynvml.NVMLError):  # no driver
        pynvml.nvmlInit()
        for card in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
            with suppress(pynvml.NVMLError):  # a card that cannot be divided
                if pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
                    divided = True
                    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                        with suppress(pynvml.NVMLError):  # an empty place
                            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, place)
                            instances.append(pynvml.nvmlDeviceGetUUID(instance))
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    return (chosen or instances) if divided else None
