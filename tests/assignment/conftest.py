import pytest

from matchless.assignment import search


@pytest.fixture(params=["dense", "shortlists", "simplex"])
def engine(request, monkeypatch):
    """Run a test as users would, and again with each finish of large problems."""
    if request.param != "dense":
        monkeypatch.setattr(search, "is_small", lambda n, m: False)
    if request.param == "simplex":
        monkeypatch.setattr(search, "shortest_paths", lambda *_: None)
