"""The two primitives alone, and a grid search: python -m benchmarks.primitives [--device ...] [--data FOLDER]"""

import argparse
import functools
from pathlib import Path

import numpy as np

from benchmarks import problems
from benchmarks.timing import header, row, timed
from kmdr_service import KMDRClassifier
from kmdr_service.backends import get_backend
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.protocol import Backend, DeviceRows, Groups
from kmdr_service.backends.qp import BlockStop, QPBatch


def gaussian_rows(
    backend: Backend, count: int, features: int, precise: bool = False, kernel: str = "rbf"
) -> tuple[np.ndarray, DeviceRows]:
    X = np.random.default_rng(0).standard_normal((count, features), np.float32)
    transform = InputTransform(Kernel(kernel), np.zeros(features), np.full(features, features**-0.5))
    return X, backend.load(X, transform, precise)


def kernel_sums(backend: Backend) -> None:
    header("Features", "RBF values a second", "Error at one row", "Exponential values a second", "Error at one row")
    for features, precise in [(width, False) for width in (2, 10, 22, 54, 123, 144, 300, 768, 2000)] + [
        (width, True) for width in (10, 54, 300)
    ]:
        side, cells = int((1.4e6 if backend.device == "cuda" else 6e4) / max(features, 20) ** 0.5), []
        coefficients = np.random.default_rng(1).normal(size=side)
        for kernel, power in (("rbf", 1), ("exponential", 0.5)):
            X, rows = gaussian_rows(backend, side, features, precise, kernel)
            expansion = backend.expansion(rows, Groups.single(np.arange(side), coefficients))
            evaluate = functools.partial(expansion.evaluate, rows)
            terms = coefficients * np.exp2(-((((X - X[0].astype(float)) ** 2).sum(axis=1) / features / 2) ** power))
            error = abs(evaluate()[0, 0, 0] - terms.sum()) / np.linalg.norm(terms)
            cells += [side**2 / timed(evaluate)[0], float(error)]
        row(f"{features}{', float64' * precise}", *cells)


def smo_steps(backend: Backend) -> None:
    header("Blocks", "Rows in each", "Microseconds a step")
    for blocks, size in (
        [(1, 1024), (1, 2048), (32, 2048), (128, 1024)] if backend.device == "cuda" else [(1, 1024), (1, 2048)]
    ):
        X, rows = gaussian_rows(backend, blocks * size, 10)
        batch = QPBatch.zeros(blocks, size)
        batch.rows[:], batch.lengths[:] = np.arange(len(X)).reshape(blocks, size), size
        batch.p[:] = np.sign(X[:, 0] + np.random.default_rng(1).normal(size=len(X))).reshape(blocks, size)
        batch.lo[:], batch.hi[:] = 1000 * np.minimum(batch.p, 0), 1000 * np.maximum(batch.p, 0)
        # The difference of two runs leaves out the Gram matrices and the copies.
        solves = [functools.partial(backend.solve, rows, batch, BlockStop(1e-9, n, reduction=1e-9)) for n in (1, 5001)]
        assert solves[1]().steps.min() == 5001
        row(blocks, size, (timed(solves[1])[0] - timed(solves[0])[0]) / 5000 * 1e6)


def grid_search(device: str, folder: Path) -> None:
    problem = problems.load("a9a", folder)
    grid = {"C": [0.5, 2, 8, 32, 128], "gamma": [2.0**power for power in (-11, -9, -7, -5, -3)]}
    model = KMDRClassifier(search={"grid": grid, "folds": 5}, device=device, random_state=0)
    seconds, first = timed(functools.partial(model.fit, problem.X, problem.y), repeats=3)
    header("Search", "Seconds", "First", "Best", "Test accuracy")
    row(
        "a9a, plain, 5 x 5 values, 5 folds",
        seconds,
        first,
        model.best_params_,
        100 * model.score(problem.X_test, problem.y_test),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--data", type=Path, help="folder that holds a9a.npz, for the search")
    options = parser.parse_args()
    backend = get_backend(options.device)
    print(backend.description)
    kernel_sums(backend)
    smo_steps(backend)
    if options.data:
        grid_search(options.device, options.data)


if __name__ == "__main__":
    main()
