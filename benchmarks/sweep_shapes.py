"""The shapes of the sweep: one ordinary problem, and that problem with one or two of its traits changed."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

_LATENT = 24  # the directions in which the rows differ by more than noise


@dataclass(frozen=True)
class Shape:
    rows: int
    features: int = 32
    classes: int = 2
    balance: float = 1.0  # the rows of the rarest class for each of the commonest
    C: float = 1.0
    gamma: float = 1.0  # times 1 / features
    kernel: str = "rbf"
    task: str = "classification"
    dtype: str = "float64"
    order: str = "C"  # or F; strided, for every other column of an array; or sorted, by label
    refine: bool = True

    def __str__(self) -> str:
        changed = [
            f"{field.name}={value}"
            for field in dataclasses.fields(self)[2:]
            if (value := getattr(self, field.name)) != field.default
        ]
        return " ".join([f"{self.rows}x{self.features}", *changed])

    @property
    def params(self) -> dict[str, Any]:
        """Under the names that the peers know too."""
        cost = {"nu": 0.1} if self.task == "one_class" else {"C": self.C}
        return {"kernel": self.kernel, "gamma": self.gamma / self.features, **cost}

    def make(self, test_rows: int) -> tuple[np.ndarray, ...]:
        """X, y, X_test and y_test."""
        X, y = _draw(self.rows + test_rows, self.features, self.classes, self.balance, self.task == "regression")
        train = np.argsort(y[: self.rows], kind="stable") if self.order == "sorted" else slice(self.rows)
        return self._laid_out(X[train]), y[train], self._laid_out(X[self.rows :]), y[self.rows :]

    def _laid_out(self, X: np.ndarray) -> np.ndarray:
        X = X.astype(self.dtype, order="F" if self.order == "F" else "C", copy=False)
        return X.repeat(2, axis=1)[:, ::2] if self.order == "strided" else X


@functools.lru_cache(1)
def _draw(rows: int, features: int, classes: int, balance: float, is_regression: bool) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping clusters, four for each of a few classes and else one, in features of about unit variance."""
    generator = np.random.default_rng(0)
    latent, each = min(_LATENT, features), 4 if classes <= 10 else 1
    shares = np.geomspace(1, balance, classes)
    y = generator.choice(classes, rows, p=shares / shares.sum())
    y[: 2 * classes] = np.arange(2 * classes) % classes
    centres = generator.standard_normal((classes * each, latent), np.float32) * np.float32(2.4 / latent**0.5)
    Z = centres[y * each + generator.integers(each, size=rows)] + generator.standard_normal((rows, latent), np.float32)
    X = generator.random((rows, features), np.float32)
    X += Z @ (generator.standard_normal((latent, features), np.float32) * np.float32(0.8 / latent**0.5)) - 0.5
    if is_regression:
        return X, np.sin(Z[:, 0]) + Z[:, -1] * Z[:, 1] / 2 + 0.2 * generator.standard_normal(rows)
    return X, y


def shapes(rows: int) -> list[Shape]:
    """Around a problem of so many rows. Those that share their data are neighbours."""
    wide = {"features": 768, "dtype": "float32", "rows": min(rows // 2, 20_000)}
    changes: list[dict[str, Any]] = [
        {},
        {"refine": False},
        *({"C": C} for C in (0.01, 30.0, 1000.0)),
        *({"gamma": gamma} for gamma in (0.02, 30.0)),
        *({"kernel": kernel} for kernel in ("linear", "poly", "sigmoid", "exponential")),
        *({"dtype": dtype} for dtype in ("float32", "float16")),
        *({"order": order} for order in ("F", "strided", "sorted")),
        {"task": "one_class"},
        {"task": "regression"},
        {"task": "regression", "refine": False},
        {"rows": rows // 10},
        {"rows": rows * 3},
        {"balance": 0.02},
        *({"features": features} for features in (2, 100, 200)),
        wide,
        wide | {"dtype": "float16"},
        wide | {"kernel": "linear"},
        wide | {"task": "regression"},
        wide | {"classes": 100},
        wide | {"features": 2000, "rows": wide["rows"] // 2},
        {"classes": 7},
        {"classes": 7, "refine": False},
        {"classes": 7, "balance": 0.02},
        {"classes": 30},
        {"classes": 30, "refine": False},
        {"classes": 300, "rows": rows // 2},
        {"classes": 500, "rows": 1500},
    ]
    return [Shape(**{"rows": rows} | change) for change in changes]


def long_shapes(rows: int) -> list[Shape]:
    """Shapes that outlast a short `max_time`."""
    changes: list[dict[str, Any]] = [
        {"rows": rows * 30, "features": 8},
        {"rows": min(rows * 3, 60_000), "features": 768},
        {"rows": rows * 3, "classes": 1000},
        {"rows": rows * 3, "C": 1e5},
        {"rows": rows * 10, "task": "regression", "C": 100.0},
    ]
    return [Shape(**change, dtype="float32", refine=refine) for change in changes for refine in (True, False)]
