"""Visual question answering: BAN, BAN + LSTM, and BAN + LSTM + PO, trained and tested.

It runs a small network on generated scenes with questions of counting and position. With --data it
reads VQA v2: a folder with the train2014 and val2014 questions and annotations under their official
names, and bottom-up features as *.tsv* files or as BAN's *.hdf5 files. It also reads easy-VQA as
one .npz file, and then cuts each picture into patches, which stand in for detected objects.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from matchless.files.features import FeatureFiles, Objects
from matchless.files.vqa import Question, read_questions, read_word_vectors
from matchless.ordering.mosaics import cut_tiles
from matchless.ordering.vqa import BAN, BRANCHES, Vocabulary, accuracy, generate_scenes
from matchless.runtime.devices import choose_device
from matchless.runtime.progress import Progress
from matchless.runtime.threads import spans

NAMES = {"none": "BAN", "lstm": "BAN + LSTM", "ordered": "BAN + LSTM + PO"}
# The published learning rate in each epoch, in thousandths.
RATES = [0.5, 1, 1.5, 2, 2, 2, 2, 2, 2, 2, 0.5, 0.5, 0.125]
SMALL = {"width": 48, "glimpses": 2, "embedding": 16, "branch_width": 32, "dropout": 0}


def read(folder):
    train, test = (
        read_questions(
            folder / f"v2_OpenEnded_mscoco_{split}2014_questions.json",
            folder / f"v2_mscoco_{split}2014_annotations.json",
        )
        for split in ("train", "val")
    )
    if not (paths := sorted(folder.glob("*.hdf5")) or sorted(folder.glob("*.tsv*"))):
        raise ValueError(f"{folder} has no features: no *.hdf5 or *.tsv file.")
    return train, test, FeatureFiles(*paths)


def read_easy(path, grid=4):
    """Read the arrays ``x_``, ``question_``, ``answer_`` and ``image_index_`` of both splits."""
    splits, scenes = [], {}
    with np.load(path) as arrays:
        for split in ("train", "test"):
            pixels, first = torch.from_numpy(arrays[f"x_{split}"]).permute(0, 3, 1, 2), len(scenes)
            # Taking out each picture's median colour leaves the background at zero.
            pixels = (pixels.float() - pixels.flatten(2).median(2).values[..., None, None]) / 255
            patches = cut_tiles(torch.nn.functional.avg_pool2d(pixels, 2), grid).flatten(2).numpy()
            corners = np.indices((grid, grid), np.float32).reshape(2, -1)[::-1].T
            boxes = np.hstack([corners, corners + 1])
            scenes |= {first + index: Objects(boxes, each) for index, each in enumerate(patches)}
            columns = (
                arrays[f"{name}_{split}"].tolist() for name in ("image_index", "question", "answer")
            )
            splits.append(
                [
                    Question(number, first + image, text, answer, easy_kind(answer), (answer,) * 10)
                    for number, (image, text, answer) in enumerate(zip(*columns, strict=True))
                ]
            )
    return *splits, scenes


def easy_kind(answer):
    if answer in ("yes", "no"):
        return "yes/no"
    return "shape" if answer in ("circle", "rectangle", "triangle") else "colour"


def fit(model, questions, load, options):
    size, boost = (256, 1) if options.full else (64, 5)
    optimizer = torch.optim.Adamax(model.parameters(), foreach=True)
    shuffler = torch.Generator().manual_seed(options.seed)
    with Progress("Training", options.epochs * len(questions)) as progress:
        for epoch in range(options.epochs):
            rate = RATES[epoch * len(RATES) // options.epochs]
            optimizer.param_groups[0]["lr"] = boost * rate / 1000
            for rows in torch.randperm(len(questions), generator=shuffler).split(size):
                *inputs, scores = load([questions[row] for row in rows.tolist()])
                loss = binary_cross_entropy_with_logits(model(*inputs), scores, reduction="sum")
                optimizer.zero_grad()
                (loss / len(rows)).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25, foreach=True)
                optimizer.step()
                progress.advance(len(rows))


@torch.no_grad()
def predict(model, questions, load):
    model.eval()
    logits = (model(*load(questions[rows])[:-1]) for rows in spans(len(questions), 256))
    return torch.cat([each.argmax(1) for each in logits]).tolist()


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="a folder of VQA v2, or easy-VQA's .npz")
    add("--glove", type=Path, help="word vectors to start from, such as glove.6B.300d.txt")
    add("--branch", nargs="+", choices=BRANCHES, default=BRANCHES)
    add("--full", action="store_true", help="the published network, batch size and rates")
    add("--scenes", type=int, default=4000, help="how many to generate for training")
    add("--epochs", type=int, default=len(RATES))
    add("--seed", type=int, default=0)
    add("--device")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    device = choose_device(options.device)
    if options.data:
        train, test, scenes = (read if options.data.is_dir() else read_easy)(options.data)
    else:
        questions, scenes = generate_scenes(options.scenes * 5 // 4, options.seed)
        train, test = questions[: 3 * options.scenes], questions[3 * options.scenes :]
    vocabulary = Vocabulary(train + test, max_tokens=14 if options.data else 7)

    sizes = {"features": next(iter(scenes.values())).features.shape[1]}
    sizes |= {} if options.full else SMALL
    if options.glove:
        vectors = torch.from_numpy(read_word_vectors(options.glove, vocabulary.words))
        sizes |= {"word_vectors": vectors, "embedding": vectors.shape[1]}

    def load(questions):
        return [tensor.to(device) for tensor in vocabulary.batch(questions, scenes)]

    scores = {}
    for branch in options.branch:
        torch.manual_seed(options.seed)
        model = BAN(len(vocabulary.words), len(vocabulary.answers), branch, **sizes).to(device)
        fit(model, train, load, options)
        answers = [vocabulary.answers[output] for output in predict(model, test, load)]
        scores[branch] = accuracy(test, answers)
        cells = (f"{kind} {score:.1%}" for kind, score in scores[branch].items())
        print(f"{NAMES[branch]:16}", ", ".join(cells), flush=True)
    return scores


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
