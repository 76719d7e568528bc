"""Solves side by side on a GPU's streams. Stand-ins for the streams decide when each is done."""

import contextvars

import numpy as np
import pytest

from kmdr_service.backends import has_gpu

cupy = pytest.importorskip("cupy")
streams = pytest.importorskip("kmdr_service.backends.cuda.streams")

NOT_READY, ILLEGAL_ADDRESS = 600, 700


class Stream:
    current = fault = None

    def __init__(self):
        self.polls_left, self.ptr = 0, self

    def query(self):
        self.polls_left -= 1
        return Stream.fault or (0 if self.polls_left < 0 else NOT_READY)

    def synchronize(self):
        self.polls_left = 0

    def __enter__(self):
        self.before, Stream.current = Stream.current, self

    def __exit__(self, *error):
        Stream.current = self.before


def keep_the_gpu_busy(polls):
    stream = Stream.current
    stream.polls_left = polls
    streams.wait_for_stream()
    if Stream.fault:  # as the copy after a wait does
        raise RuntimeError(Stream.fault)
    assert Stream.current is stream and stream.polls_left < 0


@pytest.fixture
def default_stream(monkeypatch):
    monkeypatch.setattr(Stream, "current", Stream())
    monkeypatch.setattr(streams, "_streams", lambda gpu: [Stream() for _ in range(streams.MOST_STREAMS)])
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy.cuda.runtime, "streamQuery", Stream.query)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: Stream.current)
    return Stream.current


def test_short_solves_pass_a_long_one_and_no_more_run_than_may(default_stream):
    running, counts, ended = set(), [], []

    def work(number):
        running.add(number)
        counts.append(len(running))
        keep_the_gpu_busy(3 if number else 100)
        running.remove(number)
        ended.append(number)

    streams.on_streams(work, 7, 3)
    assert ended == [1, 2, 3, 4, 5, 6, 0] and max(counts) == 3 and Stream.current is default_stream


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_unwinds_the_others_on_their_own_streams_and_starts_no_more(default_stream, error):
    began, unwound = {}, {}

    def work(number):
        began[number] = Stream.current
        try:
            keep_the_gpu_busy(2 if number == 1 else 100)
            raise error(number)
        finally:
            unwound[number] = Stream.current

    with pytest.raises(error, match="1"):
        streams.on_streams(work, 9, 3)
    assert sorted(began) == [0, 1, 2] and unwound == began and Stream.current is default_stream


def test_a_fault_on_the_gpu_is_raised_and_not_waited_for(default_stream, monkeypatch):
    def work(number):
        if number == 2:
            monkeypatch.setattr(Stream, "fault", ILLEGAL_ADDRESS)
        else:
            keep_the_gpu_busy(100)

    with pytest.raises(RuntimeError, match="700"):
        streams.on_streams(work, 3, 3)


def test_each_solve_has_a_copy_of_the_callers_context(default_stream):
    job, seen = contextvars.ContextVar("job"), []
    job.set("caller")

    def work(number):
        before = job.get()
        job.set(number)
        keep_the_gpu_busy(2)
        seen.append((before, job.get()))

    streams.on_streams(work, 2, 2)
    assert seen == [("caller", 0), ("caller", 1)] and job.get() == "caller"


def test_solves_within_a_solve_follow_each_other_on_its_stream(default_stream):
    used = {0: [], 1: []}

    def work(outer):
        keep_the_gpu_busy(2)
        streams.on_streams(lambda inner: used[outer].append((inner, Stream.current)), 2, 2)
        assert used[outer] == [(0, Stream.current), (1, Stream.current)]

    streams.on_streams(work, 2, 2)
    assert used[0][0][1] is not used[1][0][1]


@pytest.mark.skipif(not has_gpu(), reason="no GPU")
@pytest.mark.parametrize("size", [5, 20_000, 900_000, 3_000_000])
def test_an_array_may_be_changed_as_soon_as_it_is_uploaded(size):
    from kmdr_service.backends.cuda.launch import download, upload

    def work(number):
        busy, host = cupy.ones((2048, 2048)), np.full(size, number + 1.0)
        busy = busy @ busy
        device = upload(host)
        host[:] = 0
        assert (download(device) == number + 1).all()

    work(0)
    streams.on_streams(work, 4, 4)
