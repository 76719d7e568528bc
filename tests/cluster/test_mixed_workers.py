"""A refinement on a cluster where only some workers have a GPU."""

import pytest

from kmdr_service.backends import get_backend
from kmdr_service.cluster import graph, peers, shards
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.train import train
from tests.support import oracle
from tests.support.clusters import cluster_of


@pytest.mark.parametrize(("answers", "name"), [([True, False], "GPU, on each of 2 workers"), ([False, False], "GPU")])
def test_a_gpu_shards_only_with_gpus(monkeypatch, answers, name):
    gpu, answers = type(get_backend("cpu"))(), list(answers)
    gpu.device, gpu.description = "cuda", "GPU"
    for module in (graph, shards):
        monkeypatch.setattr(module, "get_backend", lambda _: gpu)
    monkeypatch.setattr(peers, "has_gpu", answers.pop)
    data, plan = MemoryDataset(Chunk(*oracle.noisy_classes(5000, 4))), Plan(params=Params(refine=True, random_state=1))
    with cluster_of(3, processes=False, protocol="tcp", host="127.0.0.1") as client:
        report = train(data, plan, ClusterRunner(client, shard=True, own_device="cpu")).report
    assert report["converged"] and report["device_name"] == name
