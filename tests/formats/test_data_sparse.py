"""Sparse files, stored sparse chunks and sparse JSON rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from kmdr_service import KMDRClassifier, read_dataset
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import from_scipy
from kmdr_service.data.moments import Moments
from kmdr_service.errors import Damaged, InvalidInput
from kmdr_service.formats import chunk_store
from kmdr_service.formats.opening import open_data, open_for_model
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.stored_rows import chunk_for_model
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.model.inputs import Inputs
from tests.support.sparse_rows import skewed

WIDTH = 3000


def made(width=WIDTH):
    """With an empty row, and an entry in the last column."""
    X, y = skewed(120, width)
    X = X.tolil()
    X[5], X[6, -1] = 0, 1
    return (X.tocsr() * 64).ceil() / 64, y


def write_libsvm(path, X, y):
    dump_svmlight_file(X, y, str(path), zero_based=False)


def write_npz(path, X, y, format="csr", **changes):
    with path.open("wb") as file:
        sparse.save_npz(file, X.asformat(format))
    arrays = dict(np.load(path)) | {"y": y} | changes
    with path.open("wb") as file:
        np.savez(file, **arrays)


def write_arff(path, X, y):
    """As Weka's word vectors are: the class first, and left out where it has its first value."""
    lines = [
        "@relation words",
        "@attribute class {0,1}",
        *(f"@attribute w{i} numeric" for i in range(X.shape[1])),
        "@data",
    ]
    for row, label in zip(X, y, strict=True):
        pairs = [f"{column + 1} {value}" for column, value in zip(row.indices, row.data, strict=True)]
        lines.append("{" + ",".join(["0 1"] * int(label) + pairs) + "}")
    path.write_text("\n".join(lines))


WRITERS = {"libsvm": write_libsvm, "npz": write_npz, "arff": write_arff}
WRITERS |= {name: lambda *given, name=name: write_npz(*given, name) for name in ("csc", "coo")}


@pytest.mark.parametrize("format", WRITERS)
def test_every_format_gives_the_same_rows_in_either_form(tmp_path, format):
    (X, y), path = made(), tmp_path / "rows"
    WRITERS[format](path, X, y)
    file = open_data(path)
    assert all(isinstance(chunk.X, SparseRows) for chunk in file.chunks())
    kept, dense = read_dataset(path, sparse=True), read_dataset(path)
    assert (kept.X != X).nnz == 0 and kept.X.format == "csr"
    np.testing.assert_array_equal(dense.X, X.toarray())
    np.testing.assert_array_equal([kept.y, dense.y], [y, y])
    assert (read_dataset(path, like=kept, sparse=True).X != X).nnz == 0
    assert isinstance(next(open_data(path, ColumnOptions(sparse=False)).chunks()).X, np.ndarray)


def test_two_million_features_are_read_stored_and_summarised_by_their_entries(tmp_path):
    path = tmp_path / "rows"
    path.write_text("".join(f"{row % 2} {row + 1}:1 2000000:1\n" for row in range(10_000)))
    assert read_dataset(path).X.nnz == 20_000
    with pytest.raises(InvalidInput, match="need 80 GB as a dense array"):
        read_dataset(path, sparse=False)
    file = open_data(path)
    stored = chunk_store.write_dataset(tmp_path / "set", file.chunks(), file.columns)
    assert sum(part.stat().st_size for part in stored.folder.iterdir()) < 1_000_000
    assert (stored.n_features, stored.moments.used.width, stored.moments.low[-1]) == (2_000_000, 10_001, 1)


def test_stored_chunks_give_their_rows_and_the_statistics_of_the_dense_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_store, "CHUNK_BYTES", 4000)
    (X, y), path, rows = made(), tmp_path / "rows", np.array([119, 5, 3, 60, 3])
    write_libsvm(path, X, y)
    file = open_data(path)
    stored = chunk_store.write_dataset(tmp_path / "set", file.chunks(), file.columns)
    assert stored.n_chunks > 2
    np.testing.assert_array_equal(stored.take(rows).X.dense(), X[rows].toarray())
    np.testing.assert_array_equal(stored.rows_with_ids(0, 4, 7).X.dense(), X[4:7].toarray())
    np.testing.assert_allclose(stored.moments.table, Moments.of(X.toarray()).table, atol=1e-12)
    shifted = chunk_for_model(stored.chunk(0), stored.columns, Inputs(Columns(index_base=0), WIDTH + 9)).X
    np.testing.assert_array_equal(shifted.dense()[:, 1:-8], stored.chunk(0).X.dense())
    stored.verify()
    for part in ("X", "starts", "columns", "moments"):
        sound = (victim := stored.folder / f"1.{part}.npy").read_bytes()
        victim.write_bytes(sound[:140] + bytes([sound[140] ^ 1]) + sound[141:])
        with pytest.raises(Damaged):
            stored.summaries[1].features.used if part == "moments" else stored.take(np.arange(120))
        victim.write_bytes(sound)


