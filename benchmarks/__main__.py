"""Run one suite: ``python -m benchmarks SUITE [its options] [--write]``.

With ``--write``, what the suite prints also goes into the pages that name the command.
"""

import argparse
import pkgutil
from functools import partial
from importlib import import_module

from benchmarks import pages, suites

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=[m.name for m in pkgutil.iter_modules(suites.__path__)])
    parser.add_argument("options", nargs=argparse.REMAINDER)
    chosen = parser.parse_args()
    options = [word for word in chosen.options if word != "--write"]
    run = partial(import_module(f"benchmarks.suites.{chosen.suite}").main, options)
    if "--write" in chosen.options:
        pages.write([chosen.suite, *options], run)
    else:
        run()
