import gzip
import struct

import numpy as np
import pytest

from matchless.files import images
from matchless.files.images import read_images
from tests.files.vqa_samples import damaged

PIXELS = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
LABELS = np.array([2, 0, 1], np.uint8)


def write_npz(folder):
    np.savez(path := folder / "a.npz", x_train=PIXELS, y_train=LABELS, x_test=PIXELS[:1])
    return path, path, PIXELS


def write_mnist(folder):
    pictures = struct.pack(">4I", 0x803, 3, 2, 2) + PIXELS[:, :2, :2, 0].tobytes()
    for split in "t10k", "train":
        (path := folder / f"{split}-images-idx3-ubyte").write_bytes(pictures)
        labels = gzip.compress(struct.pack(">2I", 0x801, 3) + LABELS.tobytes())
        (folder / f"{split}-labels-idx1-ubyte.gz").write_bytes(labels)
    return folder, path, PIXELS[:, :2, :2, :1]


def write_cifar(folder):
    records = np.hstack([LABELS[:, None], PIXELS.transpose(0, 3, 1, 2).reshape(3, -1)])
    for name in "test_batch.bin", "data_batch_1.bin":
        (path := folder / name).write_bytes(records.tobytes())
    return folder, path, PIXELS


def write_folder(folder):
    pillow = pytest.importorskip("PIL.Image")
    for split in "val", "train":
        for name, pixels in zip(["c/0.png", "a/1.PNG", "b/2.bmp"], PIXELS, strict=True):
            (path := folder / split / name).parent.mkdir(parents=True)
            pillow.fromarray(pixels).save(path)
    (folder / "train" / "a" / "._1.PNG").write_bytes(b"a resource fork")
    return folder, folder / "train" / "a" / "1.PNG", PIXELS


WRITERS = pytest.mark.parametrize("write", [write_npz, write_mnist, write_cifar, write_folder])


@WRITERS
def test_each_format_gives_the_pictures_and_their_classes(tmp_path, write):
    source, _, pixels = write(tmp_path)
    train, _ = read_images(source, side=32)
    np.testing.assert_array_equal(train.pixels[train.labels.argsort()], pixels[LABELS.argsort()])


@WRITERS
def test_damaged_files_are_read_or_refused(tmp_path, write):
    source, path, _ = write(tmp_path)
    whole, rng, messages = path.read_bytes(), np.random.default_rng(0), []
    for data in [b"", b"name,age\n", *(damaged(whole, rng) for _ in range(40))]:
        path.write_bytes(data)
        try:
            read_images(source, side=32)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 5
    assert all(str(tmp_path) in message for message in messages)


def test_a_flat_folder_is_split_and_cropped(tmp_path, monkeypatch):
    pillow = pytest.importorskip("PIL.Image")
    with pytest.raises(ValueError, match="has 0 pictures"):
        read_images(tmp_path)
    for shade in range(6):
        pillow.fromarray(np.full((20, 30), 256 * shade, np.uint16)).save(tmp_path / f"{shade}.png")
    train, test = read_images(tmp_path, side=8, crops=2)
    assert (train.pixels.shape, train.labels) == ((8, 8, 8, 3), None)
    assert test.pixels.mean((1, 2, 3)).tolist() == [0, 0, 5, 5]
    monkeypatch.setattr(images, "MAX_PIXEL_BYTES", 1000)
    with pytest.raises(ValueError, match="limit"):
        read_images(tmp_path)


def test_real_jpeg_copies(data):
    pytest.importorskip("PIL")
    train, test = read_images(data / "images" / "cifar10_jpeg.npz")
    assert (train.pixels.shape, len(test.labels)) == ((15_000, 32, 32, 3), 3000)
