"""How many random problems the seeded comparisons draw."""

import os


def seeds(count):
    """Return ``count`` seeds, or as many as ``MATCHLESS_SEEDS`` asks for in a wider search."""
    return range(int(os.environ.get("MATCHLESS_SEEDS", count)))
