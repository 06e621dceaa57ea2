import pytest
import torch

from matchless.ordering.mosaics import METHODS, MosaicSolver, arrange, cut_tiles, join_tiles
from matchless.ordering.resnet import resnet18
from tests.ordering.reference import draw


def test_tiles_are_cut_in_row_major_order_and_joined_again():
    images = torch.rand(2, 3, 12, 12)
    tiles = cut_tiles(images, 3)
    assert torch.equal(tiles[:, 5], images[:, :, 4:8, 8:])
    assert torch.equal(join_tiles(tiles), images)
    assert join_tiles(cut_tiles(images, 5)).shape == (2, 3, 15, 15)


@pytest.mark.parametrize("method", METHODS)
def test_the_mosaic_does_not_depend_on_the_shuffle(device, method):
    solver = MosaicSolver(3, 5, 2, method, filters=4).to(device, torch.float64)
    tiles = draw(device, 2, 4, 3, 5, 5)
    shuffled = arrange(tiles, torch.rand(2, 4).argsort(1).to(device))
    torch.testing.assert_close(solver(shuffled), solver(tiles))
    torch.testing.assert_close(solver.reconstructions(shuffled)[:, -1], join_tiles(solver(tiles)))
    assert torch.equal(*(arrange(each, solver.order(each)) for each in (tiles, shuffled)))


def test_sensitivities_equal_finite_differences(device):
    solver = MosaicSolver(1, 4, 2, filters=4).to(device, torch.float64)
    tiles = draw(device, 1, 4, 1, 4, 4)
    nudges = torch.zeros_like(tiles).repeat(4, 1, 1, 1, 1)
    nudges[range(4), range(4), 0, 1, 2] = 1e-7
    before, after = solver.comparisons(tiles), solver.comparisons(tiles + nudges)

    slopes = (after.abs() - before.abs()).sum((2, 3)) / 1e-7
    found = solver.pixel_sensitivity(tiles)[:, 1, 2]
    torch.testing.assert_close(found, slopes.abs().mean(0), rtol=1e-4, atol=1e-6)
    slopes = (after - before)[:, :, 0, 3] / 1e-7
    found = solver.pair_sensitivity(tiles[0], 0, 3)[:, :, 0, 1, 2]
    torch.testing.assert_close(found, torch.stack([slopes[0], -slopes[3]], 1), rtol=1e-4, atol=1e-6)


def test_resnet18_has_the_standard_number_of_weights():
    with torch.device("meta"):
        network = resnet18(3, 1000, small=False)
    assert sum(each.numel() for each in network.parameters()) == 11_689_512
