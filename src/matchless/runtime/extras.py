"""Optional dependencies."""

from importlib.util import find_spec

_EXTRA_OF = {
    "torch": "torch",
    "triton": "torch",
    "matplotlib": "plot",
    "PIL": "plot",
    "h5py": "hdf5",
    "robust_laplacian": "shapes",
}


class MissingExtraError(ImportError):
    """A feature needs a package that was not installed with Matchless."""


def require(module: str) -> None:
    """Raise an error that gives the install command, unless ``module`` can be imported."""
    if find_spec(module) is None:
        raise MissingExtraError(
            f"this needs {module}: in the Matchless folder, run "
            f'pip install ".[{_EXTRA_OF[module]}]"'
        )
