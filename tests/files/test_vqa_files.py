import os
import pickle

import numpy as np
import pytest

from matchless.files import features
from matchless.files.features import FeatureFiles, Objects
from matchless.files.vqa import Question, read_questions, read_word_vectors
from tests.files.vqa_samples import damaged, write_features, write_questions

QUESTIONS = [
    Question(70, 7, "Café?", "yes", "yes/no", ("yes", "no")),
    Question(30, 3, "How many?", "2", "number", ("2", "two")),
]


def scenes(*sizes):
    rng = np.random.default_rng(0)
    return {
        10 * key: Objects(rng.random((n, 4), np.float32), rng.random((n, 6), np.float32))
        for key, n in enumerate(sizes, 1)
    }


def test_questions_are_joined_to_their_annotations_by_id(tmp_path):
    asked, answered = write_questions(tmp_path, "val", QUESTIONS)
    assert read_questions(asked, answered) == QUESTIONS
    assert read_questions(asked)[0] == Question(70, 7, "Café?")
    with pytest.raises(ValueError, match="not a file of VQA annotations"):
        read_questions(answered, asked)
    with pytest.raises(ValueError, match="no answers to question 30"):
        read_questions(asked, write_questions(tmp_path, "train", QUESTIONS[:1])[1])


def test_real_questions(data):
    folder = data / "images" / "vqa_v2_sample"
    first, *others = read_questions(folder / "questions.json", folder / "annotations.json")
    assert (first.id, first.answer, len(first.votes), len(others)) == (458752000, "net", 10, 2)


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data,
        lambda data: data.replace(b"\r\n", b"\n\n").rstrip(),
        lambda data: b"\xef\xbb\xbfimage_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n" + data,
    ],
)
def test_features_are_read_from_lines(tmp_path, resave):
    path = write_features(tmp_path / "a.tsv", wanted := scenes(2, 5, 1))
    path.write_bytes(resave(path.read_bytes()))
    np.testing.assert_equal(dict(FeatureFiles(path)), wanted)


def test_a_feature_file_that_is_cut_anywhere_in_a_line_is_refused(tmp_path):
    path = write_features(tmp_path / "a.tsv", scenes(2, 3))
    data = path.read_bytes()
    for length in [0, *range(data.index(b"\n") + 2, len(data) - 2)]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"a\.tsv"):
            FeatureFiles(path)


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_LINE_BYTES", 50)
    with pytest.raises(ValueError, match="line 1 passes the limit"):
        FeatureFiles(write_features(tmp_path / "a.tsv", scenes(2)))


@pytest.mark.parametrize("sizes", [(3, 3), (2, 4)], ids=["fixed", "adaptive"])
def test_features_are_read_from_hdf5(tmp_path, sizes):
    h5py = pytest.importorskip("h5py")
    wanted, path, ids = scenes(*sizes), tmp_path / "val.hdf5", tmp_path / "val_imgid2idx.pkl"
    with h5py.File(path, "w") as file:
        join = np.stack if sizes == (3, 3) else np.concatenate
        file["image_bb"], file["image_features"] = map(join, zip(*wanted.values(), strict=True))
        if sizes != (3, 3):
            file["pos_boxes"] = [[0, 2], [2, 6]]
    ids.write_bytes(pickle.dumps({10: 0, 20: 1}, protocol=0))
    np.testing.assert_equal(dict(FeatureFiles(path)), wanted)
    for table, message in ({10: 2}, "names others"), ({10: os.getcwd}, "asks for"):
        ids.write_bytes(pickle.dumps(table))
        with pytest.raises(ValueError, match=message):
            FeatureFiles(path)
    ids.write_bytes(pickle.dumps({10: 0}))
    (tmp_path / "cut.hdf5").write_bytes(path.read_bytes()[:900])
    ids.rename(tmp_path / "cut_imgid2idx.pkl")
    with pytest.raises(ValueError, match="damaged"):
        FeatureFiles(tmp_path / "cut.hdf5")


def test_word_vectors_follow_the_order_of_the_words(tmp_path):
    (path := tmp_path / "glove.txt").write_bytes(b"the 1 2\r\nother x\r\n\r\ncat 3 -4e-1\r\n")
    found = read_word_vectors(path, ["", "cat", "zebra", "the"])
    np.testing.assert_allclose(found, [[0, 0], [3, -0.4], [0, 0], [1, 2]])
    with pytest.raises(ValueError, match="line 2"):
        read_word_vectors(path, ["other"])


@pytest.mark.parametrize("kind", ["questions", "annotations", "features", "vectors"])
def test_damaged_files_are_read_or_refused(tmp_path, kind):
    asked, answered = write_questions(tmp_path, "val", QUESTIONS)
    table, glove = write_features(tmp_path / "a.tsv", scenes(2, 1)), tmp_path / "glove.txt"
    glove.write_text("a 1 2\nb 3 4\n")
    path, read = {
        "questions": (asked, lambda: read_questions(asked, answered)),
        "annotations": (answered, lambda: read_questions(asked, answered)),
        "features": (table, lambda: dict(FeatureFiles(table))),
        "vectors": (glove, lambda: read_word_vectors(glove, ["a", "b"])),
    }[kind]
    whole, rng, messages = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(150):
        path.write_bytes(damaged(whole, rng))
        try:
            read()
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 30
    assert all(path.name in message or "NaN" in message for message in messages)
