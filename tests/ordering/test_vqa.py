import itertools

import numpy as np
import pytest
import torch

from matchless.files.vqa import Question
from matchless.ordering import vqa
from matchless.runtime.errors import InputError

SMALL = {"features": 16, "width": 8, "glimpses": 2, "embedding": 4, "branch_width": 6}


@pytest.fixture(scope="module")
def scenes():
    questions, objects = vqa.generate_scenes(12)
    return questions, objects, vqa.Vocabulary(questions, least=1)


def build(scenes, branch, device):
    questions, objects, vocabulary = scenes
    model = vqa.BAN(len(vocabulary.words), len(vocabulary.answers), branch, **SMALL).to(device)
    return model, [each.to(device) for each in vocabulary.batch(questions[::3], objects)[:-1]]


@pytest.mark.parametrize("branch", vqa.BRANCHES)
def test_padding_changes_nothing_and_only_the_lstm_heeds_the_order(scenes, device, branch):
    model, (tokens, features, boxes, mask) = build(scenes, branch, device)
    model.double().eval()
    features, boxes = (
        x.double().masked_fill(~mask[..., None], torch.nan) for x in (features, boxes)
    )
    row = int(mask.sum(1).argmin())
    alone = [each[row, mask[row]][None] for each in (features, boxes, mask)]
    assert not mask[row].all()
    wanted = model(tokens, features, boxes, mask)[row]
    torch.testing.assert_close(model(tokens[row, None], *alone)[0], wanted)
    flipped = model(tokens[row, None], *(each.flip(1) for each in alone))[0]
    assert torch.allclose(flipped, wanted, rtol=0, atol=1e-9) == (branch != "lstm")


@pytest.mark.parametrize("autocast", [False, True])
def test_every_weight_gets_a_finite_gradient(scenes, device, autocast):
    model, inputs = build(scenes, "ordered", device)
    with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=autocast):
        logits = model(*inputs)
    logits.float().square().sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters() if each.requires_grad)


def test_the_counter_counts_things_not_boxes(scenes, device):
    counter = vqa.Counter().to(device)
    for copies in [1], [2, 1], [3, 1, 2], [1] * 10:
        corners = 2.0 * torch.repeat_interleave(torch.tensor(copies))[:, None]
        boxes = torch.cat([corners + torch.tensor([0, 0, 1, 1]), torch.tensor([[50, 50, 60, 60]])])
        logits = torch.tensor([30.0] * sum(copies) + [-30.0])
        counts = counter(boxes[None].to(device), logits[None].to(device)).cpu()
        torch.testing.assert_close(counts[0], torch.eye(11)[len(copies)], rtol=0, atol=1e-3)


def test_generated_answers_follow_from_the_boxes_and_features(scenes):
    questions, objects, _ = scenes
    for question in questions[1::3]:
        boxes, features = objects[question.image_id]
        end = question.text.split()[4]
        key = {"leftmost": -1, "highest": -1}.get(end, 1) * boxes[:, int(end.endswith("est"))]
        assert question.answer == vqa.scenes.COLORS[features[key.argmax(), :4].argmax()]


def test_scores_equal_the_mean_over_every_nine_voters():
    for count in range(1, 11):
        votes = ["cat"] * count + ["dog"] * (10 - count)
        wanted = np.mean(
            [min(1, nine.count("cat") / 3) for nine in itertools.combinations(votes, 9)]
        )
        assert vqa.answer_scores(votes)["cat"] == pytest.approx(wanted)


def test_accuracy_is_given_by_type():
    questions = [
        Question(1, 1, "How many?", "2", "number", ("two",) * 8 + ("3",) * 2),
        Question(2, 1, "What?", "net", "other", ("a net",) * 10),
    ]
    wanted = {"overall": 0.8, "number": 0.6, "other": 1}
    assert vqa.accuracy(questions, ["Three", "Net."]) == pytest.approx(wanted)
    with pytest.raises(InputError, match="question 3 has no answers"):
        vqa.accuracy([Question(3, 1, "Why?")], ["net"])


def test_a_batch_holds_tokens_and_soft_scores(scenes):
    _, objects, vocabulary = scenes
    question = Question(0, 1, "Is the zebra red?", "no", "yes/no", ("no",) * 9 + ("Yes",))
    batch = vocabulary.batch([question], objects)
    assert [vocabulary.words[token] for token in batch.tokens[0, :5]] == [
        "is",
        "the",
        "",
        "red",
        "",
    ]
    scores = dict(zip(vocabulary.answers, batch.scores[0].tolist(), strict=True))
    assert (scores["no"], scores["yes"], sum(scores.values())) == pytest.approx((1, 0.3, 1.3))
    with pytest.raises(InputError, match="image 99, which is absent"):
        vocabulary.batch([Question(0, 99, "Why?")], objects)
