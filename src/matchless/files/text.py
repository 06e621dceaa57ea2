"""From a path to its bytes or its text, unpacked and within the size limit."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import FilePath

MAX_BYTES = 1 << 30

_CHUNK = 1 << 24
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_UNPACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
}
_BINARY_KINDS = {
    rb"\x93NUMPY": "a NumPy array",
    rb"PAR1\x15": "a Parquet file",
    rb"PK\x03\x04": "a zip archive",
    rb"%PDF-": "a PDF document",
}


@contextmanager
def reading(path: FilePath, kind: str) -> Iterator[None]:
    """Turn whatever another library's parser raises on a bad file into one ``InputError``."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError, ImportError):
        raise
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{path} is damaged, or is not {kind}: {cause}") from None


def split_member(path: FilePath) -> tuple[Path, str | None]:
    """Split ``book.xlsx:Sheet`` or ``arrays.npz:x`` into the file and the part of it meant."""
    whole = Path(path)
    name, colon, member = whole.name.rpartition(":")
    if colon and name and not whole.exists() and (whole.parent / name).is_file():
        return whole.parent / name, member
    return whole, None


def check_size(size: int, path: FilePath) -> None:
    """Refuse a file that takes ``size`` bytes once unpacked, if that is past the limit."""
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {MAX_BYTES >> 20:,} MiB. "
            "Save large arrays as uncompressed .npy, which has no limit."
        )


def _read_all(stream: IO[bytes], path: FilePath) -> bytes:
    gathered = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        check_size(gathered.tell() + len(chunk), path)
        gathered.write(chunk)
    return gathered.getvalue()


def read_bytes(path: FilePath) -> bytes:
    """Return the contents of a file or pipe, unpacked if they are gzip, xz or bzip2."""
    check_size(Path(path).stat().st_size, path)
    with Path(path).open("rb") as file:
        data = _read_all(file, path)
    for signature, unpack in _UNPACKERS.items():
        if re.match(signature, data):
            try:
                return _read_all(unpack(io.BytesIO(data)), path)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"{path} is damaged or cut short: {error}") from None
    return data


def decoded(data: bytes, path: FilePath, encoding: str | None = None) -> tuple[str, str]:
    """Return ``data`` as text whose lines end in a line feed, and the name of its encoding."""
    from charset_normalizer import from_bytes

    for signature, kind in _BINARY_KINDS.items():
        if re.match(signature, data):
            raise InputError(f"{path} is {kind}, not text.")
    if encoding is not None:
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"cannot read {path} as {encoding}: {error}") from None
    # With no sample to judge, the first encoding that fits every byte wins. Given one, the
    # library takes some short UTF-8 tables for Windows-1252.
    elif best := from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best():
        text, encoding = str(best), best.encoding
    else:
        raise InputError(
            "{path} is not text in UTF-8, UTF-16 or Windows-1252. A table's encoding can be named "
            "with {option}.",
            path=path,
            option=Option("encoding"),
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text, encoding


def read_text(path: FilePath) -> str:
    """Return the text of a file, compressed or not, with line feeds for line ends."""
    return decoded(read_bytes(path), path)[0]
