import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kmdr_service.runtime import threads
from kmdr_service.training.monitor import Monitor


def blas_threads():
    return {library["num_threads"] for library in threads._blas_controller().select(user_api="blas").info()}


def test_any_thread_can_hold_blas_to_one_thread_and_any_can_be_the_last_to_let_go():
    before = blas_threads()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for first, last in [(one, other), (other, one)]:
            outer, inner = threads.serial_blas(), threads.serial_blas()
            first.submit(outer.__enter__).result()
            last.submit(inner.__enter__).result()
            first.submit(outer.__exit__, None, None, None).result()
            assert blas_threads() == {1}
            last.submit(inner.__exit__, None, None, None).result()
            assert blas_threads() == before


def test_an_error_in_one_thread_ends_the_others_at_their_next_check(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    begun, both = [], threading.Barrier(2, timeout=60)

    def work(first, _):
        begun.append(first)
        both.wait()
        if first == 0:
            raise KeyboardInterrupt
        while True:
            Monitor().check()

    with pytest.raises(KeyboardInterrupt):
        threads.spread(work, 8, 1e9)
    assert sorted(begun) == [0, 1]
    Monitor().check()
