"""Triton exists only for Linux. Elsewhere, the search for doctests skips the GPU's modules."""

from importlib.util import find_spec

if find_spec("triton") is None:
    collect_ignore_glob = ["src/*/gpu*.py"]
