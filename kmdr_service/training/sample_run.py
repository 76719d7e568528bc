"""A small stand-in for a run, to try parameters on."""

import dataclasses

import numpy as np

from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.training.diagnostics.validation_rows import draw_with_weights
from kmdr_service.training.fit import Run
from kmdr_service.training.labels import class_weights
from kmdr_service.training.params import Params


def sample_run(run: Run, params: Params, size: int, most_classes: int | None = None) -> Run:
    """On about `size` rows in memory. Pairs of classes are solved apart, so the commonest can speak for all.

    Rare classes get more than their share of rows. The rows' weights undo that, and include the class weights, so
    fit it without `class_weight`.
    """
    subset = run.statistics.subset
    commonest = np.argsort(-subset.sizes, kind="stable")[:most_classes]
    size = int(size * subset.sizes.sum() / subset.sizes[commonest].sum())
    numbers, strata, stands_for = draw_with_weights(run.dataset, subset, params.random_state or 0, size)
    kept = np.isin(strata, commonest)
    rows, weights = run.dataset.take(numbers[kept]), stands_for[kept] / stands_for[kept].mean()
    if subset.by_class:
        weights *= class_weights(params, np.asarray(run.dataset.classes), subset.sizes)[strata[kept]]
    weights *= 1.0 if rows.weights is None else rows.weights
    sample = MemoryDataset(dataclasses.replace(rows, weights=weights, ids=None), run.dataset.columns)
    return dataclasses.replace(run.quiet(), statistics=SubsetStatistics(sample, RowSubset.of(sample, subset.by_class)))
