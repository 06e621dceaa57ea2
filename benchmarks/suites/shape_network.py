"""The shape experiment of "Kissing to Find a Match", on remeshed FAUST.

The network trains on the first 80 shapes, which are eight people in ten poses. It is tested on
pairs of the last 20, which are two other people, with all their vertices and no rotation. The
default sizes suit a CPU with bfloat16 instructions.
"""

import argparse
import itertools
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.harness import print_row
from benchmarks.shapes import contest
from benchmarks.shapes.meshes import remeshed, scored_marks
from matchless.costs.retrieval import top_k
from matchless.runtime.run import Run
from matchless.shapes import ShapeNetwork, geodesic_error
from matchless.shapes.spectral.matching import match_surfaces
from matchless.shapes.spectral.surface import as_surface

TRAINING_SHAPES, SHAPES = 80, 100
TIMED_STEPS = 4
REFITS = 10  # The default of ShapeNetwork.match.
UNTRAINED = "untrained"


def title(form):
    return f"k = {form}" if form.isdigit() else form.capitalize()


def fit(network, form, poses, settings, **options):
    options |= {"form": "stochastic", "k": int(form)} if form.isdigit() else {"form": form}
    variation = {"max_angle": settings.max_angle, "bend": settings.bend}
    return network.fit(poses, bfloat16=not settings.float32, threads=1, **variation, **options)


def step_time(form, poses, points, settings):
    """Time a step of the basis. That of the descriptors does not depend on the form."""
    network = ShapeNetwork(width=settings.width, device=settings.device)
    steps = partial(fit, network, form, poses[:8], settings, points=points, descriptor_steps=0)
    steps(basis_steps=1)
    start = time.perf_counter()
    steps(basis_steps=TIMED_STEPS)
    return f"{1000 * (time.perf_counter() - start) / TIMED_STEPS:.0f} ms"


def trained(form, poses, settings):
    """Return a trained network, from the folder of kept ones if it is there."""
    path = settings.keep and settings.keep / f"{form}.safetensors"
    if path and path.exists():
        return ShapeNetwork.load(path, settings.device)
    network = ShapeNetwork(width=settings.width, device=settings.device)
    steps = {"basis_steps": settings.steps, "descriptor_steps": 3 * settings.steps}
    fit(network, form, poses, settings, points=settings.points, **steps)
    if path:
        network.save(path)
    return network


def nearest(ours, theirs):
    """Return the nearest row of ``theirs``, which has the greatest x·y − y·y / 2."""
    extended = np.c_[ours, np.ones(len(ours))], np.c_[theirs, -np.square(theirs).sum(1) / 2]
    return top_k(*extended, 1, threads=1)[0][:, 0]


def remember_outputs(pointnet):
    """Make a PointNet compute each shape once, since every shape is in many pairs."""
    forward, outputs = pointnet.forward, {}

    def remembered(points):
        if (key := points.cpu().numpy().tobytes()) not in outputs:
            outputs[key] = forward(points)
        return outputs[key]

    pointnet.forward = remembered


