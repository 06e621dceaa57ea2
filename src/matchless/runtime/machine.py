"""The cores and the memory that this process may use, within a container's quota."""

import math
import os
from functools import cache
from pathlib import Path

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_USUAL_MEMORY = 16e9  # Assumed on Windows, which has no sysconf.


def _numbers(*files: str) -> list[int]:
    """Return the numbers in those of these control files that exist. No limit is no number."""
    paths = [path for file in files if (path := _CONTROL_GROUPS / file).exists()]
    return [int(word) for path in paths for word in path.read_text().split() if word.isdigit()]


@cache
def _core_quota() -> float:
    numbers = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return numbers[0] / numbers[1] if len(numbers) == 2 else math.inf


def usable_cores() -> int:
    """Return how many threads can run at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _core_quota()))


def usable_memory() -> float:
    """Return the bytes of memory that the machine has, or the container if that is less."""
    if not hasattr(os, "sysconf"):
        return _USUAL_MEMORY
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_numbers("memory.max", "memory/memory.limit_in_bytes")])
