"""Columns of free text, from a frame or a file to a model that takes raw strings."""

import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from kmdr_service import KMDRClassifier, load_model, read_dataset
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.chunk_store import write_dataset
from kmdr_service.formats.opening import open_data
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.stored_rows import chunk_for_model
from kmdr_service.model.inputs import Inputs
from tests.support.sparse_rows import reviews

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
TRAIN, TEST = reviews(200), reviews(60, seed=1)


def test_a_text_column_gives_the_model_of_scikit_learn_s_pipeline(device):
    hashing = HashingVectorizer(n_features=2**18, alternate_sign=False, norm=None)
    theirs = make_pipeline(hashing, TfidfTransformer(sublinear_tf=True), SVC()).fit(TRAIN.review, TRAIN.verdict)
    ours = KMDRClassifier(device=device).fit(TRAIN[["review"]], TRAIN.verdict)
    texts = [*TEST.review, "", "never seen, but superb"]
    np.testing.assert_allclose(ours.decision_function(texts), theirs.decision_function(texts), atol=3e-3)
    spellings = ["Café was superb", "CAFÉ, was SUPERB", unicodedata.normalize("NFD", "café was superb")]
    assert np.ptp(ours.decision_function(spellings)) < 1e-6
    assert ours.decision_function([None]) == ours.decision_function([[""]])
    with pytest.raises(InvalidInput, match="must be a list"):
        ours.predict("one text")


