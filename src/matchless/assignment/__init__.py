"""The exact solver, its constraints, its result and its checker."""
