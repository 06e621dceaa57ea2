"""``layers-1.safetensors`` holds each layer's ``state_dict`` in format 1, and its output then."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from matchless.ordering import LowRankOrdering, PermutationOptimization, ScoreOrdering, SetEncoder
from matchless.permutation import LowRankPermutation

LAYERS = {
    "default": lambda: LowRankPermutation(4),
    "softmax": lambda: LowRankPermutation(4, 3, form="softmax"),
    "threshold": lambda: LowRankPermutation(4, 3, threshold=0.2),
    "learned": lambda: LowRankPermutation(
        4, 3, form="softmax", scale=torch.nn.Parameter(torch.tensor(1.0))
    ),
    "dense": lambda: PermutationOptimization(3, 4, shape=(2, 2), start="linear"),
    "score": lambda: ScoreOrdering(3, 4),
    "low-rank": lambda: LowRankOrdering(3, 4),
    "lstm": lambda: SetEncoder(3, 2),
    "cnn": lambda: SetEncoder(3, 2, "cnn"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_it_loads_and_gives_the_same_output_also_when_saved_again(name):
    stored = load_file(Path(__file__).with_name("layers-1.safetensors"))
    state = {key.split("/")[1]: each for key, each in stored.items() if key.startswith(f"{name}/")}
    for _ in range(2):
        layer = LAYERS[name]()
        layer.load_state_dict(state)
        torch.testing.assert_close(layer(stored["x"]), stored[f"{name}.output"])
        state = layer.state_dict()
