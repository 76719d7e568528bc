import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmdr_service.errors import InvalidInput
from kmdr_service.formats import source
from kmdr_service.formats.loading import read_dataset
from kmdr_service.formats.opening import open_data
from tests.fuzz.oracles import check_libsvm_scanner
from tests.support.data_files import for_model, read, refusal, write


@pytest.mark.parametrize(
    "text",
    [
        "1 1:2\n-1 2:3",
        "# head\n1 qid:7 1:2 # note 9:9\n-1 qid:7 2:3#4:4\n",
        "\ufeff1  1:2 \r\n\r\n-1\t2:3\r\n",
        "+1 1:+2.0e0 2:0\r-1.0 002:3.\r",
        "\n \n\t1 0:2\n-1 1:3\n\n\x1a",
    ],
)
@pytest.mark.parametrize("name", ["data", "data.txt", "data.csv", "data.libsvm"])
def test_spellings_of_one_file(tmp_path, text, name):
    data = read(tmp_path, text, name)
    assert data.X.tolist() == [[2, 0], [0, 3]]
    assert (data.y.tolist(), data.y.dtype) == ([1, -1], np.int64)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_told_by_content(tmp_path, pack):
    packed = pack(b"1 1:2\n" * 1000 + b"-1 2:3\n")
    assert read(tmp_path, packed).X[-2:].tolist() == [[2, 0], [0, 3]]
    assert "cut short" in refusal(tmp_path, packed[:-9])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 3:4 1:2\n-1 2:1", ["line 1", "'1:2'", "out of order"]),
        ("1 2:1 2:5\n-1 1:1", ["line 1", "'2:5'", "repeats"]),
        ("1 1:2\n-1 1:3 2:", ["line 2", "'2:'", "no value"]),
        ("1 1:nan\n-1 1:1", ["line 1", "'1:nan'"]),
        ("1 1:1\n\n# note\n-1 1:1e999", ["line 4", "'1:1e999'"]),
        ("1 1:1\n-1 1:2:3", ["line 2", "'1:2:3'"]),
        ("1 a:1\n-1 a:2", ["line 1", "'a:1'"]),
        ("1 1:1\u00a02:2\n-1 1:2\u00a02:1", ["line 1", "not a finite number"]),
        ("1 1:0,5\n-1 1:2", ["line 1", "'1:0,5'"]),
        ("1 4294967297:1\n-1 1:1", ["line 1", "4294967297", "limit"]),
        ("1 1:1\n-1 2147483647:1", ["line 2", "2147483647", "limit"]),
        ("1 1:1\n-1 " + "9" * 30 + ":1", ["line 2", "limit"]),
        ("1 1:1\n-1 -2:1", ["line 2", "'-2:1'"]),
        ("1 1:1\n-1 1:1 7", ["line 2", "'7'"]),
        ("2,4 1:1\n2 1:2", ["line 1", "multi-label"]),
        ("2 1:1\n2, 4 1:2", ["line 2", "multi-label"]),
        ("1 1:1\n 1:2", ["line 2", "no label"]),
        ("1 1:1\nnan 1:2", ["line 2", "'nan'"]),
        ("1 1:1\none 1:2", ["line 2", "'one'"]),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, text, words):
    message = refusal(tmp_path, text)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["+1", "1", "1.0", "-1"], [1, 1, 1, -1]),
        (["2", "4"], [2, 4]),
        (["cat", "dog"], ["cat", "dog"]),
        (["0.5", "2"], [0.5, 2.0]),
        (["1e300", "2"], [1e300, 2.0]),
        (["9007199254740993", "+9007199254740992", "-3.0"], [2**53 + 1, 2**53, -3]),
        (["9223372036854775807", "-9223372036854775808"], [2**63 - 1, -(2**63)]),
        (["100000000000000000000001", "100000000000000000000002"], [str(10**23 + 1), str(10**23 + 2)]),
    ],
)
@pytest.mark.parametrize("line", ["{} 1:1\n", "0.5,{}\n"])
def test_labels_come_back_as_given(tmp_path, written, labels, line):
    y = read(tmp_path, "".join(map(line.format, written))).y.tolist()
    assert y == labels
    assert list(map(type, y)) == list(map(type, labels))


def test_width_and_label_type_are_those_of_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 64)
    text = "1 1:1\n" * 100 + "# only comments\n" * 20 + "0.5 0:0.1 4:2\n"
    chunks = list(open_data(write(tmp_path, text)).chunks())
    assert len(chunks) > 5
    assert {(chunk.X.shape[1], chunk.y.dtype.name) for chunk in chunks} == {(5, "float64")}
    assert read(tmp_path, text).X[[0, -1]].tolist() == [[0, 1, 0, 0, 0], [0.1, 0, 0, 0, 2]]
    assert "line 122" in refusal(tmp_path, text + "1 1:x\n")


def test_float32_only_where_it_loses_nothing(tmp_path):
    assert read(tmp_path, "1 1:0.5\n-1 1:16777216").X.dtype == np.float32
    assert read(tmp_path, "1 1:0.5\n-1 1:16777217").X.tolist() == [[0.5], [16777217]]


