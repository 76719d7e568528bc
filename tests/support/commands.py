"""The `kmdr` fixture, for tests of the command line. Loaded as a plugin. PYTEST_DONT_REWRITE"""

import tempfile
from typing import NamedTuple

import pytest

from kmdr_service.cli import main
from kmdr_service.examples.files import write_examples


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def kmdr(capsys, monkeypatch, tmp_path):
    """Runs a command in a folder that holds the example files, and checks that it leaves nothing temporary."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path)

    def run(line, *more, status=0):
        try:
            found = main([*line.split(), *more])
        except SystemExit as ending:
            found = ending.code
        result = Result(found, *capsys.readouterr())
        assert found == status, result.err
        assert not [*scratch.iterdir(), *tmp_path.glob(".*")]
        return result

    return run
