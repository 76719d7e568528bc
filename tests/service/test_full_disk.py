"""With the disk full, a user can cancel, delete and go on. Run as a program, it fills the folder's real disk."""

import errno
import glob
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from kmdr_service.service.reserve import Reserve
from tests.support.in_process import cluster_of, ended, served
from tests.support.processes import ROOT
from tests.support.servers import blobs, npz, ok, refusal


def cancel_delete_and_go_on(folder, fill):
    """`fill` takes all the free space, as a job or another program would after each step."""
    small = npz(*blobs(100))
    with cluster_of(0) as cluster:
        with served(folder, cluster) as http:
            data = ok(http.post("/v1/datasets", content=npz(*blobs(60_000))), 201)["id"]
            jobs = [ok(http.post("/v1/jobs", json={"dataset_id": data}), 202)["id"] for _ in range(6)]
            fill()
            assert "disk space" in refusal(http.post("/v1/datasets", content=small), 507)
            for job in jobs:
                assert ok(http.post(f"/v1/jobs/{job}/cancel"))["state"] == "cancelled"
                fill()
        fill()
        with served(folder, cluster) as http:
            assert [job["state"] for job in ok(http.get("/v1/jobs"))["items"]] == ["cancelled"] * len(jobs)
            for path in (f"jobs/{jobs[0]}", f"datasets/{data}"):
                fill()
                assert http.delete(f"/v1/{path}").status_code == 204
            data = ok(http.post("/v1/datasets", content=small), 201)["id"]
            cluster.scale(1)
            assert ended(http, ok(http.post("/v1/jobs", json={"dataset_id": data}), 202))["state"] == "succeeded"


def test_on_a_real_disk(tmp_path):
    mounted = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    done = subprocess.run(
        [*mounted, sys.executable, "-m", "tests.service.test_full_disk", tmp_path], cwd=ROOT, capture_output=True
    )
    assert not done.returncode, done.stderr.decode()


def test_on_a_stand_in(tmp_path, monkeypatch):
    """Each write needs room under a quota on the folder, and whatever is deleted gives room back."""
    quota = [2**40]

    def used():
        total = 0
        for path in map(Path, glob.glob(f"{tmp_path}/[!i]*/**/*", recursive=True) + glob.glob(f"{tmp_path}/reserve")):
            with suppress(FileNotFoundError):  # a cancelled job's folder goes on another thread
                total += path.stat().st_size
        return total

    class Database(sqlite3.Connection):
        def execute(self, statement, *values):
            if statement.startswith(("INSERT", "DELETE")) and quota[0] - used() < 20_000:
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
            return super().execute(statement, *values)

    def fsync(_):
        if used() >= quota[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_reserve(reserve, fill=Reserve.fill):
        fill(reserve)
        os.truncate(reserve._path, reserve._path.stat().st_size - max(0, used() - quota[0]))

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Database))
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(Reserve, "fill", fill_reserve)
    cancel_delete_and_go_on(tmp_path, lambda: quota.__setitem__(0, used()))


def fill_disk(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


if __name__ == "__main__":
    disk = Path(sys.argv[1])
    cancel_delete_and_go_on(disk / "data", partial(fill_disk, disk))
