"""What the notebooks share: their size, the generated rows, a stopwatch and the look of the plots."""

import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
import sklearn
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

import kmdr_service
from kmdr_service.backends import get_backend, has_gpu

Value = TypeVar("Value")
BLUE, ORANGE, GREEN, PURPLE, INK = "#0072b2", "#e69f00", "#009e73", "#aa4499", "#222222"
SIZE = os.environ.get("KMDR_NOTEBOOK_SIZE") or ("full" if has_gpu() else "medium")
if SIZE not in ("small", "medium", "full"):
    raise ValueError(f"KMDR_NOTEBOOK_SIZE is {SIZE!r}, but must be small, medium or full")


def by_size(*, small: Value, medium: Value, full: Value) -> Value:
    return {"small": small, "medium": medium, "full": full}[SIZE]


def begin() -> None:
    """Styles the plots, and prints what this run is on."""
    plt.rcParams.update(
        {
            "axes.prop_cycle": plt.cycler(color=[BLUE, ORANGE, GREEN, PURPLE]),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": "medium",
            "figure.constrained_layout.use": True,
            "legend.frameon": False,
        }
    )
    cpu_info = Path("/proc/cpuinfo")
    processor = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    print(f"Device: {get_backend('auto').description}")
    print(f"Host:   {processor[1] if processor else platform.machine()}")
    print(f"Size:   {SIZE} (kmdr-service {kmdr_service.__version__}, scikit-learn {sklearn.__version__})")


def gaussians(rows: int, features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two unit Gaussians of equal size, placed so that the best possible accuracy is 95 % and the best AUC 0.990."""
    y = np.resize([0, 1], rows)
    X = np.random.default_rng(seed).standard_normal((rows, features), np.float32)
    X += ((2 * y - 1) * 1.645 / features**0.5).astype(np.float32)[:, None]
    return X, y


def warm_up(X: np.ndarray, y: np.ndarray) -> None:
    """Trains and predicts on some of the rows, so that no timing includes compiling or loading a kernel."""
    for refine in (False, True):
        model = kmdr_service.KMDRClassifier(n_subsamples=4, refine=refine, random_state=0)
        model.fit(X[:3_000], y[:3_000]).predict(X[:3_000])


def timed(function: Callable[..., Value], *arguments: Any) -> tuple[Value, float]:
    """The result, and the seconds that it took."""
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def plane(low: float, high: float) -> np.ndarray:
    """The points of a square grid, as rows."""
    side = np.linspace(low, high, by_size(small=60, medium=300, full=300))
    return np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)


def draw_points(axes: Axes, X: np.ndarray, is_second_class: np.ndarray, size: float = 7) -> None:
    axes.scatter(*X.T, c=np.where(is_second_class, ORANGE, BLUE), s=size, linewidths=0, alpha=0.7)
    axes.set_aspect("equal")


def draw_regions(axes: Axes, grid: np.ndarray, scores: np.ndarray) -> None:
    """Shades a `plane` by the sign of its scores."""
    axes.contourf(*_squares(grid, scores), [-1e30, 0, 1e30], cmap=ListedColormap(["#b9d9ec", "#fcebc5"]))
    axes.set_aspect("equal")


def draw_boundary(axes: Axes, grid: np.ndarray, scores: np.ndarray, color: str = INK, **line: Any) -> None:
    """Draws the line on a `plane` where its scores are zero."""
    axes.contour(*_squares(grid, scores), [0], colors=color, **line)


def _squares(grid: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    side = round(len(grid) ** 0.5)
    return [np.reshape(values, (side, side)) for values in (*grid.T, scores)]
