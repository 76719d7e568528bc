"""Look for shapes of problem on which we are slow: against the best peer on a CPU, and the cost model on a GPU.

python -m benchmarks.sweep [--device cpu] [--rows 15000] [--only 'classes|kernel'] [--parts speed max_time]
"""

import argparse
import contextlib
import dataclasses
import importlib
import importlib.util
import math
import multiprocessing
import re
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import kmdr_service
from benchmarks.sweep_shapes import Shape, long_shapes, shapes
from benchmarks.timing import header, row
from kmdr_service.backends import get_backend

Clock = Callable[[], float]
PEERS = {"intelex": "sklearnex.svm", "scikit-learn": "sklearn.svm"}
KINDS = {
    "classification": ("KMDRClassifier", "SVC"),
    "regression": ("KMDRRegressor", "SVR"),
    "one_class": ("KMDROneClass", "OneClassSVM"),
}
# By device: the ordinary rows, the test rows, the seconds after which a fit is cut off, and a short `max_time`.
SIZES = {"cpu": (15_000, 5000, 60.0, 2.0), "cuda": (100_000, 10_000, 2.0, 0.3)}
WARM_ROWS = 4200  # enough to be solved in rounds


class Timing(NamedTuple):
    fit: float
    predict: float
    quality: str


def ours(shape: Shape, device: str, max_time: float | None = None) -> Any:
    kind = getattr(kmdr_service, KINDS[shape.task][0])
    return kind(device=device, refine=shape.refine, max_time=max_time, random_state=0, **shape.params)


def measure(model: Any, shape: Shape, data: tuple[np.ndarray, ...], clock: Clock) -> Timing:
    X, y, X_test, y_test = data
    began = clock()
    model.fit(X, y)
    fitted = clock()
    model.predict(X_test[:1])  # loads the model
    loaded = clock()
    predicted = model.predict(X_test)
    seconds = fitted - began, clock() - loaded
    if shape.task == "regression":
        return Timing(*seconds, f"RMSE {np.sqrt(np.mean((predicted - y_test) ** 2)):.3f}")
    return Timing(*seconds, f"{100 * np.mean(predicted == (1 if shape.task == 'one_class' else y_test)):.1f}")