def test_numbers_are_rounded_correctly(tmp_path):
    hard = ["2.2250738585072011e-308", "9007199254740993", "9007199254740993.000000000000001", "8.41e21", "5e-324"]
    hard += ["1.7976931348623157e308", "0." + "0" * 300 + "1" * 400, "1e23"]
    assert read(tmp_path, "".join(f"1 1:{text}\n" for text in hard)).X[:, 0].tolist() == list(map(float, hard))


def test_the_index_base_is_that_of_training(tmp_path):
    from_zero, from_one = read(tmp_path, "1 0:2 1:1\n-1 0:-2 1:1"), read(tmp_path, "1 1:2 2:1\n-1 1:-2")
    assert for_model(tmp_path, from_zero, "1 1:5") == ([[0, 5]], [1], [])
    assert for_model(tmp_path, from_one, "1 1:5") == ([[5, 0]], [1], [])
    with pytest.raises(InvalidInput, match=r"line 2: '0:5' has the index 0"):
        for_model(tmp_path, from_one, "1 1:5\n1 0:5")
    assert read(tmp_path, "1 1:5\n0 1:1", index_base=0).X.tolist() == [[0, 5], [0, 1]]


def test_the_width_is_that_of_training(tmp_path):
    text = "1 1:1 2:0\n-1 1:0 2:0"
    assert for_model(tmp_path, read(tmp_path, text), "1 1:1")[0] == [[1, 0]]
    assert for_model(tmp_path, read(tmp_path, text), "1\n-1\n")[:2] == ([[0, 0], [0, 0]], [1, -1])
    with pytest.raises(InvalidInput, match=r"line 1: '3:1' is feature 3, and the model has only 2.*n_features"):
        for_model(tmp_path, read(tmp_path, text), "1 1:1 3:1")
    assert for_model(tmp_path, read(tmp_path, text, n_features=3), "1 1:1 3:1")[0] == [[1, 0, 1]]


@pytest.mark.parametrize("text", ["1:5\n2:6", "? 1:5\n? 2:6", "1 1:5\n2:6"])
def test_prediction_needs_no_labels(tmp_path, text):
    assert for_model(tmp_path, read(tmp_path, "1 1:1\n-1 2:1"), text)[:2] == ([[5, 0], [0, 6]], None)


def test_an_index_0_that_counts_the_rows_is_named_as_a_precomputed_kernel(tmp_path):
    assert "precomputed kernel" in read(tmp_path, "1 0:1 1:4 2:6\n-1 0:2 1:6 2:18\n").warnings[0]
    assert read(tmp_path, "1 0:1 1:4 2:6\n-1 0:3 1:6 2:18\n").warnings == []


def test_options_for_tables_are_not_ignored(tmp_path):
    assert "are for tables" in refusal(tmp_path, "1 1:1\n-1 2:1", drop=[1])


@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(2**63), 2**63 - 1),
            st.dictionaries(st.integers(1, 30), st.floats(allow_nan=False, allow_infinity=False), min_size=1),
        ),
        min_size=1,
        max_size=12,
    ),
    gap=st.sampled_from([" ", "\t", "  "]),
    end=st.sampled_from(["\n", "\r\n", " \n", " # 1:1\n", "\n\n"]),
    number=st.sampled_from(["{!r}", "{:.17g}", "{:+.30E}"]),
)
def test_round_trip(tmp_path_factory, rows, gap, end, number):
    X = np.zeros((len(rows), max(max(pairs) for _, pairs in rows)))
    text = ""
    for row, (label, pairs) in zip(X, rows, strict=True):
        row[np.array(list(pairs)) - 1] = list(pairs.values())
        text += gap.join([str(label), *(f"{index}:{number.format(pairs[index])}" for index in sorted(pairs))]) + end
    data = read(tmp_path_factory.getbasetemp(), text)
    assert np.array_equal(data.X, X)
    assert data.y.tolist() == [label for label, _ in rows]


def test_the_scanner_agrees_with_a_plain_parser_on_noise():
    words = ["1", "-1", "23", ":", "1:", "2:5", "7:x", " ", " ", " ", "\n", "\t", "#", "qid:", "q", "9" * 10, "é"]
    rng = np.random.default_rng(0)
    accepted = sum(check_libsvm_scanner("".join(rng.choice(words, 8)).encode()) for _ in range(2000))
    assert 200 < accepted < 1800


@pytest.mark.parametrize("name", ["heart_scale", "svmguide1", "svmguide1.t", "svmlight_classification.txt"])
def test_public_files_equal_scikit_learn(public_data, name):
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(public_data / "samples" / name)
    data = read_dataset(public_data / "samples" / name)
    assert np.array_equal(data.X, X.toarray())
    assert np.array_equal(data.y, y)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("invalid", "line 1: 'python'"), ("invalid_order", "line 1.*out of order"), ("multilabel", "line 2.*multi-label")],
)
def test_invalid_public_files_are_refused(public_data, name, reason):
    with pytest.raises(InvalidInput, match=reason):
        read_dataset(public_data / "samples" / f"svmlight_{name}.txt")
