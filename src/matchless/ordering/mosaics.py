"""Reassembling pictures from shuffled tiles, and seeing what the comparator looks at."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from matchless.ordering.layer import PermutationOptimization
from matchless.runtime.checks import one_of, whole_number
from matchless.runtime.errors import InputError, Option

Method = Literal["linassign", "po-u", "po-la"]
METHODS: tuple[Method, ...] = get_args(Method)
_COMPARATOR_WIDTH, _STEPS = 64, 4  # The paper's, for every data set.


def cut_tiles(images: Tensor, grid: int) -> Tensor:
    """Cut square images into tiles, shape ``(batch, grid², channels, tile, tile)``.

    The images are first enlarged to a multiple of ``grid``. Tiles come in row-major order.

    Args:
        images: The images, shape ``(batch, channels, side, side)``.
        grid: The number of tiles along each side.

    Example:
        >>> cut_tiles(torch.rand(2, 1, 28, 28), 3).shape
        torch.Size([2, 9, 1, 10, 10])
    """
    if images.ndim != 4 or images.shape[2] != images.shape[3]:
        raise InputError(
            f"images must have shape (batch, channels, side, side), but have {tuple(images.shape)}."
        )
    tile = -(-images.shape[2] // whole_number(grid, "grid", least=1))
    if grid * tile != images.shape[2]:
        images = nn.functional.interpolate(images, size=grid * tile, mode="bilinear")
    cells = images.unflatten(3, (grid, tile)).unflatten(2, (grid, tile))
    return cells.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)


def join_tiles(tiles: Tensor) -> Tensor:
    """Lay tiles out as images again: the inverse of ``cut_tiles``.

    Args:
        tiles: The tiles in row-major order, shape ``(batch, grid², channels, tile, tile)``.
    """
    grid = round(tiles.shape[1] ** 0.5)
    return tiles.unflatten(1, (grid, grid)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


def arrange(tiles: Tensor, order: Tensor) -> Tensor:
    """Return each image's tiles in its row of ``order``.

    Args:
        tiles: The tiles of each image, shape ``(batch, grid², ...)``.
        order: The tile at each position, shape ``(batch, grid²)``.
    """
    return tiles[torch.arange(len(tiles), device=tiles.device)[:, None], order]


class MosaicSolver(nn.Module):
    """The paper's model: one convolution describes each tile, and the layer lays the tiles out.

    Args:
        channels: The colour channels of a tile.
        tile: The side of a tile in pixels.
        grid: The tiles along each side of the picture.
        method: The LinAssign baseline, or optimisation from a uniform or a linear start.
        filters: The width of the convolution.
        clamp: The largest magnitude allowed to a logit of the linear start.
    """

    def __init__(
        self,
        channels: int,
        tile: int,
        grid: int,
        method: Method = "po-la",
        filters: int = 64,
        clamp: float | None = None,
    ) -> None:
        super().__init__()
        one_of(method, "method", METHODS)
        self.convolution = nn.Conv2d(channels, filters, 5, padding=2)
        self.layer = PermutationOptimization(
            filters * (whole_number(tile, "tile", least=2) // 2) ** 2,
            hidden=_COMPARATOR_WIDTH,
            steps=0 if method == "linassign" else _STEPS,
            shape=(grid, grid),
            start="uniform" if method == "po-u" else "linear",
            clamp=clamp,
        )

    def describe(self, tiles: Tensor) -> Tensor:
        """Return the features that the layer compares, ``(batch, grid², features)``.

        Args:
            tiles: The tiles of each picture, shape ``(batch, grid², channels, tile, tile)``.
        """
        maps = self.convolution(tiles.flatten(0, 1).to(memory_format=torch.channels_last))
        pooled = nn.functional.max_pool2d(maps, 2).relu()
        return pooled.permute(0, 2, 3, 1).flatten(1).unflatten(0, tiles.shape[:2])

    def forward(self, tiles: Tensor) -> Tensor:
        """Return the tiles softly arranged.

        Args:
            tiles: The tiles of each picture, shape ``(batch, grid², channels, tile, tile)``.
        """
        return self.layer(self.describe(tiles), values=tiles)

    @torch.no_grad()
    def order(self, tiles: Tensor) -> Tensor:
        """Return the tile at each position, ``(batch, grid²)``.

        Args:
            tiles: The tiles of each picture, shape ``(batch, grid², channels, tile, tile)``.
        """
        return self.layer.order(self.describe(tiles))

    def comparisons(self, tiles: Tensor) -> Tensor:
        """Return ``(batch, 2, grid², grid²)``: above against below, then left against right.

        Args:
            tiles: The tiles of each picture, shape ``(batch, grid², channels, tile, tile)``.
        """
        return self.layer.comparisons(self.describe(tiles))

    def reconstructions(self, tiles: Tensor) -> Tensor:
        """Return the soft picture at the start and after each step, ``(batch, steps + 1, ...)``.

        Args:
            tiles: The tiles of each picture, shape ``(batch, grid², channels, tile, tile)``.
        """
        permutations = self.layer.trace(self.describe(tiles)).permutations
        moved = torch.einsum("btik,bicyx->btkcyx", permutations.to(tiles.dtype), tiles)
        return join_tiles(moved.flatten(0, 1)).unflatten(0, permutations.shape[:2])

    @torch.enable_grad()
    def pixel_sensitivity(self, tiles: Tensor) -> Tensor:
        """Return how much each pixel of a tile moves the comparisons, ``(2, tile, tile)``.

        It is |∂ Σ|C| / ∂ pixel| for each axis, averaged over images, tiles and channels.

        Args:
            tiles: The tiles of each picture, shape ``(batch, grid², channels, tile, tile)``.
        """
        tiles = tiles.detach().requires_grad_()
        strengths = self.comparisons(tiles).abs().sum((0, 2, 3))
        return _gradients(strengths, tiles).abs().mean((1, 2, 3))

    @torch.enable_grad()
    def pair_sensitivity(self, tiles: Tensor, i: int, j: int) -> Tensor:
        """Return the gradient of C[i, j] for one image's ``tiles``, at tile i and negated at j.

        The shape is ``(2 axes, 2 tiles, channels, tile, tile)``.

        Args:
            tiles: The tiles of one picture, shape ``(grid², channels, tile, tile)``.
            i: The first tile of the pair.
            j: The second tile of the pair.
        """
        tiles = tiles.detach().requires_grad_()
        gradients = _gradients(self.comparisons(tiles[None])[0, :, i, j], tiles)
        return torch.stack([gradients[:, i], -gradients[:, j]], 1)


def _gradients(outputs: Tensor, tiles: Tensor) -> Tensor:
    if not outputs.requires_grad:
        raise InputError(
            "LinAssign compares no tiles; use {uniform} or {linear}.",
            uniform=Option("method", "po-u"),
            linear=Option("method", "po-la"),
        )
    return torch.stack([torch.autograd.grad(y, tiles, retain_graph=True)[0] for y in outputs])
