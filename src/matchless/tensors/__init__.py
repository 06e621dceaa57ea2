"""Torch building blocks that the methods share. None of them holds an n × m matrix."""
