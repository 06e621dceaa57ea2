import pytest

from matchless.assignment import solver


@pytest.fixture(params=["dense", "shortlists"])
def engine(request, monkeypatch):
    """Run a test as users would, and again with small problems sent down the path of large ones."""
    if request.param == "shortlists":
        monkeypatch.setattr(solver, "is_small", lambda n, m: False)
