"""Each step of preparation on small matrices, and as ONNX nodes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmdr_service.data.columns import Columns
from kmdr_service.data.moments import Moments
from kmdr_service.preprocessing.preparation import Preparation
from kmdr_service.preprocessing.scaling import Scaling
from kmdr_service.preprocessing.step import Wanted

FILL, RANKS = Wanted(fill=True, ranks=False), Wanted(fill=True, ranks=True)
nan = np.nan


def by_name(training, rows, columns, wanted=FILL):
    training, rows = (np.array(part, float).reshape(len(part), -1) for part in (training, rows))
    preparation = Preparation.fit(training, columns, wanted)
    names = [feature.name for feature in preparation.features(columns, training.shape[1])]
    return dict(zip(names, preparation.apply(rows).T.tolist(), strict=True))


def days(*moments):
    return (np.array(moments, "datetime64[s]").astype(float) / 86_400).tolist()


def test_a_blank_gets_the_median_and_a_flag_only_where_training_had_blanks():
    found = by_name([[22, 1], [nan, 2], [40, 9]], [[nan, nan], [5, 6]], Columns(names=["age", "rooms"]))
    assert found == {"age": [31, 5], "rooms": [2, 6], "age is blank": [1, 0]}


def test_a_column_without_any_training_value_is_filled_with_zero():
    assert by_name([nan, nan], [nan, 4], Columns(names=["x"])) == {"x": [0, 4]}


def test_rare_and_unseen_values_share_other():
    columns = Columns(names=["c"], levels={"c": list("abcd")})
    found = by_name([0, 0, 0, 1, 1, 2, 2, 2], [0, 1, 2, 3, -1], columns)
    assert found == {"c=a": [1, 0, 0, 0, 0], "c=c": [0, 0, 1, 0, 0], "c is other": [0, 1, 0, 1, 1]}


def test_without_rare_values_an_unseen_one_is_all_zeros():
    found = by_name([0, 0, 1, 1], [1, -1], Columns(names=["c"], levels={"c": ["a", "b"]}))
    assert found == {"c=a": [0, 0], "c=b": [1, 0]}


def test_only_the_commonest_200_values_get_a_feature():
    columns = Columns(names=["c"], levels={"c": list(map(str, range(300)))})
    found = by_name([*range(300)] * 3 + [*range(100, 300)], [99, 100], columns)
    assert len(found) == 201 and found["c is other"] == [1, 0] and found["c=100"] == [0, 1]


def test_a_date_gives_its_weekday_and_season_and_if_times_vary_its_hour():
    columns = Columns(names=["d"], dates={"d": None})
    found = by_name([*days("2021-03-14", "2021-03-15"), nan], days("2021-03-14", "1969-12-29", "2022-07-02"), columns)
    assert found["d weekday"] == [6, 0, 5] and "d sin of day" not in found
    assert found["d cos of year"][1:] == pytest.approx([1, -1], abs=2e-3)
    timed = days("2021-03-14T06:00", "1969-12-31T18:00")
    found = by_name(timed, timed, columns)
    assert found["d sin of day"] == pytest.approx([1, -1]) and found["d weekday"] == [6, 2]


def test_ranks_are_level_beyond_training_share_ties_and_spare_flags():
    training = np.column_stack([np.arange(33.0) ** 3, [0] * 16 + [5] * 17, [0, 1] * 16 + [0]])
    found = by_name(training, [[-9, 0, 1], [8**3, 5, 0], [1e9, 9, 1]], Columns(names=list("xtf")), RANKS)
    assert found == {"x": [0, 0.25, 1], "t": [7.5 / 32, 0.75, 0.75], "f": [1, 0, 1]}


@given(st.lists(st.sampled_from([0.0, 1.0, 0.5, 1e-3, 2.0]), min_size=2, max_size=50))
def test_numeric_scaling_leaves_exactly_the_zero_or_one_columns_alone(values):
    X = np.array(values)[:, None]
    scaled = Scaling.fit("numeric", Moments.of(X)).apply(X)
    expected = X if set(values) <= {0, 1} else (X - X.mean()) / (X.std() if np.ptp(X) else 1)
    np.testing.assert_allclose(scaled, expected, atol=1e-9)


@given(st.integers(0, 10**6), st.integers(1, 40), st.booleans())
def test_rows_are_prepared_alone_unchanged_and_whatever_their_dtype(seed, n_rows, ranks):
    generator = np.random.default_rng(seed)
    X = generator.integers(-1, 5, (n_rows + 5, 3)).astype(np.float32)
    X[:, :2][generator.random((len(X), 2)) < 0.3] = nan
    columns = Columns(names=["x", "d", "c"], dates={"d": None}, levels={"c": list("abcde")})
    preparation, before = Preparation.fit(X[:n_rows], columns, Wanted(True, ranks)), X.copy()
    whole = preparation.apply(X)
    assert np.isfinite(whole).all() and whole.shape[1] == len(preparation.features(columns, 3))
    np.testing.assert_array_equal(X, before)
    np.testing.assert_allclose(whole, np.vstack([preparation.apply(row[None].astype(float)) for row in X]), atol=1e-12)