def test_a_damaged_entry_is_found_by_just_the_reads_that_touch_it(tmp_path):
    write_libsvm(tmp_path / "rows", *made())
    file = open_data(tmp_path / "rows")
    stored = chunk_store.write_dataset(tmp_path / "set", file.chunks(), file.columns)
    content = bytearray((victim := stored.folder / "0.columns.npy").read_bytes())
    content[128 + 4 * stored.chunk(0).X.starts[100]] ^= 1
    victim.write_bytes(content)
    assert len(stored.take(np.array([0, 50, 119]))) == 3
    with pytest.raises(Damaged):
        stored.take(np.array([100]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": np.full(3, 9)}, "index outside 0 to 2"),
        ({"indices": np.array([0, -1, 2])}, "index outside"),
        ({"indptr": np.array([0, 2, 1, 3])}, "do not rise"),
        ({"indptr": np.array([0, 1, 2, 9])}, "other numbers of indices"),
        ({"data": np.array([1, np.nan, 1])}, "NaN in row 1, column 1"),
        ({"data": np.array(["a", "b", "c"])}, "real numbers"),
        ({"shape": np.array([3, 2**40])}, "limit is 16,777,216"),
        ({"shape": np.array([2**40, 3])}, "larger than the limit"),
        ({"format": np.array("dia")}, "tocsr"),
        ({"y": np.arange(2)}, "one label a row"),
    ],
)
def test_a_faulty_scipy_file_is_refused_with_the_cause(tmp_path, changes, message):
    write_npz(tmp_path / "rows", sparse.eye(3, format="csr"), changes.pop("y", np.arange(3)), "csr")
    arrays = dict(np.load(tmp_path / "rows")) | changes
    np.savez(tmp_path / "faulty.npz", **arrays)
    with pytest.raises(InvalidInput, match=message):
        read_dataset(tmp_path / "faulty.npz")


def test_a_sparse_arff_file_with_a_blank_is_read_as_a_table(tmp_path):
    write_arff(path := tmp_path / "rows", *made(600))
    path.write_text(path.read_text() + "\n{3 ?}")
    assert np.isnan(read_dataset(path, sparse=True).X[-1, 2])


def test_json_rows_of_indices_and_values(tmp_path):
    (X, y), path = made(), tmp_path / "rows"
    inputs = Inputs.of(KMDRClassifier().fit(X, y)._model)
    rows = [{"indices": [*row.indices.tolist()[::-1]], "values": row.data.tolist()[::-1]} for row in X[:9]]
    np.testing.assert_array_equal(rows_for_model(rows, inputs).dense(), X[:9].toarray())
    for row, message in [
        ({"indices": [1, 1], "values": [2, 3]}, "repeated"),
        ({"indices": [WIDTH], "values": [2]}, "from 0 to 2,999"),
        ({"indices": [1.0], "values": [2]}, "whole number"),
        ({"indices": [1], "values": []}, "1 indices and 0 values"),
        ({"indices": [1], "values": [None]}, "finite number"),
        ([0.0] * WIDTH, "must all be"),
    ]:
        with pytest.raises(InvalidInput, match=f"In row 2: .*{message}"):
            rows_for_model([rows[0], row], inputs)
    write_npz(path, X[:, :-1], y)
    with pytest.raises(InvalidInput, match="2,999 columns, and the model needs 3,000"):
        open_for_model(path, inputs)


NOMINAL = ["@relation words", "@attribute class {0,1}", "@attribute size numeric", "@attribute topic {law,art,sea}"]
NOMINAL += [f"@attribute w{i} {'{false,true}' if i == 1 else '{0,1}'}" for i in range(600)] + ["@data"]


@pytest.mark.parametrize("stays_sparse", [True, False])
def test_nominal_attributes_of_a_wide_sparse_arff_file_are_flags_or_one_hot_in_either_form(tmp_path, stays_sparse):
    (path := tmp_path / "rows").write_text("\n".join([*NOMINAL, "{0 1,1 2.5,3 1,602 1}", "{2 art,4 true}", "{2 ?}"]))
    options = ColumnOptions(sparse=stays_sparse)
    assert open_data(path, options).is_sparse == stays_sparse
    data, expected = read_dataset(path, sparse=stays_sparse), np.zeros((3, 605))
    assert data.feature_names[:6] == ["size", "topic=", "topic=art", "topic=law", "topic=sea", "w0"]
    expected[0, [0, 3, 5, 604]], expected[1, [2, 6]], expected[2, 1] = (2.5, 1, 1, 1), 1, 1
    np.testing.assert_array_equal(sparse.csr_matrix(data.X).toarray(), expected)
    assert data.y.tolist() == [1, 0, 0]

    path.write_text("\n".join([*NOMINAL, "{0 ?,2 sea,5 1}"]))
    assert open_for_model(path, Inputs(data.columns, 605), options).is_sparse == stays_sparse
    assert read_dataset(path, like=data, sparse=stays_sparse).X.nonzero()[1].tolist() == [4, 7]
    path.write_text("\n".join([*NOMINAL, "{5 2}"]))
    with pytest.raises(InvalidInput, match="line 606, column 'w2': '2' is not among the declared"):
        read_dataset(path, sparse=stays_sparse)


def test_a_stored_sparse_set_is_lined_up_by_name_without_being_made_dense(monkeypatch):
    X, names = sparse.csr_matrix([[1.0, 0, 1, 4], [0, 1, 0, 5]]), ["a", "topic", "b"]
    source = Columns(names=names, categories={"topic": ["art", "law"]})
    monkeypatch.delattr(SparseRows, "dense")
    chunk, target = Chunk(from_scipy(X), np.arange(2)), source.model_copy(update={"names": ["b", "topic"]})
    lined_up = chunk_for_model(chunk, source, Inputs(target, 3))
    assert (lined_up.X.to_scipy().toarray().tolist(), lined_up.y.tolist()) == ([[4, 0, 1], [5, 1, 0]], [0, 1])
    with pytest.raises(InvalidInput, match="needs the column 'c'"):
        chunk_for_model(chunk, source, Inputs(Columns(names=["a", "c"]), 2))
