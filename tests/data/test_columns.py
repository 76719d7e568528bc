import pickle

import numpy as np

from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns, FoundColumn

COLUMNS = Columns(
    names=["size", "doors", "colour", "sold"],
    categories={"doors": ["2", "4"]},
    levels={"colour": ["", "blue", "red"]},
    dates={"sold": True},
    found=[FoundColumn("size", "number", 1)],
)
CODED = np.array([[1.5, 1, 0, 2, 1], [np.nan, 0, 1, 0, 1.75], [3, 0, 0, -1, np.nan]])
PUBLIC = np.array([[1.5, 1, 0, 0, 0, 1, 1], [np.nan, 0, 1, 1, 0, 0, 1.75], [3, 0, 0, 0, 0, 0, np.nan]])


def test_the_coded_and_the_public_matrix():
    assert COLUMNS.starts.tolist() == [0, 1, 3, 4, 5]
    assert COLUMNS.feature_names == ["size", "doors=2", "doors=4", "colour=", "colour=blue", "colour=red", "sold"]
    np.testing.assert_array_equal(COLUMNS.one_hot(CODED), PUBLIC)
    np.testing.assert_array_equal(COLUMNS.coded(PUBLIC), CODED)
    assert Columns().one_hot(CODED) is Columns().coded(CODED) is CODED


def test_only_the_first_thousand_levels_are_public():
    columns = Columns(names=["a"], levels={"a": list(map(str, range(1002)))})
    public = columns.one_hot(np.array([[999.0], [1000]]))
    assert public.shape == (2, 1000) == (2, len(columns.feature_names))
    assert columns.coded(public).tolist() == [[999], [-1]]


def test_coded_rows_as_cells():
    assert COLUMNS.cells(CODED) == [
        [1.5, "2", "red", "1970-01-02"],
        [None, "4", "", "1970-01-02T18:00:00"],
        [3, None, None, None],
    ]
    assert Columns().cells(CODED[1:2, :2]) == [[None, 0]]


def test_columns_survive_json_and_a_pickle_that_lacks_fields():
    assert Columns.model_validate_json(COLUMNS.model_dump_json()) == COLUMNS
    assert Columns.model_validate(COLUMNS.model_dump()) == COLUMNS
    old = Columns(names=["a"])
    del old.__dict__["levels"], old.__dict__["found"]
    assert pickle.loads(pickle.dumps(old)) == Columns(names=["a"])


def test_ids_follow_their_rows():
    chunk = Chunk(CODED, ids={"id": np.array(["a", "b", "c"], object)})
    assert Chunk.join([chunk[np.array([2])], chunk[:2]]).normalised().ids["id"].tolist() == ["c", "a", "b"]
    assert Chunk.join([Chunk(CODED)[:1]] * 2).ids is None
