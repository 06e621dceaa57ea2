"""From questions and objects to the tensors that the network takes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchless.files.features import Objects
from matchless.files.vqa import Question
from matchless.ordering.vqa.answers import answer_scores, normalize_answer
from matchless.runtime.errors import InputError


class Batch(NamedTuple):
    """Padded inputs, in the order that ``BAN`` takes them, and then the targets.

    Attributes:
        tokens: The words of each question, shape ``(batch, length)``.
        features: The objects' features, shape ``(batch, n, features)``.
        boxes: Their corners, shape ``(batch, n, 4)``.
        mask: Shape ``(batch, n)``, True at real objects.
        scores: What each answer of the vocabulary would earn, shape ``(batch, answers)``.
    """

    tokens: Tensor
    features: Tensor
    boxes: Tensor
    mask: Tensor
    scores: Tensor


def tokenize(text: str) -> list[str]:
    """Split a question into words.

    >>> tokenize("What's the man's hat, then?")
    ['what', "'s", 'the', 'man', "'s", 'hat', 'then']
    """
    return re.sub(r"[,?]", "", text.lower()).replace("'s", " 's").split()


class Vocabulary:
    """The words of some questions, and the answers that are common among them.

    Args:
        questions: With their annotations.
        least: How many questions must have an answer as their most common one.
        max_tokens: How many words of a question are read.

    Attributes:
        words: Token 0 is padding, and also stands for any unknown word.
        answers: What each of the network's outputs stands for.
    """

    def __init__(self, questions: Sequence[Question], least: int = 9, max_tokens: int = 14) -> None:
        self.words = ["", *sorted({word for each in questions for word in tokenize(each.text)})]
        counts = Counter(normalize_answer(each.answer) for each in questions if each.votes)
        self.answers = sorted(answer for answer, count in counts.items() if count >= least)
        if not self.answers:
            raise InputError(f"no answer occurs {least} times in these {len(questions)} questions.")
        self.max_tokens = max_tokens
        self._tokens = {word: token for token, word in enumerate(self.words)}
        self._outputs = {answer: output for output, answer in enumerate(self.answers)}

    def batch(self, questions: Sequence[Question], scenes: Mapping[int, Objects]) -> Batch:
        """Return some questions and the objects in their images as padded tensors.

        Args:
            questions: The questions of the batch.
            scenes: The detected objects of each image, by image id.
        """
        if lacking := [each for each in questions if each.image_id not in scenes]:
            raise InputError(
                f"question {lacking[0].id} needs image {lacking[0].image_id}, which is absent."
            )
        objects = [scenes[each.image_id] for each in questions]
        sizes = np.array([len(each.boxes) for each in objects])
        mask = np.arange(sizes.max()) < sizes[:, None]
        features = np.zeros((*mask.shape, objects[0].features.shape[1]), np.float32)
        features[mask] = np.concatenate([each.features for each in objects])
        boxes = np.zeros((*mask.shape, 4), np.float32)
        boxes[mask] = np.concatenate([each.boxes for each in objects])

        tokens = np.zeros((len(questions), self.max_tokens), np.int64)
        scores = np.zeros((len(questions), len(self.answers)), np.float32)
        for row, question in enumerate(questions):
            words = tokenize(question.text)[: self.max_tokens]
            tokens[row, : len(words)] = [self._tokens.get(word, 0) for word in words]
            for answer, score in answer_scores(question.votes).items():
                if answer in self._outputs:
                    scores[row, self._outputs[answer]] = score
        return Batch(*map(torch.from_numpy, (tokens, features, boxes, mask, scores)))