@contextlib.contextmanager
def cut_off_after(seconds: float) -> Iterator[None]:
    """`max_time` would not do: under it, a refinement first trains the mean rule to fall back on."""

    def interrupt(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with contextlib.suppress(TimeoutError):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def warm(model: Any, data: tuple[np.ndarray, ...], rows: int) -> None:
    """On a few rows of at most three classes."""
    X, y, X_test, _ = data
    some = np.arange(len(y)) if y.dtype.kind == "f" else np.flatnonzero(y < 3)
    some = np.union1d(some[:: len(some) // rows + 1], [y.argmin(), np.argmax(y == 1)])
    model.fit(X[some], y[some]).predict(X_test[:100])


def warm_ours(shape: Shape, device: str, data: tuple[np.ndarray, ...]) -> None:
    easy = dataclasses.replace(shape, C=min(shape.C, 0.01 if shape.kernel == "linear" else 1.0))
    warm(ours(easy, device).set_params(gap=0.1, n_subsamples=4), data, WARM_ROWS)


def _peer_process(peer: str, shape: Shape, test_rows: int, clock: Clock, pipe: Any) -> None:
    warnings.simplefilter("ignore")
    model = getattr(importlib.import_module(PEERS[peer]), KINDS[shape.task][1])(cache_size=8000, **shape.params)
    data = shape.make(test_rows)
    warm(model, data, 100)
    pipe.send(None)
    pipe.send(measure(model, shape, data, clock))


def time_peer(peer: str, shape: Shape, test_rows: int, clock: Clock, limit: float) -> Timing | None:
    """In a process of its own, since a peer cannot be interrupted. None if it takes longer than `limit`."""
    context = multiprocessing.get_context("spawn")
    results, pipe = context.Pipe(duplex=False)
    process = context.Process(target=_peer_process, args=(peer, shape, test_rows, clock, pipe))
    process.start()
    pipe.close()
    try:
        results.recv()
        return results.recv() if results.poll(limit) else None
    finally:
        process.kill()
        process.join()


def can_fit(peer: str, shape: Shape) -> bool:
    is_installed = importlib.util.find_spec(PEERS[peer].partition(".")[0])
    return bool(is_installed) and shape.kernel != "exponential" and (peer, shape.task) != ("intelex", "one_class")


def best_peer(shape: Shape, test_rows: int, clock: Clock, limit: float) -> tuple[Timing, str]:
    """The least times of any peer. A later peer gets a little longer than the best so far."""
    found = {}
    for peer in PEERS:
        if can_fit(peer, shape) and (timing := time_peer(peer, shape, test_rows, clock, limit)):
            found[peer], limit = timing, min(limit, 1.5 * (timing.fit + timing.predict))
    if not found:
        return Timing(math.nan, math.nan, ""), "none"
    name = min(found, key=lambda peer: found[peer].fit)
    return found[name]._replace(predict=min(timing.predict for timing in found.values())), name


def modelled(shape: Shape, model: Any, data: tuple[np.ndarray, ...]) -> Timing:
    """The cost model of docs/benchmarks.md with the H100's rates, for the vectors and rounds that this fit had."""
    X, _, X_test, _ = data
    rate = min(3e12, 0.55 * 4.95e14 / (3 * 16 * math.ceil(shape.features / 16)))
    pairs, pair_rows = math.comb(shape.classes, 2), 2 * shape.rows / shape.classes
    if shape.refine:
        solves, size = pairs, pair_rows
        values = 3 * np.count_nonzero(model.dual_coef_) * pair_rows  # a vector moves in about three rounds
    else:
        solves, size = pairs * (128 if pair_rows > 1024 else 1), min(pair_rows, 1024)
        values = solves * size**2
    # A round takes about 1.5 ms, and so does a block of 1,024 variables on each of 132 multiprocessors.
    blocks = math.ceil(solves / 132) * size / 1024 if size <= 4096 else 0
    rounds = model.report_["rounds"]
    fit = 5e-3 + X.nbytes / 1e10 + values / rate + 1.5e-3 * (rounds + blocks)
    predict = 3e-4 + X_test.nbytes / 1e10 + len(X_test) * len(model.support_) * (1 / rate + (shape.classes - 1) / 1e13)
    return Timing(fit, predict, "")


def sweep_speed(chosen: list[Shape], device: str, clock: Clock) -> None:
    _, test_rows, limit, _ = SIZES[device]
    names = ("Shape", "Fit, s", "Against", "Its fit, s", "Ratio", "Predict, s", "Its predict, s", "Ratio")
    names += ("Accuracy", "Its accuracy", "Vectors", "Rounds", "Stop")
    header(*names)
    lines = []
    for shape in chosen:
        data = shape.make(test_rows)
        warm_ours(shape, device, data)
        model, own = ours(shape, device), None
        with cut_off_after(limit):
            own = measure(model, shape, data, clock)
        if own is None:
            lines.append(((math.inf,), (shape, f"over {limit:g}", *[""] * (len(names) - 2))))
            row(*lines[-1][1])
            continue
        other, name = (
            (modelled(shape, model, data), "model") if device == "cuda" else best_peer(shape, test_rows, clock, limit)
        )
        ratios = own.fit / other.fit, own.predict / other.predict
        stop = "" if model.report_["converged"] else "not converged"
        cells = (shape, own.fit, name, other.fit, ratios[0], own.predict, other.predict, ratios[1], own.quality)
        lines.append((ratios, (*cells, other.quality, len(model.support_), model.report_["rounds"], stop)))
        row(*lines[-1][1])
    print("\nThe worst first. A ratio is our time over the other.")
    header(*names)
    for _, cells in sorted(lines, key=lambda line: -np.nan_to_num(line[0]).max()):
        row(*cells)


def sweep_max_time(chosen: list[Shape], device: str) -> bool:
    """Whether each fit ended within 20 % or two seconds of its `max_time`."""
    max_time, held = SIZES[device][3], []
    header("Shape", "`max_time`", "Fit, s", "Held", "Vectors")
    for shape in chosen:
        X, y, *_ = data = shape.make(100)
        warm_ours(shape, device, data)
        began = time.perf_counter()
        try:
            vectors = f"{ours(shape, device, max_time).fit(X, y).report_['support_vectors']:,}"
        except kmdr_service.InvalidInput as error:
            vectors = str(error)
        seconds = time.perf_counter() - began
        held.append(seconds <= max_time + max(0.2 * max_time, 2))
        row(shape, max_time, seconds, "yes" if held[-1] else "NO", vectors)
    return all(held)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--rows", type=int, help="of the ordinary problem; 15,000 on a CPU and 100,000 on a GPU")
    parser.add_argument("--only", default="", help="a regular expression for the names of the shapes to run")
    parser.add_argument("--parts", nargs="+", default=["speed", "max_time"], choices=["speed", "max_time"])
    parser.add_argument("--cpu-time", action="store_true", help="compare processor time, on a machine that is busy")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    backend = get_backend(options.device)
    print(backend.description)
    from kmdr_service.cluster.precompile import precompile, target_of  # which the peers' processes need not import

    precompile(target_of(backend))
    rows = options.rows or SIZES[backend.device][0]

    def only(some: list[Shape]) -> list[Shape]:
        return [shape for shape in some if re.search(options.only, str(shape))]

    if "speed" in options.parts:
        sweep_speed(only(shapes(rows)), backend.device, time.process_time if options.cpu_time else time.perf_counter)
    if "max_time" in options.parts and not sweep_max_time(only(long_shapes(rows)), backend.device):
        raise SystemExit("max_time did not hold")


if __name__ == "__main__":
    main()