def test_text_beside_other_columns_is_the_same_by_every_way_in(tmp_path):
    TRAIN.to_csv(train := tmp_path / "train.csv", index=False)
    TEST[TEST.columns[::-1]].to_csv(test := tmp_path / "test.csv", index=False)
    params = {"scaling": "numeric", "feature_weights": {"review": 4}, "random_state": 0}
    model = KMDRClassifier(**params).fit(TRAIN.drop(columns="verdict"), TRAIN.verdict)
    expected, data = model.decision_function(TEST), read_dataset(train)
    assert model.score(TEST, TEST.verdict) > 0.9 and list(data.ids) == ["review_id"]
    assert data.X.shape == (200, 5 + 2**18) and model.support_vectors_.shape[1] == data.X.shape[1]
    model.save(path := tmp_path / "model.kmdr")
    assert b"superb" not in path.read_bytes()
    file = open_data(test, ColumnOptions(label="verdict"))
    stored = write_dataset(tmp_path / "set", file.chunks(), file.columns)
    lined_up = chunk_for_model(stored.rows_with_ids(0), stored.columns, Inputs.of(model._model))
    assert list(lined_up.ids) == ["review_id"]
    for found in (
        load_model(path).decision_function(read_dataset(test, like=path).X),
        pickle.loads(pickle.dumps(model)).decision_function(TEST.drop(columns="verdict").to_dict("records")),
        KMDRClassifier(**params).fit(data.X, data.y, columns=data.columns).decision_function(TEST),
        model.decision_function(model._model.columns.one_hot(lined_up.X).to_scipy()),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    for format in ("onnx", "libsvm"):
        with pytest.raises(InvalidInput, match=r"cannot hold .*the words of a text column"):
            model.save(tmp_path / "other", format=format)


def test_a_dask_frame_with_text():
    frame = pytest.importorskip("dask.dataframe").from_pandas(TRAIN, npartitions=2)
    model = KMDRClassifier().fit(frame[["review"]], frame.verdict)
    expected = KMDRClassifier().fit(TRAIN[["review"]], TRAIN.verdict).decision_function(TEST)
    np.testing.assert_allclose(model.decision_function(TEST), expected, atol=1e-4)


def test_a_file_of_one_text_column_is_not_cut_at_spaces_or_marks(tmp_path):
    model = KMDRClassifier().fit(TRAIN[["review"]], TRAIN.verdict)
    model.save(saved := tmp_path / "model.kmdr")
    file = tmp_path / "new.csv"
    for texts in (
        ["superb film", "dull film"],
        ["10 out of 10", "dull and broken", "I gave it 2 stars"],
        ["Superb, I loved it", "dull; broken | a waste", 'a "joy"\nto see'],
        ["superb\tfilm", "dull, broken"],
    ):
        for header_line in (None, 0):
            pd.DataFrame({"review": texts}).to_csv(file, index=False, header=header_line is None)
            rows = read_dataset(file, like=saved, header_line=header_line).X
            np.testing.assert_allclose(model.decision_function(rows), model.decision_function(texts), atol=1e-6)
    TEST[["verdict", "review"]].to_csv(file, index=False, header=False)
    with pytest.raises(InvalidInput, match="2 columns without the model's names"):
        read_dataset(file, like=saved, header_line=0)
    with pytest.raises(InvalidInput, match="or export as kmdr"):  # ONNX cannot hold it either
        model.save(tmp_path / "model.txt", format="libsvm")


@pytest.mark.parametrize("header", ["review", "the review"])
def test_texts_that_were_cut_at_their_spaces_are_refused_with_the_cure(tmp_path, header):
    texts = ["what a superb film", "dull from its start", "I loved it all", "a waste of my evening", "a joy to see"]
    (file := tmp_path / "reviews.csv").write_text("\n".join([header, *texts]))
    with pytest.raises(InvalidInput, match=r"end at spaces.* the option `text`"):
        read_dataset(file, no_label=True)
    assert read_dataset(file, no_label=True, text=header).X.shape[0] == len(texts)


def test_a_first_text_that_is_taken_for_the_header_is_mentioned(tmp_path):
    TRAIN[["verdict", "review"]].to_csv(train := tmp_path / "train.csv", index=False, header=False)
    (file := tmp_path / "new.txt").write_text("superb film\ndull film\n")
    data = read_dataset(file, like=read_dataset(train), separator="tab")
    assert data.X.shape[0] == 1
    assert data.warnings == ["Line 1 is read as the header; if it is data, set `header_line` to 0."]


def test_texts_alone_may_be_a_series_or_a_list_with_blanks():
    frame = reviews(40)
    texts = frame.review.where(frame.index > 0, np.nan).where(frame.index != 1, "nan and nan")
    expected = KMDRClassifier().fit(texts.to_frame(), frame.verdict).decision_function(texts.to_frame())
    for given, name in ((texts, "review"), (texts.tolist(), "text"), (texts.to_numpy(object), "text")):
        model = KMDRClassifier().fit(given, frame.verdict)
        assert model.feature_names_in_.tolist() == [name]
        np.testing.assert_allclose(model.decision_function(given), expected, atol=1e-6)
    with pytest.raises(InvalidInput, match="'review' is nested"):
        model.fit(texts.str.split().to_frame(), frame.verdict, columns={"text": ["review"]})


@pytest.mark.parametrize(
    ("names", "label"),
    [
        (["label", "review"], "label"),
        (["label", "shop", "review"], "label"),
        (["review_id", "verdict", "review"], "verdict"),
        (["shop", "review", "phrase"], "phrase"),
        (["id", "liked", "review"], "liked"),
        (["liked", "id", "review"], "liked"),
        (["liked", "title", "review"], "liked"),
        (["class_id", "review"], "class_id"),
        (["length", "review"], "length"),
    ],
)
def test_a_last_column_of_prose_is_no_label(tmp_path, names, label):
    frame = reviews(40)
    frame = frame.assign(label=(frame.verdict == "good") * 1, phrase="it was, all in all, very " + frame.verdict)
    frame = frame.assign(id=frame.index, liked=frame.label, class_id=frame.label, length=frame.index / 8)
    frame["title"] = "On " + frame.review_id
    frame[names].to_csv(path := tmp_path / "rows.csv", index=False)
    data = read_dataset(path)
    assert (data.y.tolist(), list(data.columns.texts)) == (frame[label].tolist(), ["review"])


@pytest.mark.parametrize(("rows", "sentences", "label"), [(12, 1, "answer"), (1001, 1, "b"), (12, 9, "b")])
def test_long_class_names_after_numbers_are_the_label_if_they_can_be(tmp_path, monkeypatch, rows, sentences, label):
    monkeypatch.setattr("kmdr_service.formats.source.BLOCK_CHARACTERS", 20_000)
    answers = [" ".join([f"Please see page {row} of the manual"] * sentences) for row in range(rows)]
    frame = pd.DataFrame({"a": np.arange(rows) / 8, "b": np.arange(rows) % 3, "answer": answers})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    assert read_dataset(path).y.tolist() == frame[label].tolist()
