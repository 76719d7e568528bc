"""`max_vectors` beside the other ways to a model: accuracy against the time to train and to predict.

python -m benchmarks.refit_peers PROBLEM --vectors 250 1000 [--data FOLDER] [-o small-models.png]
"""

import argparse
import functools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks import problems
from benchmarks.refit import load
from benchmarks.timing import header, row
from kmdr_service import AdviceWarning, KMDRClassifier
from kmdr_service.backends import get_backend

LINEAR = {
    "LinearSVC": lambda C: LinearSVC(C=C, dual=False),
    "LogisticRegression": lambda C: LogisticRegression(C=C, max_iter=1000),
    "RidgeClassifier": lambda C: RidgeClassifier(alpha=1 / (2 * C)),
}
WARMING_ROWS = 5000
REPEATED_SECONDS = 10  # a quicker fit is timed by the best of three
clock = time.perf_counter


class Point(NamedTuple):
    method: str
    setting: str
    seconds: float
    microseconds: float  # to predict a row
    accuracy: float
    vectors: int


def once(work: Callable[[], object]) -> float:
    began = clock()
    work()
    return clock() - began


def measure(problem: problems.Problem, method: str, setting: str, model: Any, rows: int | None = None) -> Point:
    fit = functools.partial(model.fit, problem.X[:rows], problem.y[:rows])
    if (seconds := once(fit)) < REPEATED_SECONDS:
        seconds = min(seconds, once(fit), once(fit))
    accuracy = 100 * model.score(problem.X_test, problem.y_test)
    predicting = min(once(functools.partial(model.predict, problem.X_test)) for _ in range(3))
    vectors = len(model.support_) if isinstance(model, KMDRClassifier) else model[0].n_components
    return Point(method, setting, seconds, 1e6 * predicting / len(problem.y_test), accuracy, vectors)


def subsample_in(problem: problems.Problem, exact: KMDRClassifier, seconds: float) -> Point:
    """The exact SVM on as many of the shuffled rows as take about that long."""
    rows = min(WARMING_ROWS, len(problem.y))
    while True:
        point = measure(problem, "Exact SVM on a sub-sample", f"{rows:,} rows", exact, rows)
        if point.seconds > 0.85 * seconds or rows == len(problem.y):
            return point
        rows = min(int(round(rows * min(4, (seconds / point.seconds) ** 0.5), -2)), len(problem.y))


def plot(points: list[Point], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, field, label in zip(
        panels, Point._fields[2:], ["Seconds to train", "Microseconds to predict a row"], strict=False
    ):
        for method in dict.fromkeys(point.method for point in points):
            own = [point for point in points if point.method == method]
            axes.plot([getattr(it, field) for it in own], [it.accuracy for it in own], marker="o", label=method)
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="Test accuracy, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problem")
    parser.add_argument("--vectors", type=int, nargs="+", default=[250, 500, 1000])
    parser.add_argument("--linear", nargs="*", default=list(LINEAR), choices=LINEAR, help="what follows Nystroem")
    parser.add_argument("--no-svms", action="store_true", help="leave out the mean rule and the exact SVMs")
    parser.add_argument("--cpu-time", action="store_true", help="compare processor time, on a machine that is busy")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    global clock
    clock = time.process_time if options.cpu_time else clock
    warnings.simplefilter("ignore", AdviceWarning)
    problem = load(options.problem, options.data)
    order = np.random.default_rng(0).permutation(len(problem.y))
    problem = problems.Problem(
        problem.name, problem.X[order], problem.y[order], problem.X_test, problem.y_test, problem.params
    )
    ours = functools.partial(KMDRClassifier, device=options.device, random_state=0, **problem.params)
    for params in ({"max_vectors": 100}, {"refine": not options.no_svms}):
        measure(problem, "", "", ours(**params), WARMING_ROWS)

    points: list[Point] = []

    def add(point: Point) -> None:
        points.append(point)
        row(*point[:4], f"{point.accuracy:.2f}", f"{point.vectors:,}")

    header("Method", "Setting", "Train, s", "Predict a row, µs", "Accuracy", "Vectors")
    for count in options.vectors:
        add(measure(problem, "max_vectors", f"M = {count:,}", ours(max_vectors=count)))
    if not options.no_svms:
        for refit in list(points):
            add(subsample_in(problem, ours(refine=True), refit.seconds))
        add(measure(problem, "Mean rule", "k = 128, m = 1,024", ours()))
        add(measure(problem, "Exact SVM", "", ours(refine=True)))
    for name in options.linear:
        for count in options.vectors:
            features = Nystroem(gamma=problem.params["gamma"], n_components=count, random_state=0)
            model = make_pipeline(features, LINEAR[name](problem.params["C"]))
            add(measure(problem, f"Nystroem, {name}", f"M = {count:,}", model))
    if options.output:
        plot(
            points,
            f"{problem.name}, {len(problem.y):,} rows, on {get_backend(options.device).description}",
            options.output,
        )


if __name__ == "__main__":
    main()
