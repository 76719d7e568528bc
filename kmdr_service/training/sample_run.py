"""A small stand-in for a run, to try parameters on."""

import dataclasses

import numpy as np

from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.training.diagnostics.validation_rows import draw_ranks, stand_for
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
    ranks = draw_ranks(subset, params.random_state or 0, size)
    ranks = [part if stratum in commonest else part[:0] for stratum, part in enumerate(ranks)]
    _, strata, rows = subset.fetch(run.dataset, ranks)
    weights = stand_for(subset, ranks, strata)
    weights /= weights.mean()
    if subset.by_class:
        weights *= class_weights(params, np.asarray(run.dataset.classes), subset.sizes)[strata]
    weights *= 1.0 if rows.weights is None else rows.weights
    sample = MemoryDataset(dataclasses.replace(rows, weights=weights, ids=None), run.dataset.columns)
    return dataclasses.replace(run.quiet(), statistics=SubsetStatistics(sample, RowSubset.of(sample, subset.by_class)))
