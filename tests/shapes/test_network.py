from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from examples.shape_network import worms
from matchless import match
from matchless.shapes import ShapeNetwork, learn_linear_map
from matchless.shapes.learned import objectives
from matchless.shapes.learned.pointnet import PointNet

POSES, _ = worms(6, rings=10, around=5)
SAVED = Path(__file__).with_name("saved_network.safetensors")


def trained(device, steps=40, **options):
    network = ShapeNetwork(6, 8, width=8, device=device)
    return network.fit(POSES, basis_steps=steps, descriptor_steps=steps, batch=4, **options)


def test_each_form_of_the_loss_equals_its_formula(device):
    generator = torch.Generator().manual_seed(0)
    basis, x = (torch.randn(3, 30, d, generator=generator).double().to(device) for d in (5, 3))
    v, w = basis[:-1] @ basis[:-1].pinverse() @ basis[1:], basis[1:]
    cosines = normalize(v, dim=-1) @ normalize(w, dim=-1).mT
    matrices = {
        "streamed": (40 * cosines).softmax(-1),
        "stochastic": (40 * cosines).softmax(-1),  # With every column drawn.
        "full": (-20 * (2 - 2 * cosines).sqrt()).softmax(-1),
        "unnormalized": (-(v[:, :, None] - w[:, None]).norm(dim=-1)).softmax(-2),
    }
    for form, matrix in matrices.items():
        expected = 1000 / 30 * (matrix @ x[1:] - x[1:]).square().sum()
        torch.testing.assert_close(
            objectives.basis_loss(basis, x, form, 100, 0), expected, rtol=1e-6, atol=0
        )


def test_shared_descriptors_give_the_true_map():
    generator = torch.Generator().manual_seed(0)
    basis, mix, shared = (torch.randn(s, generator=generator) for s in ((30, 4), (4, 4), (30, 6)))
    bases = torch.stack([basis, basis @ mix])
    assert objectives.descriptor_loss(bases, shared.expand(2, -1, -1), agreement=0) < 1e-6


@pytest.mark.parametrize("form", ["streamed", "stochastic", "full"])
def test_training_lowers_both_losses(form, device):
    for losses in trained(device, form=form, k=5, max_angle=0, bend=0).losses.values():
        assert np.mean(losses[-8:]) < 0.9 * np.mean(losses[:3])


def test_bfloat16_changes_the_outputs_only_by_rounding_and_trains(device):
    network = ShapeNetwork.load(SAVED, device)
    points = torch.tensor(POSES, dtype=torch.float32, device=device)
    exact, rounded = network.basis(points), network.basis(points, bfloat16=True)
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()
    for losses in trained(device, bfloat16=True, max_angle=0, bend=0).losses.values():
        assert np.mean(losses[-8:]) < 0.9 * np.mean(losses[:3])


def test_training_repeats_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, second = (trained("cpu", 3, validation=POSES[:2]) for _ in range(2))
    assert first.losses == second.losses
    assert torch.equal(torch.get_rng_state(), state)


def test_a_time_limit_ends_training():
    losses = trained("cpu", 10**9, time_limit=0.2, threads=1).losses
    assert 0 < len(losses["basis"]) < 10**6
    assert trained("cpu", time_limit=0).losses == {"basis": [], "descriptors": []}


def test_matches_a_shuffled_copy_and_can_end_in_a_bijection(device):
    network, order = ShapeNetwork.load(SAVED, device), np.random.default_rng(0).permutation(50)
    ours, theirs = network.embed(copy := 3 * POSES[0][order] + 1, POSES[0])
    np.testing.assert_allclose(ours, theirs[order], atol=1e-2)
    np.testing.assert_allclose(theirs[network.match(copy, POSES[0])], ours, atol=1e-2)
    assert len(set(network.match(POSES[0], POSES[1]))) < 50
    assert sorted(network.match(POSES[0], POSES[1], bijective=True)) == list(range(50))


def test_refining_lowers_the_cost_of_the_best_bijection():
    network = ShapeNetwork.load(SAVED)
    costs = [match(*network.embed(*POSES[:2], refine=rounds)).total for rounds in (0, 1, 5)]
    assert costs[0] > costs[1] >= costs[2]


def test_refining_holds_where_the_clouds_are_dense_in_different_places():
    random, network = np.random.default_rng(0), ShapeNetwork.load(SAVED)
    network.basis.forward = network.descriptors.forward = lambda x: torch.nn.functional.pad(
        x, (0, 1), value=1
    )
    points = random.random((4000, 3)) * [3, 1, 0]
    dense_in_the_middle = points[
        random.random(4000) < np.where(abs(points[:, 0] - 1.5) < 0.5, 1, 0.2)
    ]
    matches = network.match(dense_in_the_middle, points)
    assert np.linalg.norm(points[matches] - dense_in_the_middle, axis=1).mean() < 0.06


def test_a_larger_cloud_is_pooled_as_its_subsets_are_on_average(device):
    pointnet, features = PointNet(2, 1, 1).to(device), torch.randn(2, 9, 5, device=device)
    pointnet(torch.randn(2, 3, 3, device=device))
    subsets = torch.combinations(torch.arange(9), 3)
    expected = features[:, subsets].amax(2).mean(1)
    torch.testing.assert_close(pointnet.eval()._pool(features), expected)


def test_saving_keeps_the_answers(tmp_path, device):
    network = trained(device, 2)
    network.save(tmp_path / "network")
    loaded = ShapeNetwork.load(tmp_path / "network", device)
    np.testing.assert_array_equal(loaded.embed(*POSES[:2]), network.embed(*POSES[:2]))


def test_a_stored_network_gives_its_old_answers():
    embedded = ShapeNetwork.load(SAVED).embed(*POSES[:2], refine=0)
    stored = [[-0.3337, -0.742, -0.1502, 0.1683], [-0.2854, -0.5808, -0.1826, 0.2125]]
    np.testing.assert_allclose(np.array(embedded)[:, 7], stored, atol=2e-3)


@pytest.mark.parametrize("form", ["relu", "softmax", "stochastic"])
def test_a_linear_map_is_learned_from_known_matches(form, device):
    random = np.random.default_rng(0)
    target, matches = random.normal(size=(30, 6)), random.permutation(30)
    source = target[matches] @ np.linalg.qr(random.normal(size=(6, 6)))[0]
    result = learn_linear_map(
        source, target, matches, form=form, k=10, max_steps=300, learning_rate=0.05, device=device
    )
    assert result.recovered == 1
    assert result.error < 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda network: network.fit(POSES[:1]), "at least two shapes"),
        (lambda network: network.fit(POSES * np.nan), "NaN"),
        (lambda network: network.fit(POSES, form="dense"), "form must be one of"),
        (lambda network: network.match(POSES[0, :, :2], POSES[1]), "must have 3 coordinates"),
        (lambda network: network.match(POSES[0], POSES[1, :9], bijective=True), "swap the two"),
        (lambda network: network.load(__file__), "not a Matchless file"),
        (lambda _: learn_linear_map(np.eye(2), np.eye(2), [1, 1]), "not a permutation"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ShapeNetwork.load(SAVED))
