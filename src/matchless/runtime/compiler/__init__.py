"""Numba's compiler, without the work that kernels do not need.

A kernel means here just what it means under ``numba.njit``, and compiles in about half the time.
Everything is a subclass that only our kernels use, so other code that uses Numba is not affected.
"""
