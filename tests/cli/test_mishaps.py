"""Every command meets every kind of bad file, a full disk and Ctrl-C, and loses nothing."""

import gzip
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from matchless.files.text import MAX_BYTES

pytest.importorskip("polars")
resource = pytest.importorskip("resource")  # Windows cannot imitate a full disk.

TESTS = Path(__file__).parent.parent
FILES = {
    "a.csv": "x,y,z\n0,0,1\n5,5,2\n1,7,4\n3,1,9\n",
    "costs.csv": ",x,y\nann,5,2\nbob,3,1\n",
    "pairs.csv": "left,right\nann,y\nbob,x\n",
    "places.txt": "1\n2\n",
    "square.csv": "2.5,0,0\n0,1,0\n0,0,1\n",
    "a.dat": "3\n0 9 0\n9 0 1\n0 1 0\n0 5 2\n5 0 1\n2 1 0\n",
    "a.sln": "3 22\n2 3 1\n",
    "likes.csv": "user,item\nann,oil\nann,tea\nbo,jam\ncy,tea\n",
    "kinds.csv": "item,kind\noil,a\ntea,b\njam,a\n",
    "seen.csv": "user,item\ncy,jam\n",
    "who.txt": "ann\nbo\n",
    "what.txt": "oil\njam\n",
    "words.txt": "abab\nab\n" * 10,
    "odds.txt": "20\n" + "0.05\n" * 20,
}
COPIES = {
    "automaton.model": TESTS / "automata/data/parity.safetensors",
    "towers.model": TESTS / "similarity/version1.safetensors",
}
INPUTS = {*FILES, *COPIES, "proof.model"}
# Each line works as it stands, and writes `out.*` if it writes anything.
LINES = [
    "match a.csv a.csv --metric mahalanobis --covariance square.csv -o out.csv",
    "assign costs.csv --col-capacity places.txt --warm-start proof.model -o out.parquet",
    "assign costs.csv --certificate out.model",
    "transport costs.csv --row-weights places.txt --normalize -o out.csv",
    "verify costs.csv pairs.csv --certificate proof.model",
    "qap a.dat --start a.sln -o out.sln",
    "qap square.csv square.csv --linear square.csv -o out.csv",
    "align a.csv a.csv --starts 0 -o out.ply",
    "similarity fit likes.csv --col-features kinds.csv --validation 0 --max-steps 1 -o out.model",
    "similarity recommend towers.model --rows-from who.txt --allow what.txt -o out.csv",
    "automaton fit words.txt --validation words.txt --max-length 2 --states 2 -o out.model",
    "automaton score automaton.model words.txt --solution odds.txt -o out.csv",
    "automaton predict automaton.model words.txt -o out.csv",
    "automaton sample automaton.model -o out.txt",
    "automaton inspect automaton.model --dot out.dot --deterministic 2",
    "similarity evaluate towers.model likes.csv --exclude seen.csv -o out.csv",
]


def oversized(bad, _):
    with bad.open("wb") as file:
        file.truncate(MAX_BYTES + 1)  # A hole, which takes no room.


DAMAGE = {
    "missing": lambda bad, _: None,
    "a folder": lambda bad, _: bad.mkdir(),
    "empty": lambda bad, _: bad.touch(),
    "cut short": lambda bad, good: bad.write_bytes(gzip.compress(good)[:-12]),
    "oversized": oversized,
    "a picture": lambda bad, _: bad.write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r" + bytes(range(256))),
    "another model": lambda bad, _: shutil.copy(TESTS / "shapes/saved_network.safetensors", bad),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name, source in COPIES.items():
        shutil.copy(source, name)
    assert command("assign", "costs.csv", "--certificate", "proof.model").status == 0


def outputs():
    return {path.name: path.read_bytes() for path in Path().glob("out.*")}


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("line", LINES)
def test_a_mishap_gets_one_line_and_loses_nothing(command, monkeypatch, line):
    words = line.split()
    first = command(*words)
    assert first.status == 0, first.err
    for name in outputs():
        Path(name).write_text("earlier")
    earlier = outputs()

    for place, name in enumerate(words):
        for number, (kind, damage) in enumerate(DAMAGE.items() if name in INPUTS else ()):
            bad = Path(f"bad-{place}-{number}-{name}")
            damage(bad, Path(name).read_bytes())
            outcome = command(*words[:place], bad, *words[place + 1 :])
            assert (outcome.status, outcome.err.count("\n")) == (1, 1), (name, kind, outcome.err)
            assert bad.name in outcome.err, (name, kind)

    for name in earlier:
        with full_disk():
            outcome = command(*words)
        assert (outcome.status, outcome.err) == (1, f"matchless: {name}: File too large\n")
        monkeypatch.setattr(os, "fsync", interrupt)
        assert command(*words).status == 130
    assert outputs() == earlier
    assert not list(Path().glob(".matchless-*"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_standard_output_may_be_closed_or_full():
    reader, closed = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "matchless", "--version"]
    with os.fdopen(closed, "w") as pipe, Path("/dev/full").open("w") as full:
        for stream, said in (pipe, ""), (full, "matchless: standard output: No space left"):
            done = subprocess.run(line, stdout=stream, stderr=subprocess.PIPE, text=True, env={})
            assert (done.returncode, done.stderr.partition(" on device\n")[0]) == (1, said)


def test_a_fault_of_ours_keeps_its_traceback(command, monkeypatch):
    monkeypatch.setattr("matchless.assign", lambda *_, **__: int("no number"))
    with pytest.raises(ValueError, match="invalid literal"):
        command("assign", "costs.csv")
