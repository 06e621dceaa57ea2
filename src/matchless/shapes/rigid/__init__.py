"""Rigid alignment of two clouds. ``alignment.py`` shows the route."""
