"""Time training and prediction beside the peers, and print a table.

python -m benchmarks.training --data FOLDER [--device cpu] [--problems a9a g100000x10] [--solvers refined scikit-learn]
"""

import argparse
import functools
import importlib
import importlib.util
import statistics
import warnings
from pathlib import Path

import numpy as np

import kmdr_service
from benchmarks import audit, problems
from benchmarks.timing import header, once, row, timed
from kmdr_service.backends import get_backend

OURS = {
    "refined": {"refine": True},
    "gap=0": {"refine": True, "gap": 0},
    "plain": {},
    "first_order": {"refine": True, "pair_selection": "first_order"},
    "adaptive": {"refine": True, "pair_selection": "adaptive"},
}
PEERS = {"scikit-learn": "sklearn", "intelex": "sklearnex", "thundersvm": "thundersvm", "cuml": "cuml"}
ONE_SUBSAMPLE = "one-subsample"


def estimator(solver: str, problem: problems.Problem, device: str, **more):
    if solver in OURS:
        kind = kmdr_service.KMDRRegressor if problem.is_regression else kmdr_service.KMDRClassifier
        return kind(device=device, random_state=0, **problem.params, **OURS[solver], **more)
    module = importlib.import_module(PEERS[solver] + ("" if solver == "thundersvm" else ".svm"))
    return getattr(module, "SVR" if problem.is_regression else "SVC")(cache_size=8000, tol=1e-3, **problem.params)


def largest_subsample(problem: problems.Problem, device: str, seconds: float):
    """One exact SVM on the most random rows, in steps of a quarter, that train within `seconds`."""
    best, size = None, 1024
    while size <= len(problem.y):
        rows = np.random.default_rng(0).choice(len(problem.y), size, replace=False)
        model = estimator("refined", problem, device)
        fit = functools.partial(model.fit, problem.X[rows], problem.y[rows])
        spent = min(once(fit), once(fit))
        if spent > seconds and best:
            break
        best, size = (model, spent, size), size * 5 // 4
    return best


def quality(problem: problems.Problem, predicted: np.ndarray) -> tuple[str, str]:
    """Accuracy and the rarest class's recall, or the RMSE."""
    if problem.is_regression:
        return f"RMSE {np.sqrt(np.mean((predicted - problem.y_test) ** 2)):.4f}", ""
    labels, counts = np.unique(problem.y, return_counts=True)
    right = predicted == problem.y_test
    return f"{100 * right.mean():.2f}", f"{100 * right[problem.y_test == labels[counts.argmin()]].mean():.1f}"


def measure(problem: problems.Problem, solvers: list[str], device: str, repeats: int) -> dict[str, tuple[float, float]]:
    times = {}
    for solver in solvers:
        name, certificate = solver, ("", "")
        if solver == ONE_SUBSAMPLE:
            if "plain" not in times or not (found := largest_subsample(problem, device, times["plain"][0])):
                continue
            model, fit, size = found
            name, first = f"exact on {size:,} rows", ""
        else:
            model = estimator(solver, problem, device)
            fit, first = timed(functools.partial(model.fit, problem.X, problem.y), repeats)
        predicted = []
        predict, _ = timed(lambda: predicted.append(model.predict(problem.X_test)), repeats)  # noqa: B023
        if solver != ONE_SUBSAMPLE:
            gap, dual = audit.relative_gap(problem, model, on_gpu=device == "cuda")
            certificate = (f"{gap:.1e}", f"{dual:.7g}")
        accuracy = quality(problem, np.asarray(predicted[0]))
        row(problem.name, name, fit, first, predict, *accuracy, f"{len(model.support_):,}", *certificate)
        times[solver] = (fit, predict)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="folder of the public sets; without it, generated ones only")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--problems", nargs="+", help="public sets by name, or gROWSxFEATURES")
    parser.add_argument("--solvers", nargs="+", choices=[*OURS, ONE_SUBSAMPLE, *PEERS])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", kmdr_service.AdviceWarning)
    backend = get_backend(options.device)
    usual = problems.GPU_SET if backend.device == "cuda" else problems.CPU_SET
    names = options.problems or [name for name in usual if options.data or name not in problems.PUBLIC]
    # The CPU peers would take hours on the GPU's problems; name them to run them there.
    fitting = ["thundersvm", "cuml"] if backend.device == "cuda" else ["scikit-learn", "intelex"]
    peers = [peer for peer in fitting if importlib.util.find_spec(PEERS[peer])]
    solvers = options.solvers or ["refined", "gap=0", "plain", ONE_SUBSAMPLE, *peers]

    print(backend.description)
    header(
        "Problem",
        "Solver",
        "Fit, s",
        "First fit, s",
        "Predict, s",
        "Accuracy",
        "Rarest recall",
        "Vectors",
        "Gap",
        "Dual",
    )
    results = [measure(problems.load(name, options.data), solvers, backend.device, options.repeats) for name in names]
    pairs = [(ours, peer) for peer in solvers if peer in PEERS for ours in solvers if ours in OURS]
    if pairs:
        header("Geometric mean", "Times as fast to fit", "At the least", "Times as fast to predict")
    for ours, peer in pairs:
        fit, predict = np.transpose([np.divide(times[peer], times[ours]) for times in results]).tolist()
        row(f"{ours} against {peer}", statistics.geometric_mean(fit), min(fit), statistics.geometric_mean(predict))


if __name__ == "__main__":
    main()
