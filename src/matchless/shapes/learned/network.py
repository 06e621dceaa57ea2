"""Correspondence between shapes that bend, by a learned basis and learned descriptors.

The design is Marin et al.'s linearly-invariant embedding (2020), trained through a low-rank
permutation as in section 5 of Dröge et al. (2023).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from matchless.assignment.api import match
from matchless.files.models import load_model, save_model
from matchless.permutation.tensors import as_indices
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.runtime.threads import thread_count
from matchless.runtime.types import Array, Device, FilePath
from matchless.shapes.clouds import check_room, cloud, farthest_first
from matchless.shapes.learned import objectives
from matchless.shapes.learned.pointnet import PointNet
from matchless.shapes.learned.training import Batches, checked_shapes, in_unit_ball, train

_KIND = "shape network"
_VALIDATION_BATCHES = 4  # They are drawn once, so that the scores of a run compare.
_ROUNDS = 10  # Of refinement, after which the pairs hardly change.
_REFINING_POINTS = 400  # Twenty for each function of the default basis.


class ShapeNetwork(nn.Module):
    """Matches the points of two shapes of the kind that it was trained on, in any pose.

    One PointNet gives each shape a basis, such that the bases of two shapes differ by a linear
    map. A second gives descriptors, from which that map is estimated.

    Args:
        rank: The size of the basis.
        descriptors: How many descriptors there are: at least ``rank``.
        width: Of the first layer. The cost of a step grows with its square.
        seed: Of the weights, and of training.
        device: ``"cpu"`` or ``"cuda"``.

    Attributes:
        losses: The loss at each step of training so far, under ``"basis"`` and ``"descriptors"``.
    """

    def __init__(
        self,
        rank: int = 20,
        descriptors: int = 40,
        width: int = 64,
        *,
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__()
        rank, width = whole_number(rank, "rank", least=2), whole_number(width, "width", least=1)
        descriptors = whole_number(descriptors, "descriptors", least=rank)
        self.seed = whole_number(seed, "seed")
        self._sizes = {"rank": rank, "descriptors": descriptors, "width": width}
        with _seeded(self.seed, torch.device("cpu")):
            self.basis = PointNet(rank, width, depth=3)
            self.descriptors = PointNet(descriptors, width, depth=2)
        self.losses: dict[str, list[float]] = {"basis": [], "descriptors": []}
        self.to(choose_device(device)).eval()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.basis.from_local.weight.device

    def fit(
        self,
        shapes: Array,
        *,
        form: objectives.Form = "streamed",
        k: int = 100,
        basis_steps: int = 1000,
        descriptor_steps: int = 3000,
        points: int = 1000,
        batch: int = 8,
        max_angle: float = 45.0,
        bend: float = 25.0,
        agreement: float = 1.0,
        learning_rate: float = 0.01,
        validation: Array | None = None,
        bfloat16: bool = False,
        threads: int | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Train the basis, and then the descriptors with the basis frozen.

        Args:
            shapes: Shape ``(shapes, n, 3)``. Vertex ``i`` is the same place on every shape.
            form: The permutation in the basis's loss. ``"streamed"`` is the exact softmax of
                cosines, in O(n) memory. ``"stochastic"`` takes it over ``k + 1`` entries a row.
                ``"full"``, a softmax of distances between unit rows, holds n² entries, as does
                Marin et al.'s ``"unnormalized"``.
            k: For the stochastic form.
            basis_steps: Of Adam, in the first stage.
            descriptor_steps: In the second.
            points: The most vertices that a step takes from each shape.
            batch: The shapes in a step.
            max_angle: Each shape is turned by up to this many degrees about each axis. The
                network can match shapes that are turned as far; 180 covers every orientation,
                and needs much longer training.
            bend: Each is also bent and twisted, by about this many degrees over its radius.
                That makes up for having few poses; the paper has thousands, and does not bend.
            agreement: The weight of a loss that makes partners' descriptors alike. The paper has
                none; short runs need it.
            learning_rate: At the start of each stage. It falls to zero.
            validation: Other shapes. Each stage then keeps the weights that score best on them.
            bfloat16: Compute the hidden layers in bfloat16. That more than halves the time on a
                processor with instructions for it, and is much slower on one without. The weights
                and the losses stay in float32.
            threads: The most threads to use.
            time_limit: Seconds after which training ends. The stages share them as they do steps.
            progress: Whether long work shows a bar. By default it does in a terminal.
        """
        if form not in objectives.FORMS:
            raise InputError(
                "{option} must be one of {forms}, but is {form!r}.",
                option=Option("form"),
                forms=objectives.FORMS,
                form=form,
            )
        shapes = checked_shapes(shapes, "shapes")
        validation = None if validation is None else checked_shapes(validation, "validation")
        k, rate = whole_number(k, "k", least=1), real_number(learning_rate, "learning_rate", 0)
        agreement = real_number(agreement, "agreement", least=0)
        steps = {
            "basis": whole_number(basis_steps, "basis_steps"),
            "descriptors": whole_number(descriptor_steps, "descriptor_steps"),
        }
        batches = Batches(
            whole_number(batch, "batch", least=2),
            whole_number(points, "points", least=2),
            real_number(max_angle, "max_angle", least=0),
            real_number(bend, "bend", least=0),
            self.device,
        )
        random = np.random.default_rng(self.seed)

        def basis_loss(x: Tensor) -> Tensor:
            seed = int(random.integers(2**31)) if self.basis.training else 0
            return objectives.basis_loss(self.basis(x, bfloat16), x, form, k, seed)

        def descriptor_loss(x: Tensor) -> Tensor:
            with torch.no_grad():
                basis = self.basis(x, bfloat16)
            return objectives.descriptor_loss(basis, self.descriptors(x, bfloat16), agreement)

        def validator(loss: Callable[[Tensor], Tensor]) -> Callable[[], float] | None:
            if validation is None:
                return None
            held_out = [batches.draw(validation, random) for _ in range(_VALIDATION_BATCHES)]
            return lambda: sum(loss(x).item() for x in held_out)

        def draw() -> Tensor:
            return batches.draw(shapes, random)

        self.eval()
        with (
            Run(threads, str(self.device), time_limit, progress) as run,
            run.limit_libraries(),
            _seeded(self.seed, self.device),
        ):
            left = total = sum(steps.values())
            for name, loss in (("basis", basis_loss), ("descriptors", descriptor_loss)):
                if not steps[name]:
                    continue
                seconds, left = run.seconds_left() * steps[name] / left, left - steps[name]
                run.stage(f"Training the {name}", 1 - left / total)
                self.losses[name] += train(
                    getattr(self, name),
                    loss,
                    draw,
                    validator(loss),
                    steps[name],
                    rate,
                    seconds,
                    run,
                )
        return self

    @torch.no_grad()
    def embed(
        self,
        source: Array,
        target: Array,
        *,
        refine: int = _ROUNDS,
        matches: Array | None = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a vector for each point of two clouds, such that partners lie close together.

        Args:
            source: Shape ``(n, 3)``.
            target: Shape ``(m, 3)``.
            refine: Rounds in which even samples of both are matched exactly, and the map between
                the bases is fitted again. The paper has none.
            matches: The true row of ``target`` for each row of ``source``. The map then comes
                from those alone, which rates the basis without the descriptors.
            threads: The most threads to use.
        """
        with Run(threads) as run, run.limit_libraries():
            return self._embed(source, target, whole_number(refine, "refine"), matches, threads)

    def _embed(
        self, source: Array, target: Array, refine: int, matches: Array | None, threads: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        self.eval()
        clouds = [
            torch.tensor(in_unit_ball(cloud(points, name, 3))[None], device=self.device)
            for name, points in (("source", source), ("target", target))
        ]
        ours, theirs = (self.basis(points)[0] for points in clouds)
        if matches is None:
            linear_map = objectives.estimated_map(
                objectives.least_squares(theirs, self.descriptors(clouds[1])[0]),
                objectives.least_squares(ours, self.descriptors(clouds[0])[0]),
            )
            # Even samples pair up one to one, wherever the clouds themselves are dense.
            count = min(len(ours), len(theirs), _REFINING_POINTS) if refine else 0
            if count > 2 * len(linear_map):  # With fewer, any pairs at all could be fitted.
                rows, cols = (farthest_first(x[0].double().cpu().numpy(), count)[0] for x in clouds)
                linear_map = _refined(linear_map, ours[rows], theirs[cols], refine, threads)
        else:
            matches = as_indices(matches, "matches", len(theirs), self.device)
            if matches.shape != (len(ours),):
                raise InputError(
                    f"matches must have shape ({len(ours)},), not {(*matches.shape,)}."
                )
            linear_map = objectives.least_squares(theirs[matches], ours)
        return ours.cpu().numpy(), (theirs @ linear_map).cpu().numpy()

    def match(
        self,
        source: Array,
        target: Array,
        *,
        bijective: bool = False,
        refine: int = _ROUNDS,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> np.ndarray:
        """Return the row of ``target`` for each row of ``source``.

        Args:
            source: Shape ``(n, 3)``.
            target: Shape ``(m, 3)``.
            bijective: Give no two points the same partner, at the least sum of squared distances
                in ``embed``. By default each point takes its nearest.
            refine: Rounds of refinement, as in ``embed``.
            threads: The most threads to use.
            progress: Whether long work shows a bar. By default it does in a terminal.
        """
        ours, theirs = self.embed(source, target, refine=refine, threads=threads)
        if not bijective:
            return KDTree(theirs).query(ours, workers=thread_count(threads))[1]
        check_room(len(ours), len(theirs))
        return match(ours, theirs, device=self.device, threads=threads, progress=progress).cols

    def save(self, path: FilePath) -> None:
        """Write the network atomically.

        Args:
            path: A safetensors file.
        """
        arrays = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        save_model(path, _KIND, arrays, {**self._sizes, "seed": self.seed})

    @classmethod
    def load(cls, path: FilePath, device: Device = None) -> Self:
        """Read a network that ``save`` wrote.

        Args:
            path: The file.
            device: ``"cpu"`` or ``"cuda"``.
        """
        arrays, settings = load_model(path, _KIND)
        network = cls(**settings, device=device)
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return network


def _refined(
    linear_map: Tensor, ours: Tensor, theirs: Tensor, rounds: int, threads: int | None
) -> Tensor:
    """Improve the map under which ``theirs`` lies on ``ours``."""
    for _ in range(rounds):
        pairs = match(ours.cpu(), (theirs @ linear_map).cpu(), threads=threads, progress=False)
        linear_map = objectives.least_squares(theirs[pairs.cols.tolist()], ours)
    return linear_map


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generators, which layers and dropout draw from, and then restore them."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device.index] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield
