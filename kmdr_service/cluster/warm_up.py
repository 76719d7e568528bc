"""What every worker does as it joins: load its kernels and test its device, and leave if that fails."""

import asyncio
import logging
import signal
import threading
from contextlib import ExitStack

from distributed import Worker, WorkerPlugin

from kmdr_service.backends import get_backend, unused_gpu
from kmdr_service.backends.protocol import Device
from kmdr_service.cluster import dask_compat
from kmdr_service.cluster.precompile import precompiling
from kmdr_service.cluster.rehearsal import rehearse
from kmdr_service.runtime.memory import reuse_freed_memory, total_bytes
from kmdr_service.runtime.threads import thread_count

FAILURE_TOPIC = "kmdr-device-failed"
TERM_SECONDS = 15  # longer than a server takes to close its workers

logger = logging.getLogger(__name__)


class WarmUp(WorkerPlugin):
    """The scheduler keeps this plugin and hands it to workers that join later, however they were started.

    A worker that passes adds `device`, `device_name` and the like to its heartbeat.
    """

    name = "kmdr-warm-up"

    def __init__(self, device: Device) -> None:
        self.device = device

    def setup(self, worker: Worker) -> None:
        if worker.nanny and threading.current_thread() is threading.main_thread():
            # Ctrl-C and systemd's SIGTERM reach every process; the nanny's process decides how its worker ends.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            # Delayed, not ignored: an exiting Python ends its children with SIGTERM, and waits for them.
            signal.signal(signal.SIGTERM, lambda *_: signal.alarm(TERM_SECONDS))
        self._background = ExitStack()
        # On the worker's task thread, so that tasks queue behind it while heartbeats go on.
        warming = asyncio.get_running_loop().run_in_executor(worker.executor, self._warm)
        self._announcing = asyncio.create_task(self._announce(worker, warming))

    def teardown(self, worker: Worker) -> None:
        self._background.close()
        if worker.nanny and dask_compat.is_closing(worker):
            # A heartbeat or task that the closing cuts short is no fault, but Dask would log its traceback.
            logging.getLogger("distributed.worker").setLevel(logging.CRITICAL)

    def _warm(self) -> dict[str, object]:
        reuse_freed_memory()
        backend = get_backend(self.device)
        rehearse(self.device)
        self._background.enter_context(precompiling(backend))
        threads = thread_count() if backend.device == "cpu" else 1
        return {
            "device": backend.device,
            "device_name": backend.description,
            "device_threads": threads,
            "memory_total": total_bytes(),
            "gpu_unused": unused_gpu() if self.device == "auto" else None,
        }

    async def _announce(self, worker: Worker, warming: asyncio.Future[dict[str, object]]) -> None:
        try:
            facts = await warming
        except Exception as error:
            # Dask-CUDA only logs a failure to reach the GPU; such a worker would stay and fail every job.
            reason = f"worker {worker.address} cannot use device {self.device}: {error}"
            logger.error(reason)
            await dask_compat.log_event_now(worker, FAILURE_TOPIC, reason)
            await worker.close(executor_wait=False, reason="device-failed")
        else:
            await dask_compat.add_to_heartbeat(worker, facts)
