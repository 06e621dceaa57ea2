"""Bottom-up object features (Anderson et al. 2018), read an image at a time: files are huge."""

import base64
import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from matchless.files.text import read_bytes
from matchless.runtime.errors import InputError
from matchless.runtime.extras import require
from matchless.runtime.types import FilePath

MAX_LINE_BYTES = 64 << 20

_HDF5 = b"\x89HDF\r\n\x1a\n"
_COLUMNS = "image_id, image_w, image_h, num_boxes, boxes, features"


class Objects(NamedTuple):
    """The objects that were found in one image.

    Attributes:
        boxes: The left, top, right and bottom of each object, ``(n, 4)``.
        features: Their features, ``(n, d)``.
    """

    boxes: np.ndarray
    features: np.ndarray


class FeatureFiles(Mapping[int, Objects]):
    """The objects of each image id in some files.

    Args:
        paths: Tab-separated files with the columns image_id, image_w, image_h, num_boxes, boxes and
            features, the last two float32 in base64. Or BAN's HDF5 files, fixed or adaptive, each
            beside its table of ids: ``train.hdf5`` and ``train_imgid2idx.pkl``.
    """

    def __init__(self, *paths: FilePath) -> None:
        self._readers: dict[int, Callable[[], Objects]] = {}
        for path in map(Path, paths):
            with path.open("rb") as file:
                is_hdf5 = file.read(len(_HDF5)) == _HDF5
            if not (readers := _index_hdf5(path) if is_hdf5 else _index_lines(path)):
                raise InputError(f"{path} holds no images.")
            self._readers |= readers

    def __getitem__(self, image_id: int) -> Objects:
        objects = self._readers[image_id]()
        if not all(array.size and np.isfinite(array).all() for array in objects):
            raise InputError(f"image {image_id} has no objects, or has NaN or infinity in one.")
        return objects

    def __contains__(self, image_id: object) -> bool:
        return image_id in self._readers

    def __iter__(self) -> Iterator[int]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def _index_lines(path: Path) -> dict[int, Callable[[], Objects]]:
    readers: dict[int, Callable[[], Objects]] = {}
    with path.open("rb", buffering=1 << 20) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
            where = f"{path}, line {number}"
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"{where} passes the limit of {MAX_LINE_BYTES >> 20} MiB.")
            first = line[:24].removeprefix(b"\xef\xbb\xbf").partition(b"\t")[0]
            if line.isspace() or first == b"image_id":
                continue
            if not first.isdigit() or line.count(b"\t") != 5:
                raise InputError(f"{where} must hold, between tabs, {_COLUMNS}.")
            readers[int(first)] = read = partial(_read_line, path, file.tell() - len(line), where)
            if not line.endswith(b"\n"):
                read()  # A download that was cut short fails now, not hours into training.
    if readers:
        widths = {
            readers[key]().features.shape[1]
            for key in (next(iter(readers)), next(reversed(readers)))
        }
        if len(widths) > 1:
            raise InputError(f"{path} is cut short, or has features of widths {sorted(widths)}.")
    return readers


def _read_line(path: Path, offset: int, where: str) -> Objects:
    with path.open("rb", buffering=1 << 20) as file:
        file.seek(offset)
        *_, count, boxes, features = file.readline(MAX_LINE_BYTES).rstrip(b"\r\n").split(b"\t")
    try:
        corners, values = (
            np.frombuffer(base64.b64decode(field, validate=True), "<f4")
            for field in (boxes, features)
        )
        return Objects(corners.reshape(int(count), 4), values.reshape(int(count), -1))
    except ValueError as error:
        raise InputError(f"{where} is damaged or cut short: {error}") from None


class _PlainUnpickler(pickle.Unpickler):
    """Loads numbers and containers, and can run no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _read_ids(path: Path) -> dict[int, int]:
    data = read_bytes(path)
    try:
        rows = _PlainUnpickler(io.BytesIO(data)).load()
        return {int(image_id): int(row) for image_id, row in rows.items()}
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} is not a plain table of image ids: {error}") from None


def _index_hdf5(path: Path) -> dict[int, Callable[[], Objects]]:
    require("h5py")
    import h5py

    rows = _read_ids(path.with_name(f"{path.stem}_imgid2idx.pkl"))
    try:
        file = h5py.File(path, "r")
        boxes, features = file["image_bb"], file["image_features"]
        runs = file["pos_boxes"][:].tolist() if "pos_boxes" in file else None
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} is damaged, or is not a file of BAN's features: {error}"
        ) from None
    if boxes.shape != (*features.shape[:-1], 4) or boxes.ndim != (3 if runs is None else 2):
        raise InputError(f"{path} has boxes {boxes.shape} for features {features.shape}.")
    places: Any = range(len(boxes)) if runs is None else [slice(*run) for run in runs]
    if not all(0 <= row < len(places) for row in rows.values()):
        raise InputError(f"{path} has {len(places)} images, but its table of ids names others.")

    def read(row: int) -> Objects:
        return Objects(*(array[places[row]].astype(np.float32) for array in (boxes, features)))

    return {image_id: partial(read, row) for image_id, row in rows.items()}
