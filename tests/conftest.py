import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a test on each backend."""
    from kmdr_service.backends import has_gpu

    if request.param == "cuda" and not has_gpu():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets that KMDR_TEST_DATA names; see docs/benchmarks.md for its layout."""
    folder = os.environ.get("KMDR_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("KMDR_TEST_DATA does not name a folder of public data sets")
    return Path(folder)
