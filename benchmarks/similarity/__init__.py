"""The data and the rivals of the ``similarity`` suite."""
