import os
import subprocess
import sys

import pytest

from matchless.files.atomic import atomic_path, check_output
from matchless.runtime.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX rights and signals")

WRITE = """
import os, resource, sys
from matchless.files.atomic import atomic_path, write_standard_output
"""


def run(script, *arguments, **how):
    return subprocess.run([sys.executable, "-c", WRITE + script, *arguments], **how)


def write(path, text):
    with atomic_path(path) as draft:
        draft.write_text(text)


def test_dev_stdout_is_appended_to(tmp_path):
    (tmp_path / "all.csv").write_text("first\n")
    with (tmp_path / "all.csv").open("a") as out:
        run("with atomic_path('/dev/stdout') as draft: draft.write_text('next')", stdout=out)
    assert (tmp_path / "all.csv").read_text() == "first\nnext"


def test_a_short_write_to_unbuffered_output_is_an_error(tmp_path):
    script = "resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4)); write_standard_output(b'x' * 9)"
    unbuffered = {**os.environ, "PYTHONUNBUFFERED": "1"}
    with (tmp_path / "out").open("w") as out:
        done = run(script, stdout=out, stderr=subprocess.PIPE, env=unbuffered)
    assert (done.returncode, b"standard output" in done.stderr) == (1, True)


def test_the_draft_of_a_killed_run_goes_and_that_of_a_live_one_stays(tmp_path):
    run("with atomic_path(sys.argv[1]): os.kill(os.getpid(), 9)", tmp_path / "a")
    assert [path.is_file() for path in tmp_path.iterdir()] == [True]
    with atomic_path(tmp_path / "b") as draft:
        draft.write_text("b")
        write(tmp_path / "c", "c")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "b", "c": "c"}


def test_a_new_file_has_ordinary_rights_and_a_replaced_one_keeps_its_own(tmp_path):
    (tmp_path / "plain").touch()
    write(tmp_path / "a", "1")
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "a").chmod(0o600)
    write(tmp_path / "a", "2")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_locked_is_refused_beforehand(tmp_path, monkeypatch):
    def locked(*_):
        raise PermissionError

    (tmp_path / "a").touch()
    monkeypatch.setattr(type(tmp_path), "open", locked)
    with pytest.raises(InputError, match="read-only, or open elsewhere"):
        check_output(tmp_path / "a")
