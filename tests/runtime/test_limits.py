"""Limits on threads hold for every BLAS, and a container's quota counts."""

import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from matchless import quadratic_assignment
from matchless.quadratic import api
from matchless.runtime import machine
from matchless.runtime.run import Run
from matchless.runtime.threads import limit_blas, thread_count


def blas_threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    with threadpool_limits(3, "blas"):
        if blas_threads() != {3}:
            pytest.skip("this BLAS has no threads to limit")
        yield


def test_the_lowest_limit_holds_in_whatever_order_jobs_end(three_threads):
    first, second = limit_blas(1), limit_blas(2)
    first.__enter__()
    second.__enter__()
    assert blas_threads() == {1}
    first.__exit__(None, None, None)
    assert blas_threads() == {2}
    second.__exit__(None, None, None)
    assert blas_threads() == {3}


def test_a_limit_never_raises_the_threads_and_ends_with_an_error(three_threads):
    with limit_blas(8):
        assert blas_threads() == {3}
    with pytest.raises(KeyboardInterrupt), Run(1) as run, run.limit_libraries():
        raise KeyboardInterrupt
    assert blas_threads() == {3}


def test_quadratic_assignment_keeps_to_its_threads(three_threads, monkeypatch):
    seen = set()

    def search(*_):
        seen.update(blas_threads())
        return np.arange(6), False

    monkeypatch.setattr(api, "_search", search)
    quadratic_assignment(*np.random.default_rng(0).random((2, 6, 6)), threads=1)
    assert (seen, blas_threads()) == ({1}, {3})


LOADED_LATER = """
import numpy, threadpoolctl
from matchless.runtime.threads import serial_blas
with serial_blas():
    pass
import scipy.linalg
threadpoolctl.threadpool_limits(3)
with serial_blas():
    print(max([1] + [found["num_threads"] for found in threadpoolctl.threadpool_info()]))
"""


def test_a_blas_that_is_loaded_later_is_limited_too():
    assert int(subprocess.check_output([sys.executable, "-c", LOADED_LATER], timeout=200)) == 1


@pytest.fixture
def control_files(tmp_path, monkeypatch):
    """Return a function that writes the control files of a container on a machine of 64 cores."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    machine._core_quota.cache_clear()
    yield write
    machine._core_quota.cache_clear()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "12800000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"}, 4),
    ],
)
def test_the_default_threads_keep_to_the_quota(files, cores, control_files):
    control_files(files)
    assert (thread_count(None), thread_count(100)) == (cores, 100)


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="the memory is assumed")
@pytest.mark.parametrize(
    ("name", "unlimited"),
    [("memory.max", "max"), ("memory/memory.limit_in_bytes", "9223372036854771712")],
)
def test_the_memory_keeps_to_the_quota(name, unlimited, control_files):
    physical = machine.usable_memory()
    control_files({name: unlimited})
    assert machine.usable_memory() == physical
    control_files({name: "1000000"})
    assert machine.usable_memory() == 10**6
