import numpy as np
import pytest

from examples import mosaics, sort_numbers, visual_questions
from matchless.ordering.vqa import generate_scenes
from tests.files.vqa_samples import write_features, write_questions


def test_a_sorter_trained_on_five_small_numbers_sorts_many_large_ones(device):
    shares = sort_numbers.main(f"--sizes 5 120 --sets 3 --steps 150 --device {device}".split())
    assert shares == {5: [1] * 7, 120: [1] * 7}


def test_a_short_training_reassembles_digits(device):
    options = f"--grid 2 --method po-la --steps 50 --test-size 100 --device {device}"
    assert mosaics.main(options.split())[2, "po-la"] < 0.2


def test_training_through_a_classifier_runs_and_draws(device, tmp_path):
    pytest.importorskip("matplotlib")
    options = "--task classify --grid 2 --method po-u --steps 2 --classifier-steps 2 --width 2"
    options += f" --test-size 4 --device {device}"
    assert len(mosaics.main([*options.split(), "--plots", str(tmp_path)])) == 2
    assert len(list(tmp_path.glob("*.png"))) == 4


def test_all_three_networks_train_from_files(device, tmp_path):
    questions, scenes = generate_scenes(40)
    write_questions(tmp_path, "train", questions[:90])
    write_questions(tmp_path, "val", questions[90:])
    write_features(tmp_path / "features.tsv", scenes)
    (glove := tmp_path / "glove.txt").write_text("how 1 0\nwhat 0 1\n")
    options = ["--data", str(tmp_path), "--glove", str(glove), "--epochs", "2", "--device", device]
    scores = visual_questions.main(options)
    assert list(scores) == ["none", "lstm", "ordered"]
    assert all(score["overall"] > 0 for score in scores.values())


def test_patches_of_easy_vqa_stand_in_for_objects(tmp_path):
    pixels = np.zeros((2, 64, 64, 3), np.uint8)
    pixels[1, :16, 48:] = 255
    arrays = {"x": pixels, "question": ["what shape?"], "answer": ["circle"], "image_index": [1]}
    splits = {f"{name}_{split}": arrays[name] for name in arrays for split in ("train", "test")}
    np.savez(tmp_path / "easy.npz", **splits)
    _, (question,), scenes = visual_questions.read_easy(tmp_path / "easy.npz")
    scene = scenes[question.image_id]
    assert (question.image_id, question.answer_type) == (3, "shape")
    assert scene.boxes[scene.features.any(1)].tolist() == [[3, 0, 4, 1]]
