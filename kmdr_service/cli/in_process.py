"""Training in this process."""

import tempfile
from pathlib import Path

from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Device
from kmdr_service.cli.console import ProgressBar, say
from kmdr_service.cli.summary import describe_data
from kmdr_service.cli.training import Outcome, Request
from kmdr_service.data.dataset import Dataset
from kmdr_service.formats.chunk_store import write_dataset
from kmdr_service.formats.models.files import save_model
from kmdr_service.formats.opening import open_data
from kmdr_service.training.input_checks import check
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train


def train_in_process(request: Request, device: Device) -> Outcome:
    get_backend(device)  # a missing GPU is refused before a long read
    # Rows go through chunks on disk, so that a file larger than memory trains too.
    with tempfile.TemporaryDirectory(prefix="kmdr-") as folder:
        dataset = _store(request, Path(folder) / "rows")
        check(dataset, request.plan)
        with ProgressBar() as bar:
            model = train(dataset, request.plan, Runner(device), Monitor(on_progress=bar.show_training))
    if request.model_file:
        save_model(model, request.model_file)
    return Outcome(model.report, None if model.classes is None else model.classes.tolist())


def _store(request: Request, folder: Path) -> Dataset:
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
    say(describe_data(understood, request.plan.task))
    return dataset
