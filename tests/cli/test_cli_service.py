"""`kmdr serve` and `kmdr demo --keep` as real processes. The demo is the server for the commands that need one."""

import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from kmdr_service.cli import main
from kmdr_service.client import Client
from kmdr_service.examples.files import write_examples
from kmdr_service.formats.models.files import read_model
from tests.support.processes import clean_environment, free_ports, started, wait_until
from tests.support.servers import blobs, npz, server_in

KEY = "a-key-for-this-test"
KMDR = [sys.executable, "-m", "kmdr_service"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    scratch, logs = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("logs")
    out, err = logs / "out", logs / "err"
    environment = clean_environment(KMDR_API_KEY=KEY, TMPDIR=scratch)
    command = [*KMDR, "demo", "--keep", "--dashboard-port=0"]
    with (
        out.open("w") as stdout,
        err.open("w") as stderr,
        started(command, env=environment, cwd=scratch, stdout=stdout, stderr=stderr) as process,
    ):
        wait_until(lambda: "Ctrl-C" in err.read_text() or process.poll() is not None)
        assert process.poll() is None, err.read_text()
        yield SimpleNamespace(url=re.search(r"page is at (\S+);", err.read_text())[1], out=out.read_text())

        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait() == 0
    assert "Traceback" not in err.read_text()
    assert not list(scratch.glob("kmdr*"))


@pytest.fixture
def client(demo, monkeypatch, tmp_path):
    monkeypatch.setenv("KMDR_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path)
    with Client(demo.url) as client:
        yield client


def test_demo_shows_its_result(demo):
    assert "Which columns matter" in demo.out and "kmdr train" not in demo.out  # its data is gone afterwards
    assert float(re.search(r"Unseen: +accuracy ([\d.]+) %", demo.out)[1]) > 85
    assert '["left", "stayed"]' in demo.out


def test_demo_with_parameters_trains_the_mean_rule_on_the_rings():
    command = [*KMDR, "demo", "-k16", "-m200", "--dashboard-port=0"]
    out = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, check=True).stdout
    assert "mean rule" in out and '["inner", "outer"]' in out
    assert float(re.search(r"Unseen: +accuracy ([\d.]+) %", out)[1]) > 96


def test_auto_on_a_server_finds_the_task(client, capsys):
    line = ["auto", "test.csv", "-o", "m.kmdr", "--label=x1", "--kernel=rbf", "--scaling=numeric", "--seed=1"]
    assert main([*line, "--server", client.url]) == 0
    out, err = capsys.readouterr()
    assert "The task is regression" in err and f"--server {client.url} --task regression" in out


def test_server_and_process_train_the_same_model(client, capsys):
    line = ["train", "train.csv", "-k8", "-m200", "--seed=3", "--drop=x2", "--class-weight=inner=2"]
    assert main([*line, "-o", "there.kmdr", "--server", client.url]) == 0
    assert "20,000 rows of 1 features" in capsys.readouterr().err
    assert main([*line, "-o", "here.kmdr"]) == 0
    here, there = read_model("here.kmdr"), read_model("there.kmdr")
    np.testing.assert_array_equal(there.support, here.support)
    np.testing.assert_allclose(there.dual_coef, here.dual_coef, atol=1e-9)


def test_search_on_a_server(client, capsys):
    assert main(["search", "test.csv", "--kernel=linear,rbf", "--folds=2", "-k4", "-m100", "--server", client.url]) == 0
    assert re.search(r"^rbf .* best$", capsys.readouterr().out, re.M)


def test_refusals_are_passed_on_and_leave_no_upload(client, capsys, monkeypatch, tmp_path):
    def last_message(data, url):
        assert main(["train", data, "-o", "m.kmdr", "--server", url]) == 1
        return capsys.readouterr().err.splitlines()[-1]

    before = list(client.records("datasets"))
    (tmp_path / "one.svm").write_text("3 1:1\n3 1:2\n")
    assert "class" in last_message("one.svm", client.url)
    assert list(client.records("datasets")) == before
    assert "no answer" in last_message("test.csv", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.delenv("KMDR_API_KEY")
    assert "key" in last_message("test.csv", client.url).lower()


def test_stopping_the_command_cancels_its_job(client):
    command = [*KMDR, "train", "train.csv", "-o", "m.kmdr", "-k", "65536", "--server", client.url]
    with started(command, env=clean_environment(KMDR_API_KEY=KEY), stderr=subprocess.PIPE) as process:
        job_id = next(line.split()[1] for line in process.stderr if line.startswith("Submitted"))
        process.terminate()
        assert process.wait() == 130
    assert client.wait(job_id)["state"] == "cancelled"


def test_sigterm_to_the_whole_group_is_a_clean_stop_and_the_job_resumes(tmp_path):
    def is_refining(server):
        return len((server.client.job(job)["progress"] or {}).get("refinement", [])) > 1

    endless = {"refine": True, "gap": 0, "C": 1e9, "tol": 1e-9, "gamma": 2, "n_subsamples": 1}
    with server_in(tmp_path) as server:
        job = server.client.submit(server.upload(npz(*blobs(8_000, spread=2)))["id"], params=endless)["id"]
        wait_until(lambda: is_refining(server))
        os.killpg(server.process.pid, signal.SIGTERM)  # as systemd does
        assert server.process.wait() == 0
    assert [event for event in server.events() if event["level"] != "info"] == []
    assert "Traceback" not in (tmp_path / "server.log").read_text()
    with server_in(tmp_path) as server:
        assert [event["job_id"] for event in server.events() if event["event"] == "job resumed"] == [job]
        wait_until(lambda: is_refining(server))
        assert server.client.job(job)["attempts"] == 1
