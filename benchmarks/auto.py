"""`auto` beside gradient boosting and scikit-learn's SVM, on tables as they are.

python -m benchmarks.auto --data FOLDER [--device cpu] [--tables churn letter my.csv:LABEL] [--peers boosting]
"""

import argparse
import functools
import statistics
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, impute, model_selection, pipeline, preprocessing, svm

from benchmarks.timing import header, once, row
from kmdr_service import AdviceWarning, KMDRClassifier, KMDRRegressor
from kmdr_service.backends import get_backend

TABLES = ["ames", "churn", "credit", "diamonds", "hotel", "hpc", "housing", "letter", "ijcnn1"]
PEERS = ["boosting", "lightgbm", "svm", "svm-grid"]
MOST_CLASSES = 50  # a label with more values is a quantity
MOST_GRID_ROWS = 5000  # beyond, the grid takes hours


def load(name: str, folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """FOLDER/NAME.npz, FOLDER/tables/NAME.csv.gz with its label last, or FILE:LABEL."""
    if (arrays := folder / f"{name}.npz").exists():
        with np.load(arrays) as file:
            X, y = (np.concatenate([file[f"{part}_train"], file[f"{part}_test"]]) for part in "Xy")
        return pd.DataFrame(X.astype(float)).add_prefix("x"), y
    path, _, label = name.partition(":")
    frame = pd.read_csv(path if label else folder / "tables" / f"{name}.csv.gz", na_values=[" "])
    frame = frame.dropna(subset=[label := label or frame.columns[-1]])
    return frame.drop(columns=label), np.array(frame[label].tolist())


def for_peers(frame: pd.DataFrame) -> pd.DataFrame:
    """They take no text. Dates become numbers, identifiers go, and the rest are categories of at most 200 values."""
    columns = {}
    for name, cells in frame.dropna(axis=1, how="all").items():
        if cells.dtype.kind in "biuf":
            columns[name] = cells.astype(float)
        elif cells.dropna().str.match(r"\d{4}-\d\d-\d\d").all():
            days = pd.to_datetime(cells)
            columns[name] = (days - pd.Timestamp(0)).dt.days
            columns |= {f"{name} weekday": days.dt.day_of_week, f"{name} day": days.dt.day_of_year}
        elif cells.nunique() <= len(cells) / 2:
            columns[name] = cells.where(cells.isin(cells.value_counts().index[:200])).astype("category")
    return pd.DataFrame(columns).set_axis([f"c{place}" for place in range(len(columns))], axis=1)


def peer(name: str, is_regression: bool):
    if name == "boosting":
        kind = ensemble.HistGradientBoostingRegressor if is_regression else ensemble.HistGradientBoostingClassifier
        return kind(random_state=0)
    if name == "lightgbm":
        import lightgbm

        return (lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier)(random_state=0, verbose=-1)
    columns = compose.make_column_transformer(
        (
            preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            compose.make_column_selector(dtype_include="category"),
        ),
        remainder=pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()),
    )
    model = (svm.SVR if is_regression else svm.SVC)(cache_size=2000)
    if name == "svm-grid":
        model = model_selection.GridSearchCV(model, {"C": [1, 10, 100], "gamma": [0.003, 0.03, 0.3]}, cv=3, n_jobs=-1)
    if is_regression:
        model = compose.TransformedTargetRegressor(model, transformer=preprocessing.StandardScaler())
    return pipeline.make_pipeline(columns, model)


def measure(frame: pd.DataFrame, y: np.ndarray, peers: list[str], seed: int, device: str) -> dict[str, tuple]:
    """Each model's error on a quarter of the rows, and its seconds to fit the others."""
    is_regression = len(np.unique(y)) > MOST_CLASSES
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 4])
    ours = (KMDRRegressor if is_regression else KMDRClassifier)(auto=True, random_state=seed, device=device)
    models, coded, results = {"auto": ours}, for_peers(frame), {}
    models |= {it: peer(it, is_regression) for it in peers if it != "svm-grid" or len(train) <= MOST_GRID_ROWS}
    for name, model in models.items():
        X = frame if name == "auto" else coded
        seconds = once(functools.partial(model.fit, X.iloc[train], y[train]))
        found = model.predict(X.iloc[test])
        error = np.sqrt(np.mean((found - y[test]) ** 2)) if is_regression else 100 * np.mean(found != y[test])
        results[name] = (float(error), seconds)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", AdviceWarning)
    print(get_backend(options.device).description)
    X = np.random.default_rng(0).normal(size=(3000, 4))
    KMDRClassifier(auto=True, device=options.device).fit(X, X[:, 0] > 0)  # compiles

    header("Table", "Training rows", "auto", *options.peers, "auto / first peer", "Seconds", "Peers' seconds")
    ratios = {name: [] for name in options.peers}
    for table in options.tables:
        frame, y = load(table, options.data)
        runs = [measure(frame, y, options.peers, seed, options.device) for seed in range(options.seeds)]
        errors = {name: statistics.mean(run[name][0] for run in runs) for name in runs[0]}
        ours, *theirs = (statistics.median(run[name][1] for run in runs) for name in runs[0])
        least = 0 if min(errors.values()) else 400 / len(y) / options.seeds  # one wrong row, for a ratio to no error
        for name in errors.keys() - {"auto"}:
            ratios[name].append(max(errors["auto"], least) / max(errors[name], least))
        cells = [f"{errors[name]:.5g}" if name in errors else "" for name in ["auto", *options.peers]]
        first = f"{ratios[options.peers[0]][-1]:.3f}" if options.peers else ""
        row(Path(table).stem, f"{len(y) - len(y) // 4:,}", *cells, first, ours, "; ".join(f"{it:.2g}" for it in theirs))
    header("auto's error against", "Geometric mean", "Worst table", "Tables")
    for name, found in ratios.items():
        if found:
            row(name, statistics.geometric_mean(found), max(found), len(found))


if __name__ == "__main__":
    main()