class TestSet:
    """Pairs of shapes. What depends on one shape alone is computed once."""

    def __init__(self, shapes, pairs):
        every = list(itertools.permutations(range(len(shapes)), 2))
        self.shapes, self.pairs = shapes, np.random.default_rng(0).permutation(every)[:pairs]
        self.surface, self.distances = cache(self._surface), cache(self._distances)

    def _surface(self, index, cloud):
        shape = self.shapes[index]
        return as_surface(shape.vertices, None if cloud else shape.faces, shape.name)

    def _distances(self, index):
        """Return the error of sending each scored place to each vertex."""
        shape, truth = self.shapes[index], scored_marks(self.shapes[index])
        everywhere = np.arange(len(shape.vertices))[:, None].repeat(len(truth), 1)
        return geodesic_error(shape.vertices, shape.faces, everywhere, truth)

    def errors(self, maps):
        """Return the error of each pair's map."""
        errors = []
        for (i, j), matches in zip(self.pairs, maps, strict=True):
            predicted = matches[scored_marks(self.shapes[i])]
            errors.append(self.distances(j)[predicted, np.arange(len(predicted))].mean())
        return np.array(errors)

    def predicted(self, network, refine=0, true_map=False):
        """Yield the network's maps, with the map between bases from descriptors or the truth."""
        for i, j in self.pairs:
            source, target, truth = self.shapes[i], self.shapes[j], None
            if true_map:  # It is known at the marks. Other vertices take that of the nearest mark.
                truth = target.marks[nearest(source.vertices, source.vertices[source.marks])]
            clouds = source.vertices, target.vertices
            yield nearest(*network.embed(*clouds, refine=refine, matches=truth, threads=1))

    def refined(self, maps, cloud):
        """Yield what ``match_shapes`` makes of each map. ``None`` leaves it to search."""
        with Run(1, seed=0) as run, run.limit_libraries(), warnings.catch_warnings(action="ignore"):
            for (i, j), initial in zip(self.pairs, maps, strict=True):
                surfaces = self.surface(i, cloud), self.surface(j, cloud)
                yield match_surfaces(*surfaces, initial, False, run)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("remeshed", type=Path, help="Ren et al.'s Dataset folder.")
    forms = [UNTRAINED, "1", "10", "100", "full", "streamed"]
    parser.add_argument("--forms", nargs="+", default=forms, help="A number is the stochastic k.")
    parser.add_argument("--width", type=int, default=24, help="The paper's is 64.")
    parser.add_argument("--points", type=int, default=256, help="The paper's are 1,000.")
    parser.add_argument("--steps", type=int, default=2500, help="Descriptors take 3 times as many.")
    parser.add_argument("--max-angle", type=float, default=15, help="The paper's is 180.")
    parser.add_argument("--bend", type=float, default=10, help="The paper's is 0.")
    parser.add_argument("--float32", action="store_true", help="For a CPU without bfloat16.")
    parser.add_argument("--device")
    parser.add_argument("--keep", type=Path, help="A folder in which networks are kept and reused.")
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--clouds", action="store_true", help="Refine without the faces.")
    parser.add_argument("--time-steps", type=int, nargs="+", help="Only time, at these points.")
    settings = parser.parse_args(arguments)

    count = 8 if settings.time_steps else SHAPES
    shapes = [remeshed(settings.remeshed, "faust", f"tr_reg_{i:03}") for i in range(count)]
    # The marks crowd on the face and the hands. One for each vertex is about as even as a mesh.
    places = np.unique(shapes[0].marks, return_index=True)[1]
    poses = np.array([shape.vertices[shape.marks[places]] for shape in shapes[:TRAINING_SHAPES]])
    if sizes := settings.time_steps:
        print_row("Form", *(f"{points:,} points" for points in sizes), header=True)
        for form in (form for form in settings.forms if form != UNTRAINED):
            print_row(title(form), *(step_time(form, poses, points, settings) for points in sizes))
        return

    tests = TestSet(shapes[TRAINING_SHAPES:], settings.pairs)
    columns = "Network alone", "Refitted", "True map", "Refined", *contest.COLUMNS[1:3]
    print_row("Form", *columns, header=True)
    for form in settings.forms:
        maps, alone = [None] * len(tests.pairs), ["", "", ""]
        if form != UNTRAINED:
            network = trained(form, poses, settings)
            remember_outputs(network.basis)
            remember_outputs(network.descriptors)
            maps = list(tests.predicted(network))
            others = tests.predicted(network, REFITS), tests.predicted(network, true_map=True)
            alone = [f"{tests.errors(own).mean():.4f}" for own in (maps, *others)]
        errors = tests.errors(tests.refined(maps, settings.clouds))
        print_row(title(form), *alone, *contest.error_cells(errors))
