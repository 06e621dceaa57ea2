"""One module for each suite. Each has a docstring and ``main(arguments)``."""
