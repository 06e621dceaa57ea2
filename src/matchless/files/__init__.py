"""Readers and writers: tables, arrays, meshes, benchmark formats and saved models."""
