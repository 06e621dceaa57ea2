"""Collections of small square pictures: MNIST, CIFAR-10, arrays and folders."""

import io
import math
import struct
import zipfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from matchless.files.arrays import read_array_or_bytes
from matchless.files.text import read_bytes
from matchless.runtime.checks import whole_number
from matchless.runtime.errors import InputError
from matchless.runtime.extras import require
from matchless.runtime.types import FilePath

MAX_PIXEL_BYTES = 16 << 30

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"]


@dataclass(frozen=True)
class Images:
    """A collection of square pictures.

    Attributes:
        pixels: Bytes of shape ``(count, side, side, channels)``.
        labels: The class of each picture, from 0, or ``None``.
    """

    pixels: np.ndarray
    labels: np.ndarray | None


def read_images(
    path: FilePath, side: int = 64, crops: int = 1, seed: int = 0
) -> tuple[Images, Images]:
    """Return the training pictures and the test pictures.

    Args:
        path: One of:
            an ``.npz`` with ``x_train`` and ``x_test``, or with image files end to end in
            ``jpeg_train`` between ``offsets_train`` and so on, and perhaps ``y_train``, ``y_test``;
            a folder with MNIST's four IDX files, or with CIFAR-10's binary batches;
            a folder of pictures, whose subfolders name their classes. It is split as its own
            ``train`` and ``test`` (or ``val``) folders say, or else every fifth is held out.
        side: The size to which a folder's pictures are scaled.
        crops: Above 1, take so many random squares of each of those, in place of its centre.
        seed: For the crops.
    """
    path = Path(path)
    if not path.is_dir():
        train, test = _read_archive(path)
    elif any(path.glob("train-images*idx3-ubyte*")):
        train, test = _read_mnist(path, "train"), _read_mnist(path, "t10k")
    elif any(path.glob("data_batch_*.bin")):
        train, test = _read_cifar(path, "data_batch_*.bin"), _read_cifar(path, "test_batch.bin")
    else:
        side, crops = whole_number(side, "side", least=1), whole_number(crops, "crops", least=1)
        train, test = _read_folder(path, side, crops, np.random.default_rng(seed))
    if train.pixels.shape[1:] != test.pixels.shape[1:]:
        raise InputError(
            f"{path} has training pictures of shape {train.pixels.shape[1:]}, "
            f"but test pictures of shape {test.pixels.shape[1:]}."
        )
    return train, test


def _checked(pixels: np.ndarray, labels: np.ndarray | None, path: Path) -> Images:
    pixels = pixels[..., None] if pixels.ndim == 3 else pixels
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[1] != pixels.shape[2]:
        raise InputError(
            f"{path} must hold square pictures as uint8 (count, side, side[, channels]), "
            f"but holds {pixels.dtype} {pixels.shape}."
        )
    if not pixels.size:
        raise InputError(f"{path} holds no pictures.")
    if labels is None:
        return Images(pixels, None)
    if labels.size != len(pixels) or labels.dtype.kind not in "iu" or labels.min() < 0:
        raise InputError(
            f"{path} must hold one class from 0 up for each of {len(pixels)} pictures, "
            f"but holds {labels.dtype} {labels.shape}."
        )
    return Images(pixels, labels.ravel().astype(np.int64))


def _read_archive(path: Path) -> list[Images]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError):
        raise InputError(f"{path} is neither a folder nor a whole .npz file.") from None

    def member(name: str) -> np.ndarray:
        return np.asarray(read_array_or_bytes(f"{path}:{name}"))

    splits = []
    for split in ("train", "test"):
        if f"jpeg_{split}" in names:
            data, offsets = member(f"jpeg_{split}").tobytes(), member(f"offsets_{split}")
            files = (io.BytesIO(data[start:stop]) for start, stop in pairwise(offsets))
            pictures = [_decode(file, path) for file in files]
            if len({picture.shape for picture in pictures}) != 1:
                raise InputError(f"{path} must hold {split} pictures of one size.")
            pixels = np.stack(pictures)
        else:
            pixels = member(f"x_{split}")
        labels = member(f"y_{split}") if f"y_{split}" in names else None
        splits.append(_checked(pixels, labels, path))
    return splits


