"""Training in this process."""

import tempfile
from pathlib import Path
from typing import Any

from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Device
from kmdr_service.cli.console import ProgressBar, say
from kmdr_service.cli.summary import describe_data
from kmdr_service.cli.training import Outcome, Request
from kmdr_service.data.dataset import Dataset
from kmdr_service.formats.chunk_store import write_dataset
from kmdr_service.formats.models.files import save_model
from kmdr_service.formats.opening import open_data
from kmdr_service.service.jobs.auto_progress import in_order
from kmdr_service.training.input_checks import check, with_task
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train


def train_in_process(request: Request, device: Device) -> Outcome:
    get_backend(device)  # a missing GPU is refused before a long read
    # Rows go through chunks on disk, so that a file larger than memory trains too.
    with tempfile.TemporaryDirectory(prefix="kmdr-") as folder:
        dataset, understood = _store(request, Path(folder) / "rows")
        plan = with_task(request.plan, dataset)
        say(describe_data(understood, plan.task, is_task_found=request.finds_task))
        check(dataset, plan)
        with ProgressBar() as bar:
            model = train(dataset, plan, Runner(device), in_order(Monitor(on_progress=bar.show_training), plan))
    if request.model_file:
        save_model(model, request.model_file)
    return Outcome(model.report, None if model.classes is None else model.classes.tolist(), model.threshold)


def _store(request: Request, folder: Path) -> tuple[Dataset, dict[str, Any]]:
    source = open_data(request.data, request.columns)
    with ProgressBar() as bar:
        dataset = write_dataset(folder, bar.chunks("reading", source), source.columns)
    understood = {
        "rows": dataset.n_rows,
        "features": dataset.columns.one_hot(dataset.chunk(0).X[:0]).shape[1],
        "format": source.format,
        "label": dataset.columns.label,
        "classes": None if dataset.classes is None else dataset.classes.tolist(),
        "class_counts": dataset.class_counts,
        "warnings": source.warnings,
    }
    return dataset, understood
