"""Correspondence by functional maps, without training. ``matching.py`` shows the route."""
