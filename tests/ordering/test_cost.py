import math

import numpy as np
import pytest
import torch

from matchless.ordering import cost, cost_gradient, ordering_cost
from tests.ordering.reference import assert_same_function, draw


def naive_cost(comparisons, permutation, shape, neighbors):
    total = 0
    for first, here in enumerate(np.ndindex(shape)):
        for second, there in enumerate(np.ndindex(shape)):
            offset = np.subtract(there, here)
            if np.count_nonzero(offset) == 1 and (abs(offset.sum()) == 1 or not neighbors):
                along = comparisons[:, np.flatnonzero(offset)[0]]
                pairs = permutation[:, :, None, first] * permutation[:, None, :, second]
                total = total + int(np.sign(offset.sum())) * (along * pairs).sum((1, 2))
    return total


@pytest.mark.parametrize("sign_matrix", [0, 128])
@pytest.mark.parametrize("neighbors", [False, True])
@pytest.mark.parametrize("shape", [(5,), (2, 3), (1, 4), (2, 3, 2)])
def test_cost_and_gradient_equal_the_naive_sum(device, monkeypatch, shape, neighbors, sign_matrix):
    monkeypatch.setattr(cost, "_SIGN_MATRIX_POSITIONS", sign_matrix)
    n = math.prod(shape)
    scores, permutation = draw(device, 2, len(shape), n, n), draw(device, 2, n, n)
    arguments = scores - scores.mT, permutation, shape, neighbors
    wanted = naive_cost(*arguments)
    (gradient,) = torch.autograd.grad(wanted.sum(), permutation, retain_graph=True)
    torch.testing.assert_close(cost_gradient(*arguments), gradient)
    assert_same_function(ordering_cost(*arguments), wanted, [scores, permutation])
