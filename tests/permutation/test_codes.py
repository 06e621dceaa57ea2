import numpy as np
import pytest
import torch

from matchless.permutation import LowRankPermutation, rank_for
from matchless.permutation.codes import spherical_code


@pytest.mark.parametrize(("n", "rank"), [(240, 8), (196_560, 24), (300_000, 64)])
def test_kissing_codes_are_exact(n, rank):
    code = spherical_code(n)
    assert code.shape == (n, rank)
    assert (np.square(code).sum(1) == 1).all()
    some = np.random.default_rng(0).choice(n, 60, replace=False)
    cosines = code[some] @ code.T
    cosines[np.arange(60), some] = 0
    assert cosines.max() == 0.5
    if rank < 64:  # In a full kissing arrangement, every vector has these many neighbours.
        assert ((cosines == 0.5).sum(1) == {8: 56, 24: 4600}[rank]).all()


@pytest.mark.parametrize(("n", "rank"), [(1, 8), (240, 8), (241, 24), (1500, 24)])
def test_a_permutation_is_encoded_to_the_last_bit(n, rank, device):
    random = np.random.default_rng(n)
    indices = torch.tensor(np.array([random.permutation(n) for _ in range(2)]), device=device)
    p, x = LowRankPermutation.from_indices(indices), torch.randn(n, 3, device=device)
    assert p.rank == rank
    assert torch.equal(p @ x, x[indices])
    assert torch.equal(p.T @ (p @ x), x.expand(2, n, 3))
    assert torch.equal(p.to_indices(), indices)
    assert p.column_penalty().tolist() == [0, 0]


def test_a_permutation_past_the_leech_lattice_comes_back():
    indices = np.random.default_rng(0).permutation(200_000)
    p = LowRankPermutation.from_indices(indices)
    assert p.rank == 64
    assert np.array_equal(p.to_indices(), indices)


def test_large_integers_and_doubles_pass_through_unrounded():
    p = LowRankPermutation.from_indices([1, 0])
    assert (p @ np.array([2**40 + 1, 3])).tolist() == [3, 2**40 + 1]
    assert (p @ np.array([0.1, 0.2])).tolist() == [0.2, 0.1]


@pytest.mark.parametrize(
    ("n", "rank", "threshold"),
    [(100, 2, 0.999), (6, 2, 0.5), (12, 3, 0.5), (100, 4, 0.91), (9, None, 0), (100, 11, 0.7)],
)
def test_other_ranks_and_thresholds(n, rank, threshold):
    indices = np.random.default_rng(0).permutation(n)
    p = LowRankPermutation.from_indices(indices, rank, threshold=threshold)
    assert p.rank == (rank or 5)
    np.testing.assert_allclose(p.to_dense().detach(), np.eye(n)[indices], atol=1e-6)
    assert np.array_equal(p.to_indices(), indices)


def test_the_rank_rule():
    sizes = (2, 3, 6, 7, 240, 241, 20_000, 196_560)
    assert [rank_for(n) for n in sizes] == [1, 2, 2, 3, 8, 9, 21, 24]
    assert rank_for(4_000_000) == 64
    ranks = [rank_for(1000, threshold) for threshold in (0, 0.2, 0.5, 0.9, 0.99, 0.99999)]
    assert ranks == sorted(set(ranks), reverse=True)
    assert (ranks[0], ranks[-1]) == (500, 2)
