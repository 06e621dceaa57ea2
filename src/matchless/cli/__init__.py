"""The ``matchless`` command."""