def _read_mnist(folder: Path, split: str) -> Images:
    arrays = []
    for pattern, ndim in ((f"{split}-images*idx3-ubyte*", 3), (f"{split}-labels*idx1-ubyte*", 1)):
        path = _files(folder, pattern)[0]
        data, header = read_bytes(path), 4 + 4 * ndim
        if len(data) < header or data[:4] != bytes([0, 0, 8, ndim]):
            raise InputError(f"{path} is not an IDX file of bytes in {ndim} dimensions.")
        shape = struct.unpack(f">{ndim}I", data[4:header])
        if math.prod(shape) != len(data) - header or 0 in shape:
            raise InputError(f"{path} promises shape {shape}, but has {len(data) - header} bytes.")
        arrays.append(np.frombuffer(data, np.uint8, offset=header).reshape(shape).copy())
    return _checked(arrays[0], arrays[1], folder)


def _read_cifar(folder: Path, pattern: str) -> Images:
    batches = []
    for path in _files(folder, pattern):
        if len(data := read_bytes(path)) % 3073 or not data:
            raise InputError(f"{path} is not whole CIFAR-10 records of 3,073 bytes each.")
        batches.append(np.frombuffer(data, np.uint8).reshape(-1, 3073))
    records = np.concatenate(batches)
    pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return _checked(pixels, records[:, 0], folder)


def _files(folder: Path, pattern: str) -> list[Path]:
    if not (found := sorted(path for path in folder.glob(pattern) if path.is_file())):
        raise InputError(f"{folder} lacks the file {pattern}.")
    return found


def _pictures_in(folder: Path) -> list[Path]:
    """Return the pictures' paths relative to ``folder``, hidden ones apart."""
    found = (p.relative_to(folder) for p in folder.rglob("*") if p.suffix.lower() in _SUFFIXES)
    return sorted(p for p in found if not any(part.startswith(".") for part in p.parts))


def _read_folder(folder: Path, side: int, crops: int, rng: np.random.Generator) -> list[Images]:
    held_out = [folder / name for name in ("test", "val") if (folder / name).is_dir()]
    if (folder / "train").is_dir() and held_out:
        splits = [(root, _pictures_in(root)) for root in (folder / "train", held_out[0])]
    else:
        found = _pictures_in(folder)
        splits = [(folder, [p for i, p in enumerate(found) if i % 5]), (folder, found[::5])]
    names = [name for _, part in splits for name in part]
    if not all(part for _, part in splits):
        raise InputError(
            f"{folder} has {len(names)} pictures, and needs some to train on and some to test on "
            f"({', '.join(sorted(_SUFFIXES))}), MNIST's IDX files or CIFAR-10's binary version."
        )
    if len(names) * crops * side * side * 3 > MAX_PIXEL_BYTES:
        raise InputError(
            f"{len(names) * crops:,} pictures of side {side} from {folder} would pass the limit "
            f"of {MAX_PIXEL_BYTES >> 30} GiB."
        )
    classes = {name: label for label, name in enumerate(sorted({n.parts[0] for n in names}))}
    labelled = all(len(name.parts) > 1 for name in names)
    result = []
    for root, part in splits:
        pixels = np.empty((len(part), crops, side, side, 3), np.uint8)
        for squares, name in zip(pixels, part, strict=True):
            _crop(_decode(root / name, root / name), squares, rng)
        labels = np.repeat([classes[name.parts[0]] for name in part], crops) if labelled else None
        result.append(_checked(pixels.reshape(-1, side, side, 3), labels, root))
    return result


def _decode(file: Path | io.BytesIO, path: Path) -> np.ndarray:
    require("PIL")
    from PIL import Image, ImageOps

    try:
        with Image.open(file, formats=_FORMATS) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # Converting would clip it to white.
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read a picture in {path}: {error}") from None


def _crop(picture: np.ndarray, squares: np.ndarray, rng: np.random.Generator) -> None:
    """Fill one square with the centre of ``picture``, or several with random parts of it."""
    from PIL import Image

    image, extent = Image.fromarray(picture), np.array(picture.shape[1::-1])
    for square in squares:
        share, place = (1, 0.5) if len(squares) == 1 else (rng.uniform(0.2, 0.8), rng.random(2))
        size = share * extent.min()
        left, top = (extent - size) * place
        square[:] = image.resize(square.shape[:2], box=(left, top, left + size, top + size))
