"""Compiled kernels on disk are never stale, and a fault of the cache costs only time."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import matchless
from matchless.runtime import cache
from matchless.runtime.kernel import kernel

PACKAGE = Path(matchless.__file__).parent
KERNEL = "from matchless.runtime.kernel import kernel\n"
SOURCES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "inner": KERNEL + "from matchless.constants import FACTOR\n"
    "@kernel\ndef scaled(x): return FACTOR * x\n",
    "outer": KERNEL + "from matchless import (\n    inner,\n)\n"
    "@kernel\ndef shifted(x): return inner.scaled(x) + 1\n",
}
CALL = "from matchless.outer import shifted; print(shifted(10), len(shifted.stats.cache_hits))"


class Copy:
    """The runtime, with two kernels and a constant that each have a file of their own."""

    def __init__(self, root):
        self.root, self.package, self.cache = root, root / "matchless", root / "cache"
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PACKAGE / "runtime", self.package / "runtime", ignore=ignored)
        for name, source in SOURCES.items():
            (self.package / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        """Change a file, keeping its size and its time, as an installer may."""
        path = self.package / f"{name}.py"
        before = path.stat()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def run(self, first="", **environment):
        """Return the kernel's value in a new process, and whether it came from the cache."""
        environment = os.environ | {"NUMBA_CACHE_DIR": str(self.cache)} | environment
        command = [sys.executable, "-B", "-c", first + CALL]
        done = subprocess.run(
            command, cwd=self.root, env=environment, capture_output=True, text=True, timeout=200
        )
        self.said = done.stderr
        value, hits = map(int, done.stdout.split())
        return value, bool(hits)


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folders", lambda: ([tmp_path], tmp_path))
    return tmp_path


def test_a_change_in_another_file_or_of_the_target_compiles_afresh(copy):
    assert [copy.run(), copy.run()] == [(21, False), (21, True)]
    copy.edit("constants", "2", "3")
    assert copy.run() == (31, False)
    copy.edit("inner", "FACTOR * x", "FACTOR + x")
    assert copy.run() == (14, False)
    assert copy.run(NUMBA_CPU_FEATURES="") == (14, False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_no_files(copy):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)); "
    assert copy.run(limit) == (21, False)
    assert not [path for path in copy.cache.rglob("*") if path.is_file()]
    assert "File too large" in copy.said


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache does not follow HOME")
def test_an_install_without_any_folder_to_write_to_says_so_once(copy):
    blocked = copy.package / "__pycache__"  # A file where each folder would go stops even root.
    blocked.touch()
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(blocked))
    first = "from matchless.inner import scaled; scaled(1); "
    assert copy.run(first, **folders) == (21, False)
    assert copy.said.count("cannot keep its compiled code") == copy.said.count("\n") == 1


def test_a_read_only_install_loads_what_it_was_built_with(copy):
    # Permissions do not bind root, so the refusal is imitated.
    read_only = "import pathlib; pathlib.Path.touch = lambda path: open(path / 'none'); "
    assert copy.run(NUMBA_CACHE_DIR="") == (21, False)
    assert (copy.run(read_only, NUMBA_CACHE_DIR=""), copy.said) == ((21, True), "")


def test_a_claim_is_held_by_one_at_a_time_and_leaves_no_file(folder):
    with cache.claim("work", 0) as first, cache.claim("work", 0.05) as second:
        assert (first, second) == (True, False)
    with cache.claim("work", 0) as third:
        assert third
    assert not list(folder.iterdir())


def double(x):
    return 2 * x


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-100], lambda data: data[:-9] + bytes(9)]
)
def test_a_damaged_file_is_replaced(damage, folder):
    def call():
        compiled = kernel(double)
        return compiled(4), bool(compiled.stats.cache_hits)

    assert call() == (8, False)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [call(), call()] == [(8, False), (8, True)]


def test_the_key_follows_every_import_of_the_package():
    """The cache finds imports by a pattern, so each must be spelled in a way that it knows."""
    for path in PACKAGE.rglob("*.py"):
        followed = cache._read(path)[1]
        assert all(map(Path.exists, followed)), path
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
                assert not any(name.startswith("matchless.") for name in names), path
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, path
