"""Sparse rows on Dask workers."""

import pytest

from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support.clusters import cluster_of
from tests.support.sparse_rows import skewed


def test_a_sharded_refinement_reaches_the_same_optimum():
    data, plan = MemoryDataset(Chunk(*skewed(2600, 100_000, draws=8))), Plan(params=Params(refine=True))
    with cluster_of(2, processes=False, protocol="tcp://", host="127.0.0.1") as client:
        report = train(data, plan, ClusterRunner(client, "cpu", shard=True)).report
    assert "on each of 2 workers" in report["device_name"] and report["converged"]
    assert report["dual_objective"] == pytest.approx(
        train(data, plan, Runner("cpu")).report["dual_objective"], rel=1e-3
    )
