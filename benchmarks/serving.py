"""Measure the real service from outside: a job from submission to its end, one-row latency, binary batches, memory.

python benchmarks/serving.py --device cuda --data covtype.npz --positive 2 --minmax --params '{"C": 32, "gamma": 32}'
python benchmarks/serving.py --device cuda --soak 1000
"""

import argparse
import http.client
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from kmdr_service.arrays import Array
from kmdr_service.backends.kernels import Kernel
from kmdr_service.client import Client
from kmdr_service.formats.models.files import save_model
from kmdr_service.model.model import Model

START_SECONDS = 500
SERVED_VECTORS = 10_000
JSON_LENGTH = "Inference-Header-Content-Length"
SOAK_JOBS: list[dict[str, Any]] = [
    {"params": {}},
    {"params": {"refine": True}},
    {"params": {"kernel": "linear", "class_weight": "balanced"}},
    {"params": {"kernel": "poly", "scaling": "standard", "probability": True}},
    {"params": {}, "task": "regression"},
    {"params": {"nu": 0.1}, "task": "one_class"},
    {"params": {}, "search": {"grid": {"C": [1, 8]}, "folds": 2}, "test_fraction": 0.2},
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--workers", type=int, help="workers of the service's own cluster")
    add("--data", type=Path, help="an .npz with X_train, y_train, X_test and y_test; else rows are generated")
    add("--positive", type=float, help="train this class against the rest")
    add("--minmax", action="store_true", help="scale the features to 0..1 by the training rows before the upload")
    add("--rows", type=int, default=100_000, help="generated training rows")
    add("--features", type=int, default=10, help="of the generated rows and of the model that is served")
    add("--params", type=json.loads, default={}, help="training parameters, as JSON")
    add("--search", type=json.loads, help="the job's search, as JSON")
    add("--repeats", type=int, default=5, help="warm jobs and binary batches")
    add("--requests", type=int, default=2_000, help="one-row requests")
    add("--batch", type=int, default=200_000, help="rows in a binary batch")
    add("--soak", type=int, default=0, metavar="N", help="also run N mixed jobs and watch memory")
    add("--only", nargs="+", choices=["job", "serving", "soak"], default=["job", "serving", "soak"])
    return parser.parse_args()


def say(name: str, text: str) -> None:
    print(f"{name:<34}{text}", flush=True)


def timed(work: Callable[[], object], repeats: int) -> list[float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return sorted(seconds)


def in_ms(seconds: list[float]) -> str:
    low, high = seconds[len(seconds) // 20], seconds[len(seconds) * 19 // 20]
    return f"{1e3 * statistics.median(seconds):.2f} ms median ({1e3 * low:.2f} to {1e3 * high:.2f}, 5 % to 95 %)"


def gaussians(rows: int, features: int, seed: int) -> tuple[Array, Array]:
    """Two classes that the best rule separates with 95 % accuracy."""
    random = np.random.default_rng(seed)
    y = random.choice([-1, 1], rows)
    return (random.normal(size=(rows, features)) + y[:, None] * 1.645 / features**0.5).astype(np.float32), y


def load_problem(arguments: argparse.Namespace) -> tuple[Array, Array, Array, Array]:
    if arguments.data is None:
        return *gaussians(arguments.rows, arguments.features, 0), *gaussians(20_000, arguments.features, 1)
    with np.load(arguments.data) as data:
        X, y, X_test, y_test = (data[key] for key in ("X_train", "y_train", "X_test", "y_test"))
    if arguments.positive is not None:
        y, y_test = (np.where(labels == arguments.positive, 1, -1) for labels in (y, y_test))
    if arguments.minmax:
        low, high = X.min(axis=0).astype(float), X.max(axis=0).astype(float)
        X, X_test = (((rows - low) / np.where(high > low, high - low, 1)).astype(np.float32) for rows in (X, X_test))
    return X, y, X_test, y_test


@contextmanager
def service(arguments: argparse.Namespace, folder: Path) -> Iterator[tuple[int, psutil.Process]]:
    """`kmdr serve` in a process of its own. Yields its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"device": arguments.device, "workers": arguments.workers, "port": port, "data-dir": folder / "data"}
    command = [sys.executable, "-m", "kmdr_service", "serve", "--dashboard-port=0"]
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    environment = {name: value for name, value in os.environ.items() if name != "KMDR_API_KEY"}
    log, start = folder / "server.log", time.monotonic()
    with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as server:
        try:
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() - start > START_SECONDS:
                    raise RuntimeError("the service did not start")
                time.sleep(0.1)
            say("start", f"{time.monotonic() - start:.1f} s")
            yield port, psutil.Process(server.pid)
        except Exception:
            print(log.read_text()[-6_000:], file=sys.stderr)
            raise
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(30)
            server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def post(connection: http.client.HTTPConnection, path: str, body: bytes, headers: dict[str, str]) -> tuple[Any, bytes]:
    """The JSON of the answer, and the binary tensors behind it."""
    connection.request("POST", path, body, headers)
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        raise RuntimeError(content.decode())
    length = int(response.getheader(JSON_LENGTH) or len(content))
    return json.loads(content[:length]), content[length:]


def upload(client: Client, folder: Path, X: Array, y: Array) -> str:
    np.savez(folder / "rows.npz", X=X, y=y)
    return str(client.upload(folder / "rows.npz")["id"])


def run_job(client: Client, dataset: str, **plan: Any) -> dict[str, Any]:
    job = client.wait(client.submit(dataset, **plan)["id"])
    if job["state"] != "succeeded":
        raise RuntimeError(f"the job {job['state']}: {job['error']}")
    return job


def measure_job(client: Client, folder: Path, arguments: argparse.Namespace) -> None:
    X, y, X_test, y_test = load_problem(arguments)
    start = time.perf_counter()
    dataset = upload(client, folder, X, y)
    say("write and upload", f"{time.perf_counter() - start:.2f} s for {len(X):,} x {X.shape[1]}")
    jobs: list[dict[str, Any]] = []

    def train() -> None:
        jobs.append(run_job(client, dataset, params={"random_state": 0} | arguments.params, search=arguments.search))

    say("submit to succeeded, first", f"{1e3 * timed(train, 1)[0]:.1f} ms")
    say("submit to succeeded, warm", in_ms(timed(train, arguments.repeats)))
    report = jobs[-1]["report"]
    for stage in report["times"]:
        say(f"  {stage}", f"{1e3 * statistics.median(job['report']['times'][stage] for job in jobs[1:]):.1f} ms")
    say("model", f"{report['method']}, {report['support_vectors']:,} vectors, trained on {report['device_name']}")
    np.savez(folder / "test.npz", X=X_test, y=y_test)
    answer = client.predict(jobs[-1]["model_id"], folder / "test.npz")
    accuracy = np.mean(np.array(answer["predictions"]) == y_test)
    say("test accuracy", f"{100 * accuracy:.2f} % of {len(y_test):,} rows, predicted on {answer['device']}")


def measure_serving(client: Client, port: int, folder: Path, arguments: argparse.Namespace) -> None:
    vectors, signs = gaussians(SERVED_VECTORS, arguments.features, 2)
    vectors, signs = vectors[np.argsort(signs)], np.sort(signs).astype(float)
    kernel, sizes = Kernel("rbf", 1 / arguments.features), np.unique(signs, return_counts=True)[1]
    arrays = vectors, signs[None], np.zeros(1), sizes, np.arange(SERVED_VECTORS), np.array([-1, 1])
    save_model(Model("classification", kernel, *arrays), folder / "served.kmdr")
    model = client.upload_model(folder / "served.kmdr")["id"]
    X = gaussians(arguments.batch, arguments.features, 3)[0]
    say("served model", f"{SERVED_VECTORS:,} vectors of {arguments.features} features")

    def check(score: float, row: Array) -> None:
        terms = np.exp(-kernel.gamma * ((vectors - row.astype(float)) ** 2).sum(axis=1))
        if abs(score - signs @ terms) > 1e-4 * terms.sum():
            raise RuntimeError(f"the score is {score}, not {signs @ terms}")

    def one_row_times(requests: int) -> list[float]:
        row = json.dumps({"rows": X[:1].tolist()}).encode()
        request = f"/v1/models/{model}/predict", row, {"Content-Type": "application/json"}
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            check(post(connection, *request)[0]["scores"][0], X[0])
            return timed(lambda: post(connection, *request), requests)

    one_row_times(100)
    say("one row, http.client", in_ms(one_row_times(arguments.requests)))
    say("one row, our Client (httpx)", in_ms(timed(lambda: client.predict(model, X[:1]), arguments.requests)))
    with ThreadPoolExecutor(16) as threads:
        [seconds] = timed(lambda: list(threads.map(one_row_times, [arguments.requests // 8] * 16)), 1)
    say("one row, 16 connections", f"{16 * (arguments.requests // 8) / seconds:,.0f} requests a second")

    tensor = {"name": "input", "shape": X.shape, "datatype": "FP32", "parameters": {"binary_data_size": X.nbytes}}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    batch = f"/v2/models/{model}/infer", header + X.tobytes(), {JSON_LENGTH: str(len(header))}
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        check(np.frombuffer(post(connection, *batch)[1][-8:])[0], X[-1])
        times = timed(lambda: post(connection, *batch), arguments.repeats)
    say("binary batch", f"{len(X) / statistics.median(times):,.0f} rows a second; {len(X):,} rows in {in_ms(times)}")


def gpu_memory() -> str:
    """Of the whole card: in a container the driver does not tell which process holds what."""
    if not shutil.which("nvidia-smi"):
        return "none"
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader"]
    return ", ".join(subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines())


def soak(client: Client, server: psutil.Process, folder: Path, count: int) -> None:
    """Jobs of every kind on data sets of changing size, each predicted from; one in ten is cancelled instead."""
    dataset = ""
    for number in range(count):
        if number % 20 == 0:
            X, y = gaussians(2_000 + 37 * (number // 20 % 25), 10, number)
            if dataset:
                client.delete("datasets", dataset)
            dataset = upload(client, folder, X, y)
        plan = SOAK_JOBS[number % len(SOAK_JOBS)]
        plan = plan | {"params": {"n_subsamples": 8, "subsample_size": 256} | plan["params"]}
        if number % 10 == 5:
            client.cancel(client.submit(dataset, **plan)["id"])
        else:
            model = run_job(client, dataset, **plan)["model_id"]
            client.predict(model, X[: 1 + number % 500])
            client.delete("models", model)
        if (number + 1) % max(1, count // 10) == 0:
            workers = sum(child.memory_info().rss for child in server.children(recursive=True))
            host = f"server {server.memory_info().rss / 2**20:.0f} MiB, workers {workers / 2**20:.0f} MiB"
            say(f"after {number + 1:,} jobs", f"{host}, GPU {gpu_memory()}")


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with service(arguments, folder) as (port, server), Client(f"http://127.0.0.1:{port}") as client:
            cluster = client.cluster()
            say("device", f"{cluster['serving']['device_name']}; {len(cluster['workers'])} worker(s)")
            if "job" in arguments.only:
                measure_job(client, folder, arguments)
            if "serving" in arguments.only:
                measure_serving(client, port, folder, arguments)
            if "soak" in arguments.only:
                soak(client, server, folder, arguments.soak)


if __name__ == "__main__":
    main()
