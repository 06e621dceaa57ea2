"""Check the built wheel as a stranger gets it: no extras, no checkout, and nowhere to write.

``make wheel`` runs this.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# One process, since each would compile afresh.
USE = r"""
import contextlib, importlib, io, pkgutil, sys
from pathlib import Path

import matchless
from matchless.cli.main import main

def run(line):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main(line.split())
        except SystemExit as stop:
            return stop.code or 0, said.getvalue()

home = Path(matchless.__file__).parent
assert home.is_relative_to(sys.prefix) and (home / "py.typed").exists()

Path("a.csv").write_text("id,x,y\nann,0,0\nbob,5,5\n")
Path("b.csv").write_text("id,x,y\ncy,5,6\ndee,0,2\n")
status, said = run("match a.csv b.csv --id id -o pairs.csv --certificate proof")
assert status == 0, said
assert Path("pairs.csv").read_text() == "left,right,cost\nann,dee,4.0\nbob,cy,1.0\n"
assert run("verify a.csv b.csv pairs.csv --id id --certificate proof") == (0, "")

assert run("demo")[0] == 0
for snippet in Path(sys.argv[1]).read_text().split("```python\n")[1:]:
    exec(snippet.split("```")[0], {})

needs = {"plot": "match a.csv b.csv --plot a.png", "torch": "similarity fit a.csv -o model"}
for extra, line in needs.items():
    status, said = run(line)
    assert status == 1 and said.count("\n") == 1 and f'pip install ".[{extra}]"' in said, said

for name in matchless.__all__:
    getattr(matchless, name)
for package in pkgutil.iter_modules([home]):
    with contextlib.suppress(matchless.runtime.extras.MissingExtraError):
        importlib.import_module(f"matchless.{package.name}")
assert not {"torch", "matplotlib"} & sys.modules.keys()
assert not list(Path(sys.prefix).rglob("*.nbc")), "a kernel was cached after all"
"""


def pip(*arguments):
    environment = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", **os.environ}
    subprocess.run([sys.executable, "-m", "pip", *arguments], check=True, env=environment)


def check(folder):
    pip("wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder / "venv")
    python, command = folder / "venv/bin/python", folder / "venv/bin/matchless"
    pinned = "--constraint", ROOT / "constraints.txt"
    pip("--python", python, "install", "--quiet", "--no-compile", *pinned, wheel)

    # Permissions do not bind root, so a file stands wherever Numba would make its cache folder.
    (package,) = folder.glob("venv/lib/*/site-packages/matchless")
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    (folder / "home").touch()
    bare = {"env": {"HOME": str(folder / "home")}, "cwd": folder}
    assert "verify" in subprocess.check_output([command, "--help"], text=True, **bare)
    subprocess.run([python, "-c", USE, ROOT / "README.md"], check=True, **bare)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
    print("The wheel installs and runs.")
