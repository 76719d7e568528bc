"""More workers and more rows, on CPU workers of one thread each.

python -m benchmarks.scaling workers [--counts 1 2 4 8]      speed against the number of workers
python -m benchmarks.scaling rows [--rows 100000000]         the memory of every process on a large set
"""

import argparse
import functools
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, LocalCluster

from benchmarks import problems
from benchmarks.timing import header, once, row, timed
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.cluster.warm_up import WarmUp
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.formats.chunk_store import StoredDataset, write_dataset
from kmdr_service.model.predictor import Predictor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.train import train

PROBLEM = problems.generated(100_000, 10)


@contextmanager
def runner_with(workers: int) -> Iterator[ClusterRunner]:
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "env": {"KMDR_THREADS": "1"}}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        client.register_plugin(WarmUp("cpu"))  # as the service does
        yield ClusterRunner(client, "cpu")


def fit(data: StoredDataset, runner: ClusterRunner, models: list, **params) -> None:
    models.append(train(data, Plan(params=Params(random_state=0, **PROBLEM.params, **params)), runner))


def accuracy(model) -> str:
    return f"{100 * (Predictor(model, 'cpu').predict(PROBLEM.X_test).labels == PROBLEM.y_test).mean():.2f}"


def against_workers(folder: Path, counts: list[int], repeats: int) -> None:
    data = write_dataset(folder / "rows", [Chunk(PROBLEM.X, PROBLEM.y)], Columns())
    header("Workers", "Job", "Seconds", "Speed-up", "Accuracy", "Rounds")
    alone: dict[str, float] = {}
    for count in counts:
        with runner_with(count) as runner:
            for job, params in [("plain, k = 2048", {"n_subsamples": 2048}), ("refined", {"refine": True})]:
                models: list = []
                seconds, _ = timed(functools.partial(fit, data, runner, models, **params), repeats)
                row(
                    count,
                    job,
                    seconds,
                    alone.setdefault(job, seconds) / seconds,
                    accuracy(models[0]),
                    models[0].report["rounds"],
                )


def generated_chunks(rows: int) -> Iterator[Chunk]:
    generator = np.random.default_rng(1)
    for first in range(0, rows, 1_000_000):
        y = generator.choice(np.int8([-1, 1]), min(1_000_000, rows - first))
        yield Chunk(generator.standard_normal((len(y), 10), np.float32) + y[:, None] * np.float32(1.645 / 10**0.5), y)


def against_rows(folder: Path, rows: int) -> None:
    peaks: dict[int, int] = {}
    done, me = threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.02):
            for process in psutil.process_iter(["ppid", "memory_info"]):
                if me.pid in (process.pid, process.info["ppid"]) and process.info["memory_info"]:
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.info["memory_info"].rss)

    threading.Thread(target=watch, daemon=True).start()
    writing = once(lambda: write_dataset(folder / "rows", generated_chunks(rows), Columns()))
    with runner_with(2) as runner:
        models: list = []
        seconds, first = timed(functools.partial(fit, StoredDataset(folder / "rows"), runner, models), repeats=1)
    done.set()
    header("Rows x 10", "Generated and stored, s", "Trained, s", "First time, s", "Accuracy", "Largest process, MB")
    row(f"{rows:,}", writing, seconds, first, accuracy(models[0]), max(peaks.values()) // 10**6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("against", choices=["workers", "rows"])
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.against == "workers":
            against_workers(Path(folder), options.counts, options.repeats)
        else:
            against_rows(Path(folder), options.rows)


if __name__ == "__main__":
    main()
