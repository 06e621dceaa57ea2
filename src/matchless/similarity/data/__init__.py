"""Pairs, ids and features as users bring them, turned into sparse matrices."""
