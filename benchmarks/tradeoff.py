"""Plot accuracy against training time: python -m benchmarks.tradeoff --data FOLDER -o tradeoff.png"""

import argparse
import dataclasses
import functools
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from benchmarks import problems
from benchmarks.timing import header, row, timed
from kmdr_service import AdviceWarning, KMDRClassifier
from kmdr_service.backends import get_backend


def point(problem: problems.Problem, device: str, rows: int | None = None, **params) -> tuple[float, float]:
    chosen = slice(None) if rows is None else np.random.default_rng(0).choice(len(problem.y), rows, replace=False)
    model = KMDRClassifier(device=device, random_state=0, **problem.params, **params)
    seconds, _ = timed(functools.partial(model.fit, problem.X[chosen], problem.y[chosen]), repeats=1)
    return seconds, 100 * model.score(problem.X_test, problem.y_test)


def plot(curves: dict[str, dict[str, tuple[float, float]]], title: str) -> Figure:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    label_places = [((4, -12), "left"), ((-4, 5), "right"), ((4, -13), "left")]  # apart where the curves meet
    for (name, points), (offset, side) in zip(curves.items(), label_places, strict=True):
        (line,) = axes.plot(*zip(*points.values(), strict=True), marker="o", label=name)
        style = {"textcoords": "offset points", "fontsize": 7, "color": line.get_color(), "ha": side}
        for setting, place in points.items():
            axes.annotate(setting, place, offset, **style)
    axes.set(xscale="log", xlabel="Seconds to train", ylabel="Test accuracy, %", title=title)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.margins(0.13)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--problem", default="covtype")
    parser.add_argument("--rows", type=int, help="use only the first so many training rows")
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    warnings.simplefilter("ignore", AdviceWarning)
    problem = problems.load(options.problem, options.data)
    problem = dataclasses.replace(problem, X=problem.X[: options.rows], y=problem.y[: options.rows])
    measure = functools.partial(point, problem, options.device)
    sizes = [1024 * 4**power for power in range(6) if 1024 * 4**power < len(problem.y)]
    curves = {
        "Mean rule, k = 128": {f"m = {m}": measure(subsample_size=m) for m in (256, 1024, 2048, 4096)},
        "One exact SVM on a sub-sample": {f"{rows:,} rows": measure(rows=rows, refine=True) for rows in sizes},
        "Refinement of all rows, by gap": {f"{gap:g}": measure(refine=True, gap=gap) for gap in (0.9, 0.1, 1e-3, 0)},
    }
    header("Method", "Setting", "Seconds", "Accuracy")
    for name, points in curves.items():
        for setting, (seconds, accuracy) in points.items():
            row(name, setting, seconds, f"{accuracy:.2f}")
    title = f"{problem.name}, {len(problem.y):,} rows, on {get_backend(options.device).description}"
    plot(curves, title).savefig(options.output, dpi=110)


if __name__ == "__main__":
    main()
