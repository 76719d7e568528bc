"""The benchmark problems: public sets from a folder of .npz files, and generated ones."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

# name: C, gamma, preparation
PUBLIC = {
    "ijcnn1": (32, 2, None),
    "a9a": (32, 2**-7, None),
    "w8a": (8, 2**-5, None),
    "cod_rna": (32, 8, "minmax"),
    "covtype": (32, 32, "minmax"),
    "letter": (32, 8, "minmax"),
    "housing": (10, 0.5, "standard"),
}
GPU_SET = [
    "ijcnn1",
    "a9a",
    "w8a",
    "cod_rna",
    "g100000x10",
    "g32768x2000",
    "covtype",
    "g1000000x10",
    "housing",
]
CPU_SET = GPU_SET[:5]


@dataclass(frozen=True)
class Problem:
    name: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def is_regression(self) -> bool:
        return "epsilon" in self.params


def load(name: str, folder: Path | None) -> Problem:
    if shape := re.fullmatch(r"g(\d+)x(\d+)", name):
        return generated(int(shape[1]), int(shape[2]))
    if shape := re.fullmatch(r"e(\d+)x(\d+)c(\d+)", name):
        return embeddings(*map(int, shape.groups()))
    title, name = name, name.removesuffix(":all")
    if name not in PUBLIC:
        raise SystemExit(f"{name} is no problem; there are {', '.join(PUBLIC)}, gNxD and eNxDcK")
    if folder is None:
        raise SystemExit(f"{name} needs --data, a folder that holds {name}.npz")
    C, gamma, preparation = PUBLIC[name]
    with np.load(folder / f"{name}.npz") as file:
        X, X_test, y, y_test = (file[key].astype(np.float64) for key in ("X_train", "X_test", "y_train", "y_test"))
    if preparation:
        offset, unit = (
            (X.min(axis=0), np.ptp(X, axis=0)) if preparation == "minmax" else (X.mean(axis=0), X.std(axis=0))
        )
        X, X_test = (np.ascontiguousarray((rows - offset) / np.where(unit > 0, unit, 1)) for rows in (X, X_test))
    params = {"C": C, "gamma": gamma}
    if name == "housing":
        y, y_test = ((target - y.mean()) / y.std() for target in (y, y_test))
        params["epsilon"] = 0.1
    elif title == "covtype":
        y, y_test = (np.where(labels == 2, 1, -1) for labels in (y, y_test))
    else:
        y, y_test = y.astype(np.int64), y_test.astype(np.int64)
    return Problem(title, np.ascontiguousarray(X), y, np.ascontiguousarray(X_test), y_test, params)


def generated(rows: int, features: int, test_rows: int = 20_000) -> Problem:
    """Two equally likely unit Gaussians, placed so that the best possible accuracy is 95 %."""
    generator = np.random.default_rng(0)
    y = generator.choice([-1, 1], rows + test_rows)
    X = generator.standard_normal((len(y), features))
    X += (y * 1.645 / np.sqrt(features))[:, None]
    return Problem(f"g{rows}x{features}", X[:rows], y[:rows], X[rows:], y[rows:], {"C": 10, "gamma": 1 / features})


def embeddings(rows: int, features: int, classes: int, test_rows: int = 10_000) -> Problem:
    """float32 rows of unit length: overlapping Gaussian classes in 48 dimensions, mapped into more, with noise."""
    generator = np.random.default_rng(0)
    y = generator.integers(classes, size=rows + test_rows)
    centres = 0.6 * generator.standard_normal((classes, 48))
    hidden = (centres[y] + generator.standard_normal((len(y), 48))).astype(np.float32)
    X = hidden @ generator.standard_normal((48, features), np.float32)
    X += 3 * generator.standard_normal(X.shape, np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Problem(f"e{rows}x{features}c{classes}", X[:rows], y[:rows], X[rows:], y[rows:], {"C": 10, "gamma": 1})
