"""The one format for saved models: safetensors, with a kind, a version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from matchless.files.atomic import atomic_path
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

FORMAT_VERSION = 1


def _checksum(arrays: Mapping[str, np.ndarray], header: str) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def save_model(
    path: FilePath,
    kind: str,
    arrays: Mapping[str, np.ndarray],
    settings: Mapping[str, Any],
) -> None:
    """Write numeric ``arrays`` and JSON ``settings`` atomically, as a model of one ``kind``."""
    # The writer scrambles an array that is not in C order.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = json.dumps({"version": FORMAT_VERSION, "kind": kind, "settings": dict(settings)})
    metadata = {"matchless": header, "sha256": _checksum(arrays, header)}
    with atomic_path(path) as draft:
        draft.write_bytes(save(dict(arrays), metadata))


def load_model(path: FilePath, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and settings that ``save_model`` wrote, or say what is wrong."""
    Path(path).open("rb").close()  # For the system's own message about a missing file.
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if "matchless" not in metadata:
                raise InputError(f"{path} is a safetensors file, but Matchless did not write it.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a Matchless file: {error}") from None
    if metadata.get("sha256") != _checksum(arrays, metadata["matchless"]):
        raise InputError(f"{path} is damaged: its checksum does not match its contents.")
    header = json.loads(metadata["matchless"])
    if header["version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {header['version']}; upgrade Matchless.")
    if header["kind"] != kind:
        raise InputError(f"{path} holds a saved {header['kind']!r}, not a saved {kind!r}.")
    return arrays, header["settings"]
