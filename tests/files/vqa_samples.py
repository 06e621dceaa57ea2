"""Writing questions and objects in the formats that VQA v2 and its features come in."""

import base64
import json


def write_questions(folder, split, questions):
    asked = [{"question_id": q.id, "image_id": q.image_id, "question": q.text} for q in questions]
    answered = [
        {
            "question_id": q.id,
            "answer_type": q.answer_type,
            "multiple_choice_answer": q.answer,
            "answers": [{"answer": vote} for vote in q.votes],
        }
        for q in reversed(questions)
    ]
    first = folder / f"v2_OpenEnded_mscoco_{split}2014_questions.json"
    second = folder / f"v2_mscoco_{split}2014_annotations.json"
    first.write_text(json.dumps({"questions": asked}))
    second.write_text(json.dumps({"annotations": answered}))
    return first, second


def write_features(path, scenes):
    lines = [
        b"\t".join([b"%d\t640\t480\t%d" % (key, len(objects[0])), *map(base64.b64encode, objects)])
        for key, objects in scenes.items()
    ]
    path.write_bytes(b"\r\n".join([*lines, b""]))
    return path


def damaged(data, rng):
    """Return ``data`` cut short, or with a few bytes changed."""
    if rng.random() < 0.3:
        return data[: rng.integers(len(data))]
    changed = bytearray(data)
    for place in rng.integers(len(data), size=rng.integers(1, 4)):
        changed[place] = rng.choice([rng.integers(256), rng.choice(list(b'\t\n"0-[{= '))])
    return bytes(changed)
