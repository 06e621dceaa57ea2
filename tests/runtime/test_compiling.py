"""Compiling is off the clock, is announced on request, and may be shared with another process."""

import logging
import os
import subprocess
import sys
import time

import pytest

from matchless.runtime import cache, compiling, rehearsal
from matchless.runtime.run import Run


def compile_for(seconds):
    with compiling.off_the_clock(), compiling.in_progress():
        time.sleep(seconds)


def test_compiling_does_not_count_against_a_time_limit(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(compiling, "_spent", (0.0, None))
    with Run(time_limit=5) as run:
        now[0] += 1
        with run.overtime(-2), compiling.off_the_clock():
            now[0] += 10
            assert run.seconds_left() == 2
        assert (run.seconds_left(), run.late(), compiling.clock()) == (4, False, 1)
        now[0] += 5
        assert run.late()


@pytest.mark.parametrize(("progress", "notices"), [(True, 1), (None, 0), (False, 0)])
def test_the_library_announces_it_only_on_request(progress, notices, monkeypatch, caplog):
    monkeypatch.setattr(compiling, "_said", set())
    monkeypatch.setattr(compiling, "_QUIET_SECONDS", 0)
    with Run(progress=progress):
        compile_for(0.1)
        compile_for(0.1)
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * notices


@pytest.fixture
def started(tmp_path, monkeypatch):
    """The processes that are started, with a cache of their own."""
    processes, start = [], subprocess.Popen

    def noted(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(cache, "folders", lambda: ([tmp_path], tmp_path))
    monkeypatch.setattr(subprocess, "Popen", noted)
    return processes


def test_one_rehearsal_starts_at_the_first_miss_and_ends_with_the_job(started):
    with Run(2) as run, Run(2) as other:
        run.compile_ahead(os.getcwd)
        other.compile_ahead(os.getcwd)
        assert not started
        compile_for(0)
        compile_for(0)
    compile_for(0)
    (process,) = started
    assert process.returncode is not None


@pytest.mark.parametrize(("threads", "program"), [(1, sys.executable), (2, "/usr/bin/uwsgi")])
def test_none_starts_on_one_thread_or_in_another_program(threads, program, started, monkeypatch):
    monkeypatch.setattr(sys, "executable", program)
    with Run(threads) as run:
        run.compile_ahead(os.getcwd)
        compile_for(0)
    assert not started


def test_a_rehearsal_ends_when_its_parent_is_gone(tmp_path, monkeypatch):
    (tmp_path / "endless.py").write_text("import time\ndef wait(): time.sleep(1000)")
    monkeypatch.syspath_prepend(tmp_path)
    from endless import wait

    with rehearsal.rehearsing(wait, subprocess.PIPE) as process:
        process.stdin.close()  # As the system does when the parent dies.
        assert (process.wait(60), process.stderr.read()) == (1, b"")
