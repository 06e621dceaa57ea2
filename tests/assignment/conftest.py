import pytest

from matchless.assignment import search
from matchless.assignment.small import matching
from matchless.assignment.solvers import few_columns


@pytest.fixture(autouse=True)
def shortlists_from_middling_sizes(request, monkeypatch):
    """Let problems of a few hundred a side stand for large ones, which dense searches never see."""
    if "middling" not in request.node.name:
        monkeypatch.setattr(search, "_MIDDLING_ENTRIES", 0)


@pytest.fixture(params=["small", "dense", "shortlists", "simplex", "columns"])
def engine(request, monkeypatch):
    """Run a test as users would, by the general route, and with each finish of large problems."""
    if request.param != "small":
        monkeypatch.setattr(matching, "is_small", lambda n, m: False)
    if request.param not in ("small", "dense"):
        monkeypatch.setattr(search, "is_small", lambda n, m: False)
    if request.param == "simplex":
        monkeypatch.setattr(search, "shortest_paths", lambda *_: None)
    if request.param == "columns":
        monkeypatch.setattr(few_columns, "FEW_COLUMNS", 0)
