"""Folds and test rows that respect groups or time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmdr_service import InvalidInput, KMDRClassifier, KMDRRegressor
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.splits import Splitter
from kmdr_service.data.subset import RowSubset

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")


def splits_of(y, seed=0, **columns):
    """Four folds and then a fifth held out, as the rows to train on and those to score."""
    data = MemoryDataset(Chunk(np.zeros((len(y), 1)), np.asarray(y)), **columns)
    subset = RowSubset.of(data, by_class=True)
    splitter = Splitter(data, subset, seed)
    for split in [*splitter.folds(4), splitter.hold_out(0.2, subset.sizes // 5)]:
        yield split.train.rows(data, [np.arange(size) for size in split.train.sizes]), split.rows


@given(st.integers(0, 1000), st.integers(8, 60))
def test_a_group_stays_on_one_side_and_every_class_is_trained_on(seed, n_groups):
    generator = np.random.default_rng(seed)
    groups, y = generator.integers(n_groups, size=300), generator.integers(2, size=300)
    y[groups == groups[0]] = 2  # a class of one group
    *folds, (train, test) = splits_of(y, seed, groups=[f"patient {it}" for it in groups])
    for trained, scored in [*folds, (train, test)]:
        assert not set(groups[trained]) & set(groups[scored]) and len(trained) + len(scored) == 300
        assert set(y[trained]) == {0, 1, 2}
    assert sorted(np.concatenate([scored for _, scored in folds])) == np.flatnonzero(y != 2).tolist()


@given(st.integers(0, 1000))
def test_rows_are_scored_only_by_earlier_ones(seed):
    generator = np.random.default_rng(seed)
    days = np.datetime64("2024-01-01") + generator.integers(100, size=300)
    *folds, (train, test) = splits_of(generator.integers(3, size=300), order=days)
    assert all(days[trained].max() < days[scored].min() for trained, scored in [*folds, (train, test)])
    assert len(test) == pytest.approx(60, abs=6) and len(train) + len(test) == 300
    assert [len(scored) for _, scored in folds] == pytest.approx([60] * 4, abs=10)


def test_with_both_a_group_stands_where_its_first_row_does():
    groups, order = np.arange(200) // 10, np.arange(200.0) % 10 * 3 + np.arange(200) // 10 * 10
    for trained, scored in splits_of(np.arange(200) % 2, groups=groups, order=order):
        assert groups[trained].max() < groups[scored].min()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"groups": [1] * 20}, "too few groups"),
        ({"order": [1.0] * 20}, "no later rows"),
        ({"order": range(20)}, "no later rows to score, after earlier ones that between them hold every class"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(columns, message):
    with pytest.raises(InvalidInput, match=message):
        KMDRClassifier(test_fraction=0.3).fit(np.eye(20), [0] * 19 + [1], **columns)


@pytest.mark.parametrize("way", [{"test_fraction": 0.3}, {"search": {"folds": 3}}, {"auto": True}], ids=str)
def test_copies_of_a_row_no_longer_flatter_the_score(way):
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(100), 4)
    X, y = generator.normal(size=(100, 5))[groups], generator.integers(2, size=100)[groups]
    model = KMDRClassifier(gamma=5, kernel="exponential", scaling="numeric", random_state=0, **way)
    leaked, honest = (
        model.report_["test"]["accuracy"] if "test" in model.fit(X, y, groups=it).report_ else model.best_score_
        for it in (None, groups)
    )
    assert leaked > 0.9 > 0.7 > honest


def test_test_rows_are_the_latest():
    time = np.random.default_rng(0).permutation(200)
    model = KMDRRegressor(test_fraction=0.25, epsilon=0, C=1e-3).fit(time[:, None], time, order=time)
    assert time[model.support_].max() == 149 and model.report_["test"]["rows"] == 50
