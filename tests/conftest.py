"""Fixtures for every test."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from matchless.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def device():
    """Where a test runs: ``MATCHLESS_DEVICE=cuda`` moves every test that asks to the GPU."""
    return os.environ.get("MATCHLESS_DEVICE", "cpu")


@pytest.fixture
def data():
    """The folder of real data."""
    if "MATCHLESS_DATA" not in os.environ:
        pytest.skip("set MATCHLESS_DATA to a folder of real data")
    return Path(os.environ["MATCHLESS_DATA"])


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Run ``matchless`` with the given arguments, in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
