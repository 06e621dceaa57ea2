"""Generated scenes with questions of counting and position, in the types that real data has."""

import numpy as np

from matchless.files.features import Objects
from matchless.files.vqa import Question

COLORS = ("red", "green", "blue", "yellow")
SHAPES = ("cube", "ball", "cone")
FEATURES = 16

_CELLS = 6
_ENDS = {"leftmost": (0, -1), "rightmost": (0, 1), "highest": (1, -1), "lowest": (1, 1)}


def generate_scenes(count: int, seed: int = 0) -> tuple[list[Question], dict[int, Objects]]:
    """Return three questions on each of ``count`` scenes, and the objects of each scene.

    A scene has 2 to 6 things. As from a detector, some are found twice, they come in no useful
    order, and their noisy features tell what they are but not where. The questions ask how many
    things have a colour or a shape, what colour the thing at one edge has, and whether a thing is
    in the left half.

    Args:
        count: The number of scenes.
        seed: The seed of the scenes and the questions.
    """
    rng = np.random.default_rng(seed)
    questions: list[Question] = []
    scenes = {}
    for scene in range(count):
        n = rng.integers(2, _CELLS + 1)
        # No two things share a kind, a row or a column, so every question has one answer.
        colors, shapes = np.divmod(rng.permutation(len(COLORS) * len(SHAPES))[:n], len(SHAPES))
        cells = np.stack([rng.permutation(_CELLS)[:n] for _ in "xy"], 1)

        found = rng.permutation(np.repeat(np.arange(n), 1 + (rng.random(n) < 0.25)))
        centers = 100 * cells + rng.uniform(40, 60, (n, 2))
        boxes = np.hstack([centers - 35, centers + 35])[found] + rng.uniform(-3, 3, (len(found), 4))
        features = rng.normal(0, 0.1, (len(found), FEATURES))
        features[np.arange(len(found)), [colors[found], len(COLORS) + shapes[found]]] += 1
        scenes[scene] = Objects(boxes.astype(np.float32), features.astype(np.float32))

        things = [(COLORS[c], SHAPES[s]) for c, s in zip(colors, shapes, strict=True)]
        for text, answer, answer_type in _ask(things, cells, rng):
            number = len(questions)
            questions.append(Question(number, scene, text, answer, answer_type, (answer,) * 10))
    return questions, scenes


def _ask(
    things: list[tuple[str, str]], cells: np.ndarray, rng: np.random.Generator
) -> list[tuple[str, str, str]]:
    quality = (COLORS + SHAPES)[rng.integers(len(COLORS + SHAPES))]
    counted = f"{quality} things" if quality in COLORS else f"{quality}s"
    end, (axis, sign) = list(_ENDS.items())[rng.integers(len(_ENDS))]
    left = "yes" if cells[0, 0] < _CELLS // 2 else "no"
    return [
        (f"How many {counted} are there?", str(sum(quality in each for each in things)), "number"),
        (f"What color is the {end} thing?", things[np.argmax(sign * cells[:, axis])][0], "other"),
        (f"Is the {things[0][0]} {things[0][1]} on the left?", left, "yes/no"),
    ]
