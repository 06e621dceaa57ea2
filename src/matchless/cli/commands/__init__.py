"""One module for each command.

A module defines ``register(app)``. It imports NumPy and the library inside its functions, so that
``--help`` stays quick.
"""
