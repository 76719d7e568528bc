import datetime
import io
import subprocess
import sys
import tempfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats import limits
from kmdr_service.formats.loading import read_dataset
from tests.fuzz.oracles import check_any_file
from tests.support.data_files import read, refusal, write

FRAME = pd.DataFrame({"a": [0.1, 2.5, -3e-7], "b": [4, 5, 2**40 + 1], "label": ["cat", "dog", "cat"]})
X = FRAME[["a", "b"]].to_numpy()
ROWS = [list(FRAME.columns), *FRAME.to_numpy().tolist()]


def saved(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


def parquet(**columns):
    return saved(lambda file: pq.write_table(pa.table(columns), file))


def workbook(corner=(1, 1), **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row, values in enumerate(rows, corner[0]):
            for column, value in values.items() if isinstance(values, dict) else enumerate(values, corner[1]):
                sheet.cell(row, column, value)
    return saved(book.save)


def assert_is_the_frame(data, names=("a", "b")):
    assert np.array_equal(data.X, X)
    assert data.y.tolist() == ["cat", "dog", "cat"]
    assert data.feature_names == (names and list(names))


@pytest.mark.parametrize(
    "frame", [FRAME, FRAME.set_axis([7, 2, 5]), FRAME.set_axis(pd.Index([*"xyz"], name="id")), FRAME.astype("category")]
)
def test_parquet_from_pandas(tmp_path, frame):
    assert_is_the_frame(read(tmp_path, saved(frame.to_parquet)))


def test_parquet_types(tmp_path):
    content = parquet(a=[Decimal("0.1"), Decimal("1.15")], b=[True, False], c=["1.5", "2"], y=["01", "2"])
    data = read(tmp_path, content)
    assert (data.X.tolist(), data.y.tolist()) == ([[0.1, 1, 1.5], [1.15, 0, 2]], ["01", "2"])
    assert read(tmp_path, parquet(a=[1, 2], y=pa.array([2**64 - 1, 1], pa.uint64()))).y.tolist() == [2**64 - 1, 1]
    assert read(tmp_path, parquet(a=[1.0, None], y=[True, False]), categorical="a").feature_names == ["a=", "a=1"]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"a": [1, None], "y": [0, 1]}, "row 2, column 'a': the cell is empty"),
        ({"a": [1, 2], "y": [0, None]}, "row 2, column 'y': an empty cell"),
        ({"a": [1, 2], "y": [0, np.nan]}, "row 2, column 'y': 'nan'"),
        ({"a": [datetime.date(2024, 1, 2)], "y": [0]}, "row 1, column 'a': '2024-01-02'"),
        ({"a": [[1, 2]], "y": [0]}, "column 'a' is nested"),
        ({"a": [1], "y": [[2, 4]]}, "multi-label"),
    ],
)
def test_parquet_faults(tmp_path, columns, words):
    assert words in refusal(tmp_path, parquet(**columns), strict=True)


@pytest.mark.parametrize("option", ["text", "categorical", "numeric", "id", "weight", "group", "like"])
def test_a_nested_column_is_refused_whatever_it_is_taken_for(tmp_path, option):
    sound, nested = (parquet(a=[1, 2], b=cells, y=[0, 1]) for cells in (["u", "v"], [["u", "v"], ["w"]]))
    given = {"like": read(tmp_path, sound)} if option == "like" else {option: "b"}
    assert "column 'b' is nested" in refusal(tmp_path, nested, **given)
    assert read(tmp_path, nested, drop="b").X.tolist() == [[1], [2]]


def test_a_parquet_folder_is_read_in_the_order_of_its_numbers(tmp_path):
    for row, number in enumerate([2, 9, 10]):
        FRAME.iloc[[row], :: -1 if row else 1].to_parquet(tmp_path / f"part.{number}.parquet")
    write(tmp_path, "", "_SUCCESS")
    assert_is_the_frame(read_dataset(tmp_path))
    FRAME[["a", "label"]].to_parquet(tmp_path / "part.11.parquet")
    with pytest.raises(InvalidInput, match=r"part\.11\.parquet' has the columns"):
        read_dataset(tmp_path)


def test_partitions_are_columns(tmp_path):
    FRAME.assign(label=[1, 2, 2]).to_parquet(tmp_path, partition_cols=["label"])
    data = read_dataset(tmp_path)
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), [1, 2, 2])


def test_a_folder_leads_nowhere_else(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "part.parquet").symlink_to(write(tmp_path, saved(FRAME.to_parquet)))
    with pytest.raises(InvalidInput, match="outside the folder"):
        read_dataset(tmp_path / "folder")


def test_a_header_can_start_like_parquet(tmp_path):
    assert read(tmp_path, "PAR1,PAR2,y\n1,2,0\n").feature_names == ["PAR1", "PAR2"]


