"""The layers on a simulated accelerator that, like Apple's MPS, has no float64."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from matchless.ordering import LowRankOrdering, PermutationOptimization, ScoreOrdering
from matchless.permutation import LowRankPermutation

DEVICE = torch.device("meta")


class OnDevice(torch.Tensor):
    """A tensor that claims to be on the device, and keeps its numbers on the CPU."""

    def __new__(cls, numbers):
        assert numbers.dtype != torch.float64, "the device has no float64"
        self = cls._make_wrapper_subclass(
            cls, numbers.shape, numbers.stride(), dtype=numbers.dtype, device=DEVICE
        )
        self.numbers = numbers
        return self

    def tolist(self):
        return self.numbers.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        inside = any(isinstance(tensor, cls) for tensor in tensors)
        if inside and function is not torch.ops.aten.copy_.default:
            assert all(isinstance(each, cls) or not each.ndim for each in tensors), "two devices"
        if kwargs.get("device") is not None:
            inside, kwargs["device"] = kwargs["device"] == DEVICE, torch.device("cpu")
        plain, options = tree_map_only(cls, lambda tensor: tensor.numbers, (args, kwargs))
        result = function(*plain, **options)
        if not inside:
            return result
        wrapped = tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(function, args, kwargs, wrapped)


class Accelerator(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return OnDevice.__torch_dispatch__(function, types, args, kwargs)


@pytest.mark.parametrize(
    "make",
    [
        lambda: PermutationOptimization(3, steps=2, shape=6, start="linear", tolerance=1e-6),
        lambda: PermutationOptimization(3, steps=2, comparator=lambda a, b: a @ b.flip(2).mT.exp()),
        lambda: LowRankOrdering(3, steps=2),
        lambda: ScoreOrdering(3, steps=2),
        lambda: ScoreOrdering(3, steps=2, network=torch.nn.Linear(3, 1)),
    ],
)
@torch.no_grad()
def test_an_ordering_gives_what_it_gives_on_the_cpu(make):
    torch.manual_seed(0)
    layer, x, mask = make(), torch.randn(2, 6, 3), torch.rand(2, 6) < 0.8
    wanted = layer(x, mask), layer.order(x, mask)
    with Accelerator():
        layer, x, mask = layer.to(DEVICE), x.to(DEVICE), mask.to(DEVICE)
        found = layer(x, mask), layer.order(x, mask)
    torch.testing.assert_close([each.numbers for each in found], wanted, rtol=0, atol=1e-4)


@torch.no_grad()
def test_a_permutation_gives_what_it_gives_on_the_cpu():
    p = LowRankPermutation(6, seed=0)
    moved, x = copy.deepcopy(p), [0.5, 1, 2, 3, 4, 5]
    with Accelerator():
        wrapped = LowRankPermutation.from_factors(p.v.to(DEVICE), p.w.to(DEVICE), scale=1.0)
        found = moved.to(DEVICE) @ x, wrapped @ range(6), wrapped.to_indices()
    wanted = (p @ x).float(), (p @ range(6)).float(), p.to_indices()
    torch.testing.assert_close([each.numbers for each in found], wanted)
