"""The VQA challenge's accuracy (Antol et al. 2015), and the spelling of answers that it uses."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from matchless.files.vqa import Question
from matchless.runtime.errors import InputError

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't
    mightn't've might've mustn't must've needn't not've o'clock oughtn't shan't she'd've should've
    shouldn't shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've someone'll
    someone's something'd something'd've something'll that's there'd there'd've there're there's
    they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll what're
    what's what've when's where'd where's where've who'd who'd've who'll who's who've why'll why're
    why's won't would've wouldn't wouldn't've y'all y'all'll y'all'd've you'd you'd've you'll
    you're you've
"""
# Each contraction with one apostrophe left out, and each small number, to its usual spelling.
_SPELLINGS = {
    word[: mark.start()] + word[mark.end() :]: word
    for word in _CONTRACTIONS.split()
    for mark in re.finditer("'", word)
} | {"none": "0", **{word: str(number) for number, word in enumerate(_NUMBERS.split())}}


@lru_cache(maxsize=1 << 18)
def normalize_answer(answer: str) -> str:
    """Return the one spelling under which answers are compared.

    Args:
        answer: An answer as a person or a model gave it.

    Example:
        >>> [normalize_answer(text) for text in ("The T-shirt.", "Two", "1,000.5", "dont")]
        ['t shirt', '2', '1000.5', "don't"]
    """
    text = original = " ".join(answer.lower().split())
    thousands = re.search(r"\d,\d", original)
    for mark in _PUNCTUATION:
        loose = thousands or f"{mark} " in original or f" {mark}" in original
        text = text.replace(mark, "" if loose else " ")
    words = re.sub(r"\.(?!\d)", "", text).split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in ("a", "an", "the"))


def answer_scores(votes: Sequence[str]) -> dict[str, float]:
    """Return what each answer that was voted for earns.

    An answer is fully right if three voters agree with it. That is averaged over leaving out each
    voter, so that 1, 2, 3 and 4 votes of ten earn 0.3, 0.6, 0.9 and 1.

    Args:
        votes: Each person's answer to one question.

    Example:
        >>> answer_scores(["two"] * 8 + ["3", "Three"])
        {'2': 1.0, '3': 0.6}
    """
    total = len(votes)
    return {
        answer: (count * min(count - 1, 3) + (total - count) * min(count, 3)) / (3 * total)
        for answer, count in Counter(map(normalize_answer, votes)).items()
    }


def accuracy(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    """Return the mean score of ``answers``, from 0 to 1, ``"overall"`` and by type of answer.

    Args:
        questions: The questions, read with their annotations.
        answers: The proposed answer to each.
    """
    if len(questions) != len(answers):
        raise InputError(f"there are {len(questions)} questions, but {len(answers)} answers.")
    scores = defaultdict(list)
    for question, answer in zip(questions, answers, strict=True):
        if not question.votes:
            raise InputError(f"question {question.id} has no answers; read its annotations too.")
        score = answer_scores(question.votes).get(normalize_answer(answer), 0.0)
        scores["overall"].append(score)
        scores[question.answer_type].append(score)
    return {kind: sum(values) / len(values) for kind, values in scores.items()}