@pytest.mark.parametrize("corner", [(1, 1), (4, 3)])
def test_workbook(tmp_path, corner):
    assert_is_the_frame(read(tmp_path, workbook(corner, data=ROWS)))
    assert_is_the_frame(read(tmp_path, workbook(corner, data=[["Title"], [], *ROWS[:2], [], *ROWS[2:]])))
    message = refusal(tmp_path, workbook(corner, data=[*ROWS, [1, None, "cat"]]), strict=True)
    assert f"row {corner[0] + 4}, column 'b': the cell is empty" in message


def test_a_workbook_leaves_no_temporary_files(tmp_path, monkeypatch):
    good, bad = workbook(data=ROWS), workbook(data=ROWS[:1])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert_is_the_frame(read(tmp_path, good))
    assert "no rows" in refusal(tmp_path, bad)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_the_sheet_with_the_table_is_found(tmp_path):
    assert_is_the_frame(read(tmp_path, workbook(notes=[["About"], ["a", "a length"]], empty=[], data=ROWS)))
    two = workbook(test=ROWS[:3], train=ROWS)
    assert "'test', 'train'. Name one in the option `sheet`" in refusal(tmp_path, two)
    assert_is_the_frame(read(tmp_path, two, sheet="Train"))
    assert_is_the_frame(read(tmp_path, two, sheet=2))


@pytest.mark.parametrize("n_rows", [5000, 1_000_000])
def test_a_far_cell_does_not_exhaust_memory(tmp_path, n_rows):
    content = workbook(data=[*ROWS, *[[]] * n_rows, {16_384: 1}])
    with pytest.raises(LimitExceeded, match="more memory than the limit of 800 MB"):
        read(tmp_path, content)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, lambda X: X.astype(">f8")])
def test_npz(tmp_path, monkeypatch, save, form):
    monkeypatch.setattr(limits, "CHUNK_CELLS", 4)
    assert_is_the_frame(read(tmp_path, saved(save, X=form(X), y=FRAME["label"].to_numpy(str))), names=None)
    assert read(tmp_path, saved(save, X=form(X))).y is None
    data = read(tmp_path, saved(np.save, form(X)))
    assert (data.X.tolist(), data.y.tolist()) == (X[:, :1].tolist(), [4, 5, 2**40 + 1])


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"X_train": X, "y_train": [1, 2, 3]}, "'X_train', 'y_train'"),
        ({"X": X, "y": [1, 2, 3], "w": [1, 1, 1]}, "'X', 'y', 'w'"),
        ({"X": X, "y": np.array(["a", "b", 3], object)}, "pickled"),
        ({"X": X, "y": [1, 2]}, "3 rows, and y has the shape (2,)"),
        ({"X": X, "y": np.eye(3)}, "Multi-label"),
        ({"X": X * 1j}, "complex128"),
        ({"X": X[0]}, "shape (2,)"),
        ({"X": [[1, 2], [3, np.nan]], "y": [0, 1]}, "row 2, column 2: 'nan'"),
        ({"X": X, "y": [0, np.nan, 1]}, "row 2, column 'y'"),
    ],
)
def test_npz_faults(tmp_path, arrays, words):
    assert words in refusal(tmp_path, saved(np.savez, **arrays), strict=True)


@pytest.mark.parametrize("format", ["npy", "npz", "parquet", "xlsx"])
def test_damaged_files_are_read_or_refused(tmp_path, format):
    content = {
        "npy": lambda: saved(np.save, X),
        "npz": lambda: saved(np.savez_compressed, X=X, y=[0, 1, 0]),
        "parquet": lambda: saved(FRAME.to_parquet),
        "xlsx": lambda: workbook(data=ROWS),
    }[format]()
    assert check_any_file(write(tmp_path, content))
    assert "cut short" in refusal(tmp_path, content[:-10])
    rng = np.random.default_rng(0)
    for place in rng.integers(len(content), size=6 if format == "xlsx" else 150):
        check_any_file(write(tmp_path, content[:place] + rng.bytes(1) + content[place + 1 :]))


def test_a_format_loads_only_its_own_libraries(tmp_path):
    npz, table = write(tmp_path, saved(np.savez, X=X)), write(tmp_path, "a,y\n1,cat\n2,dog\n", "table")
    script = (
        "import sys; from kmdr_service import read_dataset\n"
        "for path in sys.argv[1:]:\n"
        "    read_dataset(path); print(*(name in sys.modules for name in ('pyarrow', 'pandas', 'python_calamine')))"
    )
    output = subprocess.run([sys.executable, "-c", script, npz, table], capture_output=True, text=True, check=True)
    assert output.stdout.splitlines() == ["False False False", "True False False"]
