"""Fit and predict on sparse rows: imdb, and tN, which is N made rows like text.

python -m benchmarks.sparse --data FOLDER --device cuda imdb t100000 t700000
python -m benchmarks.sparse --data FOLDER --device cpu --peer intelex imdb
"""

import argparse
import cProfile
import pstats
import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks import timing
from benchmarks.problems import Problem
from kmdr_service import KMDRClassifier

_WORDS, _DRAWS, _TEST_ROWS = 50_000, 100, 20_000


def reviews(folder: Path) -> Problem:
    """The word counts of imdb.npz as TF-IDF; the first four fifths train."""
    with np.load(folder / "imdb.npz") as file:
        counts = sparse.csr_matrix((file["counts"].astype(np.float32), file["indices"].astype(int), file["indptr"]))
        return _weighted("imdb", counts, file["y"], counts.shape[0] * 4 // 5, C=4)


def made_text(rows: int) -> Problem:
    """Each row draws its words from a Zipf law, which its class tilts."""
    generator = np.random.default_rng(0)
    y, tilt = generator.choice([-1, 1], rows + _TEST_ROWS), 0.17 * generator.standard_normal(_WORDS)
    words = np.empty((len(y), _DRAWS), np.int32)
    for label in (-1, 1):
        odds = np.exp(label * tilt) / (np.arange(_WORDS) + 10)
        urn = np.repeat(np.arange(_WORDS, dtype=np.int32), np.rint(odds * (1e7 / odds.sum())).astype(int))
        words[y == label] = urn[generator.integers(len(urn), size=((y == label).sum(), _DRAWS), dtype=np.int32)]
    words.sort(axis=1)
    starts = np.arange(len(y) + 1) * _DRAWS
    counts = sparse.csr_matrix((np.ones(words.size, np.float32), words.ravel(), starts), (len(y), _WORDS))
    counts.sum_duplicates()
    return _weighted(f"t{rows}", counts, y, rows, C=1)


def _weighted(name: str, counts: Any, y: np.ndarray, rows: int, C: float) -> Problem:
    X = TfidfTransformer(sublinear_tf=True).fit(counts[:rows]).transform(counts).astype(np.float32)
    X.sort_indices()
    return Problem(name, X[:rows], y[:rows], X[rows:], y[rows:], {"C": C, "gamma": 1})


def measure(problem: Problem, device: str, repeats: int, profiles: bool) -> None:
    model = KMDRClassifier(**problem.params, refine=True, random_state=0, device=device)
    model.fit(problem.X[:5000], problem.y[:5000]).predict(problem.X_test[:10])  # compiles
    seconds = np.median([timing.once(lambda: model.fit(problem.X, problem.y)) for _ in range(repeats)])
    accuracy, report = model.score(problem.X_test, problem.y_test), model.report_
    predicting = timing.once(lambda: model.predict(problem.X_test))
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.kmdr"))
        sizes = (path.stat().st_size / 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)
    found = (report["support_vectors"], report["duality_gap"], report["rounds"])
    timing.row(problem.name, device, seconds, predicting, f"{accuracy:.2%}", *found, *sizes)
    if profiles:
        with cProfile.Profile() as profile:
            model.fit(problem.X, problem.y)
        pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(60)


def measure_peer(problem: Problem, peer: str) -> None:
    if peer == "intelex":
        from sklearnex.svm import SVC
    else:
        from sklearn.svm import SVC
    model, labels = SVC(**problem.params, cache_size=4000), []
    seconds = timing.once(lambda: model.fit(problem.X, problem.y))
    predicting = timing.once(lambda: labels.extend(model.predict(problem.X_test)))
    accuracy = np.mean(problem.y_test == labels)
    timing.row(problem.name, peer, seconds, predicting, f"{accuracy:.2%}", len(model.support_), *"----")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="+")
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--device", default="auto")
    parser.add_argument("--peer", choices=["intelex", "scikit-learn"])
    parser.add_argument("--repeats", type=int, default=3, help="fits to take the median of; one past 200,000 rows")
    parser.add_argument("--profile", action="store_true")
    given = parser.parse_args()
    columns = ("Fit, s", "Predict, s", "Accuracy", "Vectors", "Gap", "Rounds", "File, MB", "Peak memory, MB")
    timing.header("Problem", "Solver", *columns)
    for name in given.problems:
        problem = reviews(given.data) if name == "imdb" else made_text(int(name.removeprefix("t")))
        measure(problem, given.device, given.repeats if len(problem.y) <= 200_000 else 1, given.profile)
        if given.peer:
            measure_peer(problem, given.peer)


if __name__ == "__main__":
    main()
