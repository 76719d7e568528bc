"""The Prometheus metrics of one service."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_REQUEST_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60)
_JOB_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600, 3600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.request_seconds = Histogram(
            "kmdr_request_seconds",
            "Time until the answer to an HTTP request starts.",
            ["route", "status"],
            buckets=_REQUEST_SECONDS,
            registry=registry,
        )
        self.job_seconds = Histogram(
            "kmdr_job_seconds", "Time from submission to the end.", buckets=_JOB_SECONDS, registry=registry
        )
        self.jobs_finished = Counter("kmdr_jobs_finished", "Jobs that have ended.", ["state"], registry=registry)
        self.jobs = Gauge("kmdr_jobs", "Jobs that have not ended.", ["state"], registry=registry)
        self.predictions = Counter("kmdr_predictions", "Predictions that were asked for.", registry=registry)
        self.batches = Counter("kmdr_prediction_batches", "Device calls that answered them.", registry=registry)
        self.predicted_rows = Counter("kmdr_predicted_rows", "Rows that were predicted.", registry=registry)
        self.resident_models = Gauge("kmdr_resident_models", "Models that are ready to predict.", registry=registry)
        self.resident_bytes = Gauge("kmdr_resident_bytes", "Memory that those models hold.", registry=registry)
        self.workers = Gauge("kmdr_workers", "Workers in the cluster.", registry=registry)
        self.free_disk = Gauge("kmdr_free_disk_bytes", "Free space in the data directory.", registry=registry)
