"""The questions and annotations of VQA v2, and word vectors in GloVe's format."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matchless.files.text import read_text
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_LONGEST_LINE = 1 << 20


@dataclass(frozen=True, slots=True)
class Question:
    """A question on an image. Without annotations, the last three fields are empty.

    Attributes:
        id: The question's id.
        image_id: The id of its image.
        text: The question.
        answer: The most common answer.
        answer_type: ``"yes/no"``, ``"number"`` or ``"other"``.
        votes: Each person's answer, as given.
    """

    id: int
    image_id: int
    text: str
    answer: str = ""
    answer_type: str = ""
    votes: tuple[str, ...] = ()


def read_questions(questions: FilePath, annotations: FilePath | None = None) -> list[Question]:
    """Read a JSON file of questions, joined by id to one of annotations if that is given.

    Args:
        questions: The file of questions.
        annotations: The file of answers, if there is one.
    """
    answered = {}
    for entry in _entries(annotations, "annotations") if annotations else ():
        given = _field(entry, "answers", list, annotations)
        votes = tuple(sys.intern(_field(vote, "answer", str, annotations)) for vote in given)
        # Excerpts of the data often leave these two out.
        entry.setdefault("multiple_choice_answer", max(votes, key=votes.count, default=""))
        entry.setdefault("answer_type", "other")
        answered[_field(entry, "question_id", int, annotations)] = (
            _field(entry, "multiple_choice_answer", str, annotations),
            _field(entry, "answer_type", str, annotations),
            votes,
        )
    result = []
    for entry in _entries(questions, "questions"):
        number = _field(entry, "question_id", int, questions)
        if annotations and number not in answered:
            raise InputError(f"{annotations} has no answers to question {number} of {questions}.")
        image = _field(entry, "image_id", int, questions)
        text = _field(entry, "question", str, questions)
        result.append(Question(number, image, text, *answered.get(number, ("", "", ()))))
    return result


def _entries(path: FilePath, name: str) -> list[Any]:
    try:
        document = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not whole JSON: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get(name), list):
        raise InputError(f"{path} is not a file of VQA {name}: it has no list named {name!r}.")
    return document[name]


def _field(entry: Any, name: str, kind: type, path: Any) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get(name), kind):
        raise InputError(f"{path} has an entry with no {kind.__name__} {name!r}: {entry!r:.80}")
    return entry[name]


def read_word_vectors(path: FilePath, words: Sequence[str]) -> np.ndarray:
    """Return the vector of each of ``words``, or zeros, from lines of a word and its numbers.

    Args:
        path: A text file in GloVe's format.
        words: The words to look up.
    """
    wanted, found = {word.encode() for word in words if word}, {}
    with Path(path).open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            word, _, rest = line.removeprefix(b"\xef\xbb\xbf").partition(b" ")
            if word not in wanted or word in found:
                continue
            try:
                found[word] = vector = np.array(rest.split(), np.float32)
            except ValueError:
                raise InputError(f"{path}, line {number}: expected a word and numbers.") from None
            width = len(next(iter(found.values())))
            if len(vector) != width or not width or not np.isfinite(vector).all():
                raise InputError(
                    f"{path}, line {number}: expected {width or 'some'} finite numbers."
                )
    if not found:
        raise InputError(f"{path} has none of the words; it must be plain text in GloVe's format.")
    return np.stack([found.get(word.encode(), np.zeros(width, np.float32)) for word in words])
