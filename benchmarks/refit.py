"""`max_vectors` against the number of rows and of workers.

python -m benchmarks.refit fit [PROBLEM,M ...] --data FOLDER     time and accuracy; nNxD is generated
python -m benchmarks.refit workers [--counts 1 8]                speed against CPU workers of one thread each
python -m benchmarks.refit stream [--rows N ...]                 rows that Dask tasks make, and every process's memory
"""

import argparse
import contextlib
import cProfile
import functools
import os
import pstats
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client

from benchmarks import problems
from benchmarks.refit_rows import noisy_rows, noisy_rows_on_gpu
from benchmarks.scaling import runner_with
from benchmarks.timing import header, once, row, timed
from kmdr_service import AdviceWarning, KMDRClassifier, KMDRRegressor
from kmdr_service.backends import get_backend
from kmdr_service.cluster.local import start_local_cluster
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.formats.chunk_store import write_dataset
from kmdr_service.runtime.memory import reuse_freed_memory
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.train import train

GOALS = ["a9a,200", "n1000000x28,8000", "n11000000x28,16000", "n100000000x28,8000"]
CHUNK_ROWS, TEST_ROWS, FEATURES = 1_000_000, 20_000, 28


def load(name: str, folder: Path | None) -> problems.Problem:
    if name[0] != "n":
        return problems.load(name, folder)
    rows, features = map(int, name[1:].split("x"))
    sets = (*noisy_rows(TEST_ROWS, rows, features), *noisy_rows(0, TEST_ROWS, features))
    return problems.Problem(name, *sets, {"C": 1, "gamma": 1 / features})


def held_out(report: dict) -> str:
    factor = 1 if report["refit"]["metric"] == "rmse" else 100
    return ", ".join(f"{factor * it['score']:.4g}" for it in report["refit"]["scores"])


def passes(report: dict) -> tuple[str, float, float]:
    counts = "{passes} ({full_passes})".format_map(report["refit"])
    return counts, report["times"]["refit"], report["times"]["step"]


def fits(options: argparse.Namespace) -> None:
    header(
        "Problem",
        "M",
        "Seconds",
        "First time",
        "Passes (full)",
        "Their seconds",
        "Steps' seconds",
        "Test, %",
        "Held out at M/4, M/2, M",
    )
    for name, vectors in (word.split(",") for word in options.problems or GOALS):
        problem = load(name, options.data)
        estimator = KMDRRegressor if problem.is_regression else KMDRClassifier
        model = estimator(
            max_vectors=int(vectors), device=options.device, random_state=0, gap=options.gap, **problem.params
        )
        fit = functools.partial(model.fit, problem.X, problem.y)
        seconds, first = timed(fit, options.repeats) if options.repeats else (once(fit),) * 2
        report, score = model.report_, f"{100 * model.score(problem.X_test, problem.y_test):.2f}"
        row(name, vectors, seconds, first, *passes(report), score, held_out(report))
        if options.profile:
            with cProfile.Profile() as profile:
                fit()
            pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(60)


def against_workers(options: argparse.Namespace) -> None:
    problem, alone = load(f"n{options.rows[0] if options.rows else 32_000_000}x{FEATURES}", None), None
    plan = Plan(params=Params(max_vectors=options.vectors or 1000, random_state=0, **problem.params))
    header("Workers", "Seconds", "Speed-up", "Passes (full)", "Their seconds", "Steps' seconds", "Objective")
    with tempfile.TemporaryDirectory() as folder:
        data = write_dataset(Path(folder, "rows"), [Chunk(problem.X, problem.y)], Columns())
        few = write_dataset(Path(folder, "few"), [Chunk(problem.X, problem.y)[:400_000]], Columns())
        for count in options.counts:
            with runner_with(count) as runner:
                train(few, Plan(params=Params(max_vectors=100, **problem.params)), runner)  # loads the compiled code
                report = train(data, plan, runner).report
            alone, refit = alone or report["times"]["total"], report["refit"]
            row(
                count,
                report["times"]["total"],
                alone / report["times"]["total"],
                *passes(report),
                str(refit["objective"]),
            )


def generated(rows: int, device: str) -> tuple[da.Array, da.Array]:
    starts = range(TEST_ROWS, TEST_ROWS + rows, CHUNK_ROWS)
    make = noisy_rows_on_gpu if device == "cuda" else noisy_rows
    chunks = [dask.delayed(make, nout=2)(first, CHUNK_ROWS, FEATURES) for first in starts]
    X = da.concatenate([da.from_delayed(X, (CHUNK_ROWS, FEATURES), np.float32) for X, _ in chunks])
    return X, da.concatenate([da.from_delayed(y, (CHUNK_ROWS,), np.int8) for _, y in chunks])


@contextlib.contextmanager
def peak_memory(processes: list[psutil.Process], device: str) -> Iterator[list[int]]:
    """The most bytes of any of the processes, and of all programs on the GPU."""
    peaks, done = [0, 0], threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            peaks[0] = max(peaks[0], *(process.memory_info().rss for process in processes))
            if device == "cuda":
                import cupy

                free, total = cupy.cuda.Device().mem_info
                peaks[1] = max(peaks[1], total - free)

    threading.Thread(target=watch, daemon=True).start()
    yield peaks
    done.set()


def streamed(options: argparse.Namespace) -> None:
    device = get_backend(options.device).device
    params = {"C": 1, "gamma": 1 / FEATURES, "max_vectors": options.vectors or 8000, "random_state": 0}
    names = ("Passes (full)", "Their seconds", "Steps' seconds", "Test, %", "Largest process, MB", "GPU, MB")
    header("Rows x 28", "M", "Seconds", *names)
    with start_local_cluster(device, None, 0) as cluster, Client(cluster) as client:
        client.run(reuse_freed_memory)  # as the service's workers do
        processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
        for rows in options.rows or [20_000_000, 200_000_000, 1_000_000_000]:  # the first compiles
            model = KMDRClassifier(device=device, client=client, **params)
            with peak_memory(processes, device) as peaks:
                seconds = once(functools.partial(model.fit, *generated(rows, device)))
            report, score = model.report_, f"{100 * model.score(*noisy_rows(0, TEST_ROWS, FEATURES)):.2f}"
            row(f"{rows:,}", len(model.support_), seconds, *passes(report), score, *(it // 10**6 for it in peaks))
            print(f"  Held out: {held_out(report)}. Seconds by stage: {listed(report['times'])}", file=sys.stderr)
        tasks = {name: it.all_durations["compute"] for name, it in cluster.scheduler.task_prefixes.items()}
    print(f"  Seconds by task, in all the fits: {listed(tasks)}", file=sys.stderr)


def listed(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.1f}" for name, value in times.items())


def main() -> None:
    commands = {"fit": fits, "workers": against_workers, "stream": streamed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--vectors", type=int)
    parser.add_argument("--gap", type=float, default=Params().gap)
    parser.add_argument("--repeats", type=int, default=5, help="warm fits; 0 times only the first")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore", AdviceWarning)
    commands[options.command](options)


if __name__ == "__main__":
    main()
