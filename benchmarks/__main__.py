"""Run one suite: ``python -m benchmarks SUITE [its options]``."""

import argparse
import pkgutil
from importlib import import_module

from benchmarks import suites

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=[m.name for m in pkgutil.iter_modules(suites.__path__)])
    parser.add_argument("options", nargs=argparse.REMAINDER)
    chosen = parser.parse_args()
    import_module(f"benchmarks.suites.{chosen.suite}").main(chosen.options)
