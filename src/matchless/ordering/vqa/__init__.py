"""Visual question answering with a bilinear attention network that reads its objects in order."""

from matchless.ordering.vqa.answers import accuracy, answer_scores, normalize_answer
from matchless.ordering.vqa.ban import BAN, BRANCHES
from matchless.ordering.vqa.batches import Batch, Vocabulary
from matchless.ordering.vqa.counter import Counter
from matchless.ordering.vqa.scenes import generate_scenes

__all__ = [
    "BAN",
    "BRANCHES",
    "Batch",
    "Counter",
    "Vocabulary",
    "accuracy",
    "answer_scores",
    "generate_scenes",
    "normalize_answer",
]
