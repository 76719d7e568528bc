"""How fast data files are read, and in how much memory.

    python benchmarks/reading.py [--data FOLDER] [--repeats 5]

With a folder that holds covtype.npz the rows are covtype's; without one they are generated in its shape.
"""

import argparse
import gzip
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from kmdr_service.errors import LimitExceeded
from kmdr_service.formats.chunk_store import write_dataset
from kmdr_service.formats.loading import read_dataset
from kmdr_service.formats.opening import open_data


def load_rows(folder):
    if folder:
        with np.load(folder / "covtype.npz") as data:
            return np.vstack([data["X_train"], data["X_test"]]), np.concatenate([data["y_train"], data["y_test"]])
    rng, n_rows = np.random.default_rng(0), 581_012
    one_hot = [np.eye(size, dtype=int)[rng.integers(size, size=n_rows)] for size in (4, 40)]
    return np.hstack([rng.integers(4000, size=(n_rows, 10)), *one_hot]), rng.integers(1, 8, n_rows)


def write_libsvm(path, X, y):
    from sklearn.datasets import dump_svmlight_file

    dump_svmlight_file(X.astype(np.float64), y, str(path), zero_based=False)


def compare_with_scikit_learn(name, path, repeats):
    from sklearn.datasets import load_svmlight_file

    ours, (X, y) = read_dataset(path), load_svmlight_file(path)
    if not (np.array_equal(ours.X, X.toarray()) and np.array_equal(ours.y, y)):
        raise SystemExit(f"{name}: the two readers disagree")
    del ours, X, y
    times = {read_dataset: [], load_svmlight_file: []}
    for _ in range(repeats):
        for read, seconds in times.items():
            start = time.perf_counter()
            read(path)
            seconds.append(time.perf_counter() - start)
    cells = [
        f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})" for seconds in times.values()
    ]
    ratio = statistics.median(times[load_svmlight_file]) / statistics.median(times[read_dataset])
    print(f"| {name} | {path.stat().st_size / 1e6:.0f} | {cells[0]} | {cells[1]} | {ratio:.1f} |", flush=True)


def store_as_an_upload(path, small):
    """Returns the outcome, the seconds and the peak memory in MB of this process."""
    read_dataset(small)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        start = time.perf_counter()
        try:
            file = open_data(path)
            outcome = f"{write_dataset(Path(folder) / 'stored', file.chunks(), file.columns).n_rows:,} rows"
        except LimitExceeded:
            outcome = "refused"
        seconds = time.perf_counter() - start
    # getrusage would report the parent's peak, which a new process inherits.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return outcome, seconds, int(peak.split()[1]) / 1024


def report_upload(name, path, small):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
        outcome, seconds, peak = fresh_process.submit(store_as_an_upload, path, small).result()
    print(f"| {name} | {path.stat().st_size / 1e6:.0f} | {outcome} | {seconds:.2f} | {peak:.0f} |", flush=True)
    path.unlink()


def repeated(path, piece, times, start=b""):
    with path.open("wb") as file:
        file.write(start)
        for _ in range(times):
            file.write(piece)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    X, y = load_rows(arguments.data)
    name = "covtype" if arguments.data else "generated"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print("| LIBSVM text | MB | read_dataset, s | load_svmlight_file, s | Times as fast |\n|---|---|---|---|---|")
        write_libsvm(folder / "raw", X, y)
        compare_with_scikit_learn(name, folder / "raw", arguments.repeats)
        low, high = X.min(axis=0).astype(float), X.max(axis=0).astype(float)
        write_libsvm(folder / "scaled", (X - low) / (high - low), y)
        compare_with_scikit_learn(f"{name}, scaled, 16 digits", folder / "scaled", arguments.repeats)

        print("\n| Read and stored as an upload | MB | Outcome | Seconds | Peak memory, MB |\n|---|---|---|---|---|")
        np.savetxt(folder / "table", np.column_stack([X, y]), "%d", ",")
        for kind, text in (("LIBSVM text", (folder / "raw").read_bytes()), ("CSV", (folder / "table").read_bytes())):
            small = repeated(folder / "small", text[: text.index(b"\n", 10_000) + 1], 1)
            for times in (1, 10):
                report_upload(f"{name} x {times}, {kind}", repeated(folder / "upload", text, times), small)
        for kind, line in (("LIBSVM text", b"1 1:1\n"), ("CSV", b"1,1\n")):
            member = gzip.compress(line * (50_000_000 // len(line)))
            report_upload(f"10 GB of {kind} as .gz", repeated(folder / "upload", member, 200), small)
        report_upload("One line of 1 GB", repeated(folder / "upload", b"1," * 500_000, 1000), small)


if __name__ == "__main__":
    main()
