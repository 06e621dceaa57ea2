"""Data and rivals for the suites `align`, `shapes` and `shape_network`."""
