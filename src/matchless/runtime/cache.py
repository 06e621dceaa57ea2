"""Compiled kernels on disk.

Numba's own cache watches only the file that defines a kernel, although a kernel holds a copy of
every kernel and constant that it uses. This one is keyed on all the sources that the kernel's
module imports, directly or not, and on the processor. Any fault in it counts as a miss.
"""

import hashlib
import os
import pickle
import re
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import llvmlite
import numba
from numba.core import caching, compiler, config, registry, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

from matchless.runtime import compiling

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from matchless([\w.]*) import (\([^)]*|.*)", re.MULTILINE)
# Seconds to wait for a kernel that another process is compiling, in case it has been suspended.
_PATIENCE, _POLL_SECONDS = 15, 0.02
_CHECKSUM_BYTES = hashlib.sha256().digest_size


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
    """Return a digest of the compilers, a source file and all that it depends on."""
    files = [path, *sorted(_PACKAGE.glob("runtime/compiler/*.py"))]
    for file in files:
        files += [other for other in dict.fromkeys(_read(file)[1]) if other not in files]
    versions = f"{sys.version} {numba.__version__} {llvmlite.__version__}".encode()
    return hashlib.sha256(b"".join([versions, *(_read(file)[0] for file in files)])).digest()


@cache
def folders() -> tuple[list[Path], Path | None]:
    """Return the folders to load kernels from, and the last of them if it can be written to.

    They are ``NUMBA_CACHE_DIR`` if that is set, the package's own folder and the user's cache, as
    far as the first that can be written to. Thus a read-only install keeps what it was built with.
    """
    name = f"matchless-{hashlib.sha256(os.fsencode(_PACKAGE)).hexdigest()[:16]}"
    chosen = getattr(config, "CACHE_DIR", "")
    candidates = [Path(chosen, name).absolute()] if chosen else []
    candidates += [_PACKAGE / "__pycache__", Path(AppDirs("numba", False).user_cache_dir, name)]
    for count, folder in enumerate(candidates, 1):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            # On Windows, `tempfile` would try names for ever in a folder that it may not write to.
            (trial := folder / uuid.uuid4().hex).touch()
            trial.unlink()
            return candidates[:count], folder
    return candidates, None


@contextmanager
def claim(name: str, patience: float) -> Iterator[bool]:
    """Keep other processes from the same work. Yield whether that succeeded within ``patience``."""
    folder, file, end = folders()[1], None, time.monotonic() + patience
    with suppress(OSError):  # Some network drives have no locks.
        while folder and not (file := _locked(folder / f"{name}.lock")) and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
    try:
        yield file is not None
    finally:
        if file is not None:
            file.close()
            with suppress(OSError):
                Path(file.name).unlink()


def _locked(path: Path) -> IO[bytes] | None:
    """Return the file, locked until it is closed or the process dies, unless another holds it."""
    with ExitStack() as undo:
        file = undo.enter_context(path.open("ab"))
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return None
        undo.pop_all()
    return file


class KernelCache(caching.NullCache):
    """The machine code of one function, in a file for each signature and processor.

    Processes share no index to race over. A file starts with a checksum of the sources and its own
    contents, so a stale file and a damaged one are found by the same test, and are overwritten.
    """

    def __init__(self, function: Any) -> None:
        self._stem = f"{function.__module__.removeprefix('matchless.')}.{function.__name__}"
        self._sources: bytes | None = None
        with suppress(OSError):  # The sources may be in a zip, or typed at a prompt.
            self._sources = source_digest(Path(function.__code__.co_filename))

    def _name(self, signature: Any, context: Any) -> str:
        key = signature, context.codegen().magic_tuple(), sys.version_info[:2]
        return f"{self._stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

    def _checksum(self, contents: bytes) -> bytes:
        return hashlib.sha256((self._sources or b"") + contents).digest()

    def _contents(self, signature: Any, context: Any) -> bytes | None:
        for folder in folders()[0] if self._sources else []:
            with suppress(OSError):
                stored = (folder / self._name(signature, context)).read_bytes()
                if stored[:_CHECKSUM_BYTES] == self._checksum(contents := stored[_CHECKSUM_BYTES:]):
                    return contents
        return None

    def holds(self, signature: Any, context: Any) -> bool:
        """Return whether the function can be loaded for ``signature``."""
        return self._contents(signature, context) is not None

    def claim(self, signature: Any, context: Any) -> AbstractContextManager[bool]:
        """Wait for any process that is compiling the same, and make the others wait."""
        return claim(self._name(signature, context), _PATIENCE)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (contents := self._contents(signature, context)) is None:
            return None
        # Numba would first import all that it can compile, and SciPy's BLAS, which takes 0.2 s.
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(contents))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._sources is None or compiled.library.has_dynamic_globals:
            return
        if (folder := folders()[1]) is None:
            compiling.say_uncached("no folder for it can be written to")
            return
        name = self._name(signature, compiled.target_context)
        contents = serialize.dumps(compiled._reduce())
        draft = folder / f"{name}.draft"
        try:
            draft.write_bytes(self._checksum(contents) + contents)
            draft.replace(folder / name)
        except OSError as error:
            compiling.say_uncached(f"{folder}: {error.strerror}")
            with suppress(OSError):
                draft.unlink()


class CachedKernel(registry.CPUDispatcher):
    """What ``numba.njit`` returns, with the cache above."""

    def __init__(self, function: Any, options: dict[str, Any], pipeline: type = compiler.Compiler):
        super().__init__(function, {}, options, pipeline)
        self._cache = KernelCache(function)

    def compile(self, sig: Any) -> Any:
        """Load the kernel, or compile it unless another process does so first."""
        with global_compiler_lock, compiling.off_the_clock():
            if sig in self.overloads or self._cache.holds(sig, self.targetctx):
                return super().compile(sig)
            with compiling.in_progress(), self._cache.claim(sig, self.targetctx):
                return super().compile(sig)
