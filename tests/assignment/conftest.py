import pytest

from matchless.assignment import search
from matchless.assignment.small import matching
from matchless.assignment.solvers import few_columns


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
