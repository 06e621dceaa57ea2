import bz2
import gzip
import lzma

import pytest

from matchless.files import text
from matchless.files.text import read_text, split_member

pytest.importorskip("charset_normalizer")

SAMPLE = "name,size\nMüller,1\nZoë,2\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_unpacked_and_decoded_whatever_its_name(tmp_path, pack, encoding):
    (tmp_path / "a.txt").write_bytes(pack(SAMPLE.replace("\n", "\r\n").encode(encoding)))
    assert read_text(tmp_path / "a.txt") == SAMPLE


@pytest.mark.parametrize(
    "sample", ["1\n", "+,-;|\n" * 50, "=a|@b|€€€|§§\n", "x,y\n" + "1e-3,-2\n" * 5000 + "é,½\n"]
)
def test_utf8_that_looks_odd_is_still_utf8(tmp_path, sample):
    (tmp_path / "a").write_bytes(sample.encode())
    assert read_text(tmp_path / "a") == sample


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_truncated_archive_is_refused(tmp_path, pack):
    (tmp_path / "a").write_bytes(pack(SAMPLE.encode())[:-9])
    with pytest.raises(ValueError, match="damaged or cut short"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_counts_unpacked_bytes(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    (tmp_path / "a").write_bytes(pack(b"0" * 1001))
    with pytest.raises(ValueError, match="more than the limit"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize(
    ("data", "cause"), [(b"\x93NUMPY\x01", "a NumPy array"), (bytes(range(256)), "is not text")]
)
def test_binary_files_are_not_text(tmp_path, data, cause):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        read_text(tmp_path / "a")


def test_a_colon_picks_a_member_unless_it_is_part_of_the_name(tmp_path):
    for name in "a.npz", "a.npz:y":
        (tmp_path / name).touch()
    assert split_member(tmp_path / "a.npz:x") == (tmp_path / "a.npz", "x")
    assert split_member(tmp_path / "a.npz:y") == (tmp_path / "a.npz:y", None)
