"""``matchless compile`` reaches every kernel, and says what keeps it from its work."""

import gc
import os
import subprocess
import sys

import pytest

from matchless.assignment import rehearsals as solver
from matchless.cli import rehearsals
from matchless.runtime import cache
from matchless.runtime.kernel import Kernel


def test_the_rehearsals_call_every_kernel_that_no_other_kernel_calls():
    """A new kernel that fails this needs a call in ``cli.rehearsals``."""
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout.split()) == (0, []), done.stderr


def test_one_part(command):
    outcome = command("compile", "linkage")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.startswith(f"{cache.folders()[1]} holds ")
    assert list(cache.folders()[1].glob("linkage.*.nbc"))


def test_a_rehearsal_that_fails_is_no_success(command, monkeypatch):
    monkeypatch.setattr(rehearsals, "parts", lambda: {"broken": [os.getcwd, os.stat]})
    with pytest.raises(RuntimeError, match=r"(?s)status 1.*TypeError"):
        command("compile")


def test_a_full_disk_is_no_success(command, monkeypatch, tmp_path):
    (tmp_path / "full_disk.py").write_text(
        "from matchless.runtime.compiling import say_uncached\ndef run(): say_uncached('no space')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from full_disk import run

    monkeypatch.setattr(rehearsals, "parts", lambda: {"full": [run]})
    outcome = command("compile")
    assert (outcome.status, outcome.err.count("\n"), "no space" in outcome.err) == (1, 1, True)


def test_an_unknown_part_or_no_folder(command, monkeypatch, tmp_path):
    assert "no part named sorting; choose from matching, " in command("compile", "sorting").err
    monkeypatch.setattr(cache, "folders", lambda: ([tmp_path], None))
    outcome = command("compile")
    assert (outcome.status, f"cannot write to {tmp_path}" in outcome.err) == (1, True)


if __name__ == "__main__":
    for jobs in [solver.paths, solver.simplex], *rehearsals.parts().values():
        for job in jobs:
            job()
    kernels = [each for each in gc.get_objects() if type(each) is Kernel]
    inner = {name for each in kernels for name in each.py_func.__code__.co_names}
    for each in kernels:
        if not (each.overloads or each.__name__ in inner or each.targetoptions.get("forceinline")):
            print(f"{each.__module__}.{each.__name__}")
