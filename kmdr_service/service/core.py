"""The service as a whole: its parts, started and stopped in order."""

import shutil
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from kmdr_service.backends import get_backend
from kmdr_service.cluster.precompile import precompiling
from kmdr_service.cluster.rehearsal import rehearse
from kmdr_service.cluster.start import ClusterHandle
from kmdr_service.errors import Damaged
from kmdr_service.service.datasets import Datasets
from kmdr_service.service.errors import NotFound
from kmdr_service.service.jobs.dispatcher import Dispatcher
from kmdr_service.service.jobs.queue import Jobs
from kmdr_service.service.jobs.work import Resources
from kmdr_service.service.models import Models
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.records import DatasetRecord
from kmdr_service.service.serving.device_check import DeviceCheck
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store

PREDICTION_THREADS = 4


@dataclass(frozen=True)
class Service:
    settings: Settings
    store: Store
    datasets: Datasets
    jobs: Jobs
    models: Models
    cluster: ClusterHandle
    metrics: Metrics
    prediction_threads: Executor  # for small requests alone, so that they never wait behind an upload or a large batch
    device: DeviceCheck

    def change_dataset(self, dataset_id: str, changes: dict[str, Any]) -> DatasetRecord:
        """Its jobs and models each hold its name, so that they keep it once it is deleted."""
        record = self.datasets.change(dataset_id, changes)
        if "name" in changes:
            for table, change in ((self.jobs.records, self.jobs.change), (self.store.models, self.models.change)):
                for other in table.ids_with("dataset_id", dataset_id):
                    with suppress(NotFound, Damaged):
                        change(other, {"dataset_name": record.title})
        return record


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    """Start the store, cluster and job queue that `settings` describe, and stop them on exit.

    Yields once the service can predict and a local cluster is warm. A remote scheduler may come up later.
    """
    backend = get_backend(settings.own_device)
    with ExitStack() as stack:
        store = Store(settings.data_dir)
        stack.callback(store.close)
        cluster = ClusterHandle(settings.scheduler, settings.workers, settings.device, settings.dashboard_port)
        stack.callback(cluster.close)
        cluster.start()
        rehearse(settings.own_device)
        stack.enter_context(precompiling(backend))
        device = DeviceCheck(backend, settings.own_device)

        metrics = Metrics()
        metrics.workers.set_function(lambda: len(cluster.describe()["workers"]))
        metrics.free_disk.set_function(lambda: shutil.disk_usage(store.root).free)
        datasets = Datasets(store, settings)
        stack.callback(datasets.close)
        datasets.start()
        models = Models(store, settings, metrics)
        jobs = Jobs(Resources(settings, store, datasets, models, cluster), metrics)
        jobs.recover()
        dispatcher = Dispatcher(jobs, cluster, store.root / "checkpoints", settings)
        stack.callback(dispatcher.close)
        dispatcher.start()
        threads = stack.enter_context(ThreadPoolExecutor(PREDICTION_THREADS, "kmdr-predict"))
        yield Service(settings, store, datasets, jobs, models, cluster, metrics, threads, device)
