"""Tables as they are, through the estimators."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from kmdr_service import (
    AdviceWarning,
    InvalidInput,
    KMDRClassifier,
    KMDROneClass,
    KMDRRegressor,
    load_model,
    read_dataset,
)
from kmdr_service.preprocessing.preparation import Preparation
from tests.support.made_tables import customers, prepared
from tests.support.other_predictors import run_onnx

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
FRAME, TARGET = customers(300)
LABELS = np.where(np.median(TARGET) < TARGET, "yes", "no")
NEW = customers(40, seed=1)[0]
NEW.loc[[1, 2], "income"], NEW.loc[9, "town"] = np.nan, "Perth"
EXACT = {"scaling": "numeric", "tol": 1e-6, "random_state": 0}


@pytest.fixture(scope="module")
def fitted():
    return KMDRClassifier(**EXACT, device="cpu").fit(FRAME, LABELS)


def assert_same_scores(model, rows, fitted):
    np.testing.assert_allclose(model.decision_function(rows), fitted.decision_function(NEW), atol=1e-4)


@pytest.mark.parametrize("scaling", ["numeric", "rank"])
def test_a_table_gives_the_svm_of_its_prepared_features(device, scaling):
    ours = KMDRClassifier(**EXACT | {"scaling": scaling}, device=device).fit(FRAME, LABELS)
    theirs = SVC(tol=1e-6).fit(prepared(FRAME, FRAME, scaling), LABELS)
    np.testing.assert_allclose(
        ours.decision_function(NEW), theirs.decision_function(prepared(NEW, FRAME, scaling)), atol=1e-3
    )


def test_the_mean_rule_a_search_and_probabilities_take_a_table(device):
    frame, target = customers(2000)
    search = {"grid": {"scaling": [None, "numeric", "rank"]}, "folds": 2}
    small = {"subsample_size": 200, "n_subsamples": 16, "random_state": 0, "device": device}
    model = KMDRClassifier(**small, C=10, search=search, probability=True, test_fraction=0.2)
    model.fit(frame, np.digitize(target, np.quantile(target, [0.33, 0.67])))
    assert model.best_params_["scaling"] and model.report_["test"]["accuracy"] > 0.8
    assert model.report_["out_of_bag"]["accuracy"] == pytest.approx(model.report_["test"]["accuracy"], abs=0.05)
    np.testing.assert_allclose(model.predict_proba(NEW).sum(axis=1), 1)
    assert KMDRRegressor(**small, scaling="rank").fit(frame, target).score(FRAME, TARGET) > 0.8
    assert (KMDROneClass(**small, scaling="numeric", nu=0.1).fit(frame).predict(frame) < 0).mean() == pytest.approx(
        0.1, abs=0.03
    )


def test_preparation_sees_no_row_of_a_fold_or_of_the_test_rows(monkeypatch):
    seen, fit = [], Preparation.fit
    monkeypatch.setattr(Preparation, "fit", lambda X, *rest: seen.append(set(X[:, 1])) or fit(X, *rest))
    KMDRClassifier(search={"grid": {"C": [1, 10]}, "folds": 3}, test_fraction=0.2).fit(FRAME, LABELS)
    *folds, final = seen[:4]  # of incomes, which are distinct; the rest are the folds behind the advice
    assert [len(rows) for rows in seen[:4]] == [160, 160, 160, 240] and all(rows < final for rows in seen[4:])
    assert set.union(*folds) == final and not set.intersection(*folds)


@pytest.mark.parametrize("library", ["polars", "arrow", "dask", "category", "text"])
def test_every_kind_of_frame_trains_and_scores_alike(fitted, library):
    convert = {
        "polars": lambda frame: pytest.importorskip("polars").from_pandas(frame.astype({"joined": "M8[ms]"})),
        "arrow": pa.Table.from_pandas,
        "dask": lambda frame: pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3),
        "category": lambda frame: frame.astype({"town": "category", "age": "Int64"}),
        "text": lambda frame: frame.astype(str).fillna(""),
    }[library]
    model = KMDRClassifier(**EXACT).fit(convert(FRAME), LABELS)
    assert_same_scores(model, NEW, fitted)
    assert_same_scores(fitted, convert(NEW[NEW.columns[::-1]]), fitted)


def test_a_file_gives_the_frames_model_and_its_matrix_is_scored(fitted, tmp_path):
    FRAME.assign(y=LABELS).to_csv(tmp_path / "train.csv", index=False)
    NEW.to_csv(tmp_path / "new.csv", index=False)
    data = read_dataset(tmp_path / "train.csv")
    model = KMDRClassifier(**EXACT).fit(data.X, data.y, columns=data.columns)
    assert_same_scores(model, read_dataset(tmp_path / "new.csv", like=data).X, fitted)
    np.testing.assert_array_equal(model.support_vectors_, data.X[model.support_])
    assert_same_scores(model, NEW.drop(columns="ticket").to_numpy(), fitted)
    with pytest.raises(InvalidInput, match=r"5 features.*data frame.*9 features"):
        model.predict(np.zeros((2, 5)))


def test_blanks_and_new_categories_are_counted_in_one_warning(fitted):
    with pytest.warns(AdviceWarning) as caught:
        assert len(fitted.predict(NEW)) == len(NEW)
    assert [str(warning.message) for warning in caught] == [
        "8 blank cells were filled with the training median (6 in 'age', 2 in 'income'); "
        "1 cell holds a category that training never saw, taken as \"other\" (1 in 'town')."
    ]


def test_missing_error_refuses_blanks_and_new_categories_by_name():
    with pytest.raises(InvalidInput, match=r"43 in 'age'.*'fill'"):
        KMDRClassifier(missing="error").fit(FRAME, LABELS)
    model = KMDRClassifier(missing="error").fit(FRAME.fillna({"age": 30}), LABELS)
    with pytest.raises(InvalidInput, match=r"(?s)'income'.*'Perth' did not occur"):
        model.predict(NEW.fillna({"age": 30}))


def test_a_matrix_is_filled_only_if_it_had_blanks_or_that_is_asked_for(device):
    X = prepared(FRAME, FRAME)
    blank = np.where(np.arange(X.shape[1]) == 0, np.nan, X[:1])
    plain, filling = (KMDRClassifier(missing=it, device=device).fit(X, LABELS) for it in (None, "fill"))
    with pytest.raises(InvalidInput, match=r"NaN in row 0, column 0.*`missing`"):
        plain.predict(blank)
    as_median = np.where(np.isnan(blank), np.median(X[:, 0]), blank)
    assert filling.decision_function(blank) == pytest.approx(plain.decision_function(as_median), abs=1e-5)
    with pytest.raises(InvalidInput, match="infinity in row 0, column 0"):
        filling.predict(np.nan_to_num(blank, nan=np.inf))
    with pytest.warns(AdviceWarning, match="1 blank cell was filled"):
        weights = np.arange(len(X)) > 0
        KMDRClassifier(search={"folds": 2}, device=device).fit(np.vstack([blank, X[1:]]), LABELS, weights)


def test_the_report_has_a_line_for_each_column(fitted):
    assert [tuple(line.values()) for line in fitted.report_["columns"]] == [
        ("ticket", "identifier", 0, "mostly distinct; not learned from; kept beside predictions"),
        ("age", "number", 43, f"blanks get the median, {FRAME.age.median():g}, and a flag; standardised"),
        ("income", "number", 0, "standardised"),
        ("member", "number", 0, "used as it is"),
        ("town", "category", 0, 'one-hot, 3 values and "other"'),
        ("joined", "date", 0, "days since 1970, weekday and time of year; standardised"),
    ]
    assert fitted.feature_names_in_.tolist() == ["ticket", "age", "income", "member", "town", "joined"]
    assert fitted.report_["features"] == len(fitted.prepared_names_) == 12


def test_column_options_overrule_what_is_found_in_a_frame():
    frame = FRAME.assign(joined=[f"0{1 + row % 9}/03/2021" for row in range(len(FRAME))])
    with pytest.raises(InvalidInput, match="`day_first`"):
        KMDRClassifier().fit(frame, LABELS)
    model = KMDRClassifier().fit(frame, LABELS, columns={"day_first": True, "id": "income", "categorical": "member"})
    kinds = {line["name"]: line["kind"] for line in model.report_["columns"]}
    assert (kinds["joined"], kinds["income"], kinds["member"]) == ("date", "identifier", "category")
    with pytest.raises(InvalidInput, match="column options"):
        KMDRClassifier().fit(np.eye(2), [0, 1], columns={"id": 1})


@pytest.mark.parametrize("blank", [np.nan, None, pd.NA])
@pytest.mark.parametrize("wrap", [list, pd.Series, lambda labels: pd.Series(labels, dtype="category")])
def test_a_missing_text_label_is_refused_with_its_row(blank, wrap):
    with pytest.raises(InvalidInput, match="y is missing in row 1"):
        KMDRClassifier().fit(np.eye(3), wrap(["a", blank, "b"]))
    assert KMDRClassifier().fit(np.eye(3), ["a", "nan", "b"]).classes_.tolist() == ["a", "b", "nan"]


def test_a_table_model_is_saved_pickled_and_cross_validated(fitted, tmp_path):
    fitted.save(tmp_path / "model.kmdr")
    for twin in (load_model(tmp_path / "model.kmdr"), pickle.loads(pickle.dumps(fitted))):
        assert_same_scores(twin, NEW, fitted)
    assert cross_val_score(KMDRClassifier(scaling="numeric"), FRAME, LABELS, cv=3).min() > 0.8
    with pytest.raises(InvalidInput, match=r"LIBSVM.*filling of blanks or the features of a date or the one-hot"):
        fitted.save(tmp_path / "model.txt", "libsvm")


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("scaling", ["numeric", "rank"])
def test_onnx_carries_every_step(tmp_path, kernel, scaling):
    timed = [frame.assign(joined=frame.joined + pd.to_timedelta(frame.index * 7, "h")) for frame in (FRAME, NEW)]
    model = KMDRClassifier(kernel=kernel, scaling=scaling).fit(timed[0], LABELS)
    model.save(tmp_path / "model.kmdr")
    model.save(tmp_path / "model.onnx", "onnx")
    timed[1].to_csv(tmp_path / "new.csv", index=False)
    X = read_dataset(tmp_path / "new.csv", like=tmp_path / "model.kmdr").X.astype(np.float64)
    np.testing.assert_allclose(
        run_onnx(tmp_path / "model.onnx", X)["scores"], model.decision_function(timed[1]), atol=1e-4
    )


def test_linear_weights_act_on_the_prepared_features():
    frame = pd.DataFrame({"x": [1.0, 2, np.nan, 4, 5, 6], "town": list("aaabbb")})
    model = KMDRRegressor(kernel="linear", scaling="numeric").fit(frame, np.arange(6.0))
    assert model.prepared_names_.tolist() == ["x", "x is blank", "town=a", "town=b"]
    assert model.predict(frame)[2] == pytest.approx(model.coef_[0] @ [4, 1, 1, 0] + model.intercept_[0])


def test_some_columns_of_a_dask_frame_from_parquet(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(160, 8)), columns=list("abcdefgh"))
    frame["y"] = frame.a > 0
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    model, expected = (KMDRClassifier(device="cpu").fit(it[["a", "b"]], it.y) for it in (stored, frame))
    np.testing.assert_allclose(
        model.decision_function(frame[["a", "b"]]), expected.decision_function(frame[["a", "b"]])
    )
