"""Compiled kernels on disk.

Numba's own cache watches only the file that defines a kernel, although a kernel holds a copy of
every kernel and constant that it uses. This one is keyed on all the sources that the kernel's
module imports, directly or not, and on the processor. Any fault in it counts as a miss.
"""

import hashlib
import pickle
import re
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from matchless([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of a source file, and the package's files that it imports at its top."""
    source, imported = path.read_bytes(), []
    for module, names in _IMPORT.findall(source):
        stem = _PACKAGE.joinpath(*module.decode().split("."))
        if stem.is_dir():
            files = [stem / f"{name}.py" for name in re.findall(r"\w+", names.decode())]
            imported += [stem / "__init__.py", *filter(Path.exists, files)]
        else:
            imported.append(stem.with_suffix(".py"))
    return hashlib.sha256(source).digest(), imported


@cache
def source_digest(path: Path) -> bytes:
    """Return a digest of the compilers' versions, a source file and all that it depends on."""
    files = [path]
    for file in files:
        files += [other for other in dict.fromkeys(_read(file)[1]) if other not in files]
    versions = f"{sys.version} {numba.__version__} {llvmlite.__version__}".encode()
    return hashlib.sha256(b"".join([versions, *(_read(file)[0] for file in files)])).digest()


class _Files:
    """One file for each signature and target, so that processes share no index to race over.

    A file starts with a checksum of the sources and its own contents. Thus a stale file and a
    damaged one are found by the same test, and are overwritten.
    """

    def __init__(self, stem: Path, sources: bytes) -> None:
        self._stem, self._sources = stem, sources

    def _path(self, key: object) -> Path:
        return Path(f"{self._stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def _checksum(self, contents: bytes) -> bytes:
        return hashlib.sha256(self._sources + contents).digest()

    def load(self, key: object) -> object:
        stored = self._path(key).read_bytes()
        checksum, contents = stored[: len(self._sources)], stored[len(self._sources) :]
        return pickle.loads(contents) if checksum == self._checksum(contents) else None

    def save(self, key: object, compiled: object) -> None:
        contents, draft = serialize.dumps(compiled), Path(f"{self._stem}.{uuid.uuid4().hex}")
        try:
            draft.write_bytes(self._checksum(contents) + contents)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class KernelCache(caching.FunctionCache):
    """The cache of one function, in the folder that Numba would choose."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source = Path(function.__code__.co_filename)
        stem = Path(self.cache_path, f"{source.stem}.{function.__name__}")
        self._cache_file: Any = _Files(stem, source_digest(source))

    def _index_key(self, signature: Any, codegen: Any) -> object:
        return signature, codegen.magic_tuple(), sys.version_info[:2]

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)
