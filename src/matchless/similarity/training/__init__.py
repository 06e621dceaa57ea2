"""A whole fit: validation, the search over settings, early stopping and checkpoints."""
