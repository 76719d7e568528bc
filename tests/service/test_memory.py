"""What finished jobs leave in the server, which runs in this process so that its objects can be counted."""

import gc

import dask.config
from dask.utils import key_split
from distributed.batched import BatchedSend
from distributed.scheduler import TaskGroup

from kmdr_service.api.server import running
from kmdr_service.client import Client
from kmdr_service.service.settings import Settings
from tests.support.servers import SMALL, blobs, npz

JOBS = 40
SHORT_HISTORY = {"distributed.diagnostics.computations.max-history": 1}  # 100 takes many jobs to fill


def living(kind):
    gc.collect()
    return [each for each in gc.get_objects() if type(each) is kind]


def test_the_server_keeps_no_record_for_each_finished_job(tmp_path):
    (tmp_path / "rows.npz").write_bytes(npz(*blobs(500)))
    settings = Settings(port=0, dashboard_port=0, device="cpu", data_dir=tmp_path / "data", api_key=None)
    others = living(BatchedSend)
    with dask.config.set(SHORT_HISTORY), running(settings) as url, Client(url) as client:
        dataset = client.upload(tmp_path / "rows.npz")["id"]
        groups = len(living(TaskGroup))
        for _ in range(JOBS):
            assert client.wait(client.submit(dataset, params=SMALL)["id"])["state"] == "succeeded"
        assert len(living(TaskGroup)) - groups < JOBS
        assert key_split.cache_info().currsize < JOBS
        assert 0 < max(len(each.recent_message_log) for each in living(BatchedSend) if each not in others) < JOBS
