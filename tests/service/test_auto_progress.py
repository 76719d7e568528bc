import itertools

import pytest

from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.service.jobs.auto_progress import in_order
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Plan
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support.servers import blobs

PARAMS = {"auto": True, "kernel": "rbf", "scaling": "numeric", "random_state": 1}


@pytest.mark.parametrize(
    ("more", "stages"),
    [
        ({}, "prepare search judge refine calibrate"),
        ({"search": {"grid": {"C": [1, 2]}}}, "prepare search judge refine calibrate"),
        ({"test_fraction": 0.2}, "prepare search refine calibrate test"),
        ({"task": "one_class"}, "prepare search judge refine"),
    ],
)
def test_no_stage_comes_twice_and_no_fraction_falls(more, stages):
    plan, events = Plan(params=PARAMS, **more), []
    train(MemoryDataset(Chunk(*blobs(400, spread=2))), plan, Runner("cpu"), in_order(Monitor(events.append), plan))
    found = [
        (stage, [it["fraction"] for it in own]) for stage, own in itertools.groupby(events, lambda it: it["stage"])
    ]
    assert [stage for stage, _ in found] == stages.split()
    for _, fractions in found:
        assert [0, *fractions, 1] == sorted([0, *fractions, 1])
    assert len(set(dict(found)["search"])) > 1
