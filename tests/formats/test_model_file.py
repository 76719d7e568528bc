import contextlib
import datetime
import decimal
import json
import pickle
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.models.files import export_model, read_model, save_model
from kmdr_service.formats.models.kmdr import checksum
from kmdr_service.preprocessing.scaling import Scaling
from tests.support.made_models import TASKS, made_model

LABELS = [
    np.array([False, True]),
    np.array([-128, 127], dtype=np.int8),
    np.array([2**53, 2**53 + 1]),
    np.array([0, 2**64 - 1], dtype=np.uint64),
    np.array([0.1, 0.2], dtype=np.float32),
    np.array([-1e300, 1.0]),
    np.array(["", "01", "1", "<b>\n猫" * 1000]),
    np.array([b"\x00\xff", b"a"]),
    np.array(["cat", "dog"], dtype=object),
    np.array([-(10**40), 1.5, 10**40], dtype=object),
    np.array(["2020-01-01", "2021-01-01"], dtype="datetime64[ns]"),
    np.array([1, 2], dtype="timedelta64[D]"),
    np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    np.array([decimal.Decimal("0.10"), decimal.Decimal("2")]),
]
FILL = {"step": "fill", "medians": [0, 0, 0, 0], "flagged": []}
RUNS = {"scaling_offset": np.zeros(2), "scaling_factor": np.ones(2)}
TOWNS = {"names": ["a", "b", "c", "town"], "levels": {"town": ["Lima", "Oslo"]}}
ONE_HOT_PAST_THE_VALUES = {
    "step": "one_hot",
    "width": 4,
    "categories": [{"place": 3, "codes": [2**40], "has_other": True}],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def rewrite(path, header=(), **tensors):
    with safetensors.safe_open(path, "numpy") as file:
        changed = json.loads(file.metadata()["kmdr"]) | dict(header)
    arrays = safetensors.numpy.load(path.read_bytes()) | tensors
    kept = {name: array for name, array in arrays.items() if array is not None}
    text = json.dumps(changed)
    path.write_bytes(safetensors.numpy.save(kept, {"kmdr": text, "crc32": checksum(text, kept)}))


@pytest.mark.parametrize("vectors_a_class", [0, 6])
@pytest.mark.parametrize("task", TASKS)
def test_every_part_of_a_model_comes_back(path, task, vectors_a_class):
    model = made_model(
        **TASKS[task],
        vectors_a_class=vectors_a_class,
        scaling=Scaling(np.arange(4.0), np.full(4, 1 / 3)),
        columns=Columns(names=["a", "b", "c"], categories={"b": ["x", "y"]}, label="z"),
        report={"converged": True, "times": {"total": 0.1}},
    )
    save_model(model, path)
    loaded = read_model(path)
    np.testing.assert_equal(
        vars(loaded) | {"scaling": vars(loaded.scaling)}, vars(model) | {"scaling": vars(model.scaling)}
    )
    assert [file.name for file in path.parent.iterdir()] == ["model"]


@pytest.mark.parametrize("classes", LABELS, ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}")
def test_labels_come_back_as_given(path, classes):
    save_model(made_model(classes=classes), path)
    loaded = read_model(path).classes
    assert loaded.dtype == classes.dtype
    assert list(map(repr, loaded)) == list(map(repr, classes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"header": {"format_version": 99, "new": 1}}, "format version 99.*upgrade"),
        ({"header": {"task": "regression"}}, "no other model"),
        ({"header": {"kernel": {"name": "laplacian"}}}, "header.kernel.name"),
        ({"header": {"kernel": {"name": "rbf", "gamma": float("nan")}}}, "gamma"),
        ({"header": {"kernel": {"name": "poly", "degree": 10**9}}}, "degree"),
        ({"header": {"classes": {"dtype": "int64", "values": [4, -1]}}}, "sorted"),
        ({"header": {"classes": {"dtype": "object", "values": [1, "a"]}}}, "sorted"),
        ({"header": {"classes": {"dtype": "int8", "values": [1, 300]}}}, "type int8"),
        ({"header": {"classes": {"dtype": "int64", "values": [0.5, 1.5]}}}, "type int64"),
        ({"header": {"classes": {"dtype": "U999999999", "values": ["a", "b"]}}}, "dtype"),
        ({"header": {"classes": {"dtype": "str", "values": [""] * 999 + ["a" * 10**5]}}}, "padded"),
        ({"header": {"columns": {"names": ["a"]}}}, "name 1 features"),
        ({"header": {"columns": {"index_base": 7}}}, "index base"),
        ({"header": {"report": {"gap": float("inf")}}}, "NaN or infinity"),
        ({"header": {"report": {"deep": json.loads("[" * 400 + "]" * 400)}}}, "recursion"),
        ({"intercept": np.array([np.nan])}, "intercept holds NaN"),
        ({"support_vectors": np.full((12, 4), np.nan)}, "support_vectors holds NaN"),
        ({"header": {"preparation": [{"step": "eval"}]}}, "header.preparation"),
        ({"header": {"preparation": [FILL, FILL]}}, "repeated"),
        ({"header": {"preparation": [FILL | {"flagged": [4]}]}}, "filling of blanks"),
        ({"header": {"preparation": [FILL | {"medians": [0, 0, 0, float("nan")]}]}}, "filling of blanks"),
        ({"header": {"preparation": [{"step": "dates", "dates": [9], "timed": []}]}}, "features of a date"),
        ({"header": {"preparation": [{"step": "ranks", "places": [0], "quantiles": [[1]], "width": 4}]}}, "ranks"),
        ({"header": {"columns": TOWNS}}, "no step of preparation codes"),
        ({"header": {"columns": TOWNS, "preparation": [ONE_HOT_PAST_THE_VALUES]}}, "one-hot"),
        (RUNS | {"scaling_runs": np.array([5, -1])}, "scaling_runs"),
        (RUNS | {"scaling_runs": np.array([2**62, 2**62])}, "limit is"),
        (RUNS | {"scaling_runs": np.array([1, 2])}, "scaling_offset"),
        ({"intercept": None}, "its arrays"),
        ({"scaling_offset": np.zeros(4)}, "its arrays"),
        ({"dual_coef": np.zeros((1, 5))}, r"dual_coef.*\(1, 12\)"),
        ({"dual_coef": np.zeros((1, 12), dtype=np.float16)}, "dual_coef"),
        ({"class_sizes": np.array([-1, 13])}, "class_sizes"),
        ({"support_vectors": np.zeros((0, 2**35))}, "limit"),
    ],
)
def test_a_tampered_file_is_refused_with_the_cause(path, damage, message):
    save_model(made_model(**TASKS["two classes"]), path)
    rewrite(path, **damage)
    with pytest.raises(InvalidInput, match=message):
        read_model(path)


