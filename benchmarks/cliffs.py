"""Time the shapes that are far from the usual problems: many classes, wide rows, a large C, a grid, millions of rows.

python -m benchmarks.cliffs --data FOLDER [--device cuda] [--only e50000 letter]
"""

import argparse
import functools
import warnings
from pathlib import Path

import numpy as np

import kmdr_service
from benchmarks import problems
from benchmarks.timing import header, once, row, timed

GRID = {"C": [2.0**power for power in range(-5, 16, 2)], "gamma": [2.0**power for power in range(-15, 4, 2)]}
# The problem, what is unusual about the fit, and whether it takes so long that it is run once.
CLIFFS = {
    "covtype:all": ("covtype:all", {}, False),
    "covtype:all, probabilities": ("covtype:all", {"probability": True}, False),
    "e60000x768c10": ("e60000x768c10", {}, False),
    "e50000x768c100": ("e50000x768c100", {}, False),
    "e30000x768c300": ("e30000x768c300", {}, False),
    "e100000x768c1000": ("e100000x768c1000", {}, True),
    "letter, plain": ("letter", {"refine": False}, False),
    "ijcnn1, grid": ("ijcnn1", {"search": {"grid": GRID, "folds": 5}}, True),
    "covtype, C = 2048": ("covtype", {"C": 2048}, True),
    "g400000x2000": ("g400000x2000", {}, True),
    "g10000000x10": ("g10000000x10", {}, True),
}


def measure(title: str, folder: Path | None, device: str, repeats: int) -> None:
    name, unusual, is_long = CLIFFS[title]
    problem = problems.load(name, folder)
    settings = {"device": device, "random_state": 0, "refine": True} | problem.params | unusual
    model = kmdr_service.KMDRClassifier(**settings)
    fit = functools.partial(model.fit, problem.X, problem.y)
    if is_long:  # a small fit compiles the kernels
        some = np.flatnonzero(np.isin(problem.y, np.unique(problem.y)[:3]))[:20_000]
        kmdr_service.KMDRClassifier(**settings | {"search": None}).fit(problem.X[some], problem.y[some])
    seconds = once(fit) if is_long else timed(fit, repeats)[0]
    predict = functools.partial(model.predict_proba if model.probability else model.predict, problem.X_test)
    report = model.report_
    quality = (f"{100 * model.score(problem.X_test, problem.y_test):.2f}", f"{len(model.support_):,}")
    row(title, seconds, timed(predict, repeats)[0], *quality, report["duality_gap"], report["converged"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="folder of the public sets")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--only", nargs="+", default=[""], help="how the names of the wanted rows begin")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", kmdr_service.AdviceWarning)
    header("Shape", "Fit, s", "Predict, s", "Accuracy", "Vectors", "Gap", "Converged")
    for title in CLIFFS:
        if title.startswith(tuple(options.only)):
            measure(title, options.data, options.device, options.repeats)


if __name__ == "__main__":
    main()