def test_runs_that_would_not_fit_in_memory_are_refused(path, monkeypatch):
    save_model(made_model(**TASKS["two classes"]), path)
    rewrite(path, **RUNS, scaling_runs=np.array([1 << 23, 1 << 23]))
    monkeypatch.setattr("kmdr_service.runtime.memory.available_bytes", lambda: 200_000_000)
    with pytest.raises(InvalidInput, match="scaling would need 268 MB"):
        read_model(path)


@pytest.mark.parametrize(
    "content",
    [b"", b"x,y\n1,2\n", pickle.dumps([1, 2]), b"\xff" * 8 + b"{}", safetensors.numpy.save({"weights": np.ones(2)})],
)
def test_other_files_are_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(InvalidInput, match="model"):
        read_model(path)


@pytest.mark.parametrize("format", ["kmdr", "libsvm"])
def test_a_cut_file_is_refused_and_a_garbled_one_never_crashes(path, format):
    export_model(made_model(classes=np.arange(3), vectors_a_class=1), format, path)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InvalidInput):
            read_model(path)
    rng = np.random.default_rng(0)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([rng.choice(list(b'09-:e "[\n\xff'))]) + whole[place + 1 :])
        with contextlib.suppress(InvalidInput):
            assert np.isfinite(read_model(path).dual_coef).all()


def test_saving_copies_no_vectors_and_follows_the_umask(path):
    model = made_model(task="regression", vectors_a_class=2_000, support_vectors=np.ones((2_000, 1_000), np.float32))
    tracemalloc.start()
    try:
        save_model(model, path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < model.support_vectors.nbytes / 2
    assert np.array_equal(safetensors.numpy.load_file(path)["support_vectors"], model.support_vectors)
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode


def test_a_refused_export_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(InvalidInput, match="cannot hold"):
        export_model(made_model(classes=np.array(["a", "b"])), "libsvm", path)
    with pytest.raises(InvalidInput, match="type tuple"):
        save_model(made_model(classes=np.fromiter([(1,), (2,)], dtype=object)), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
