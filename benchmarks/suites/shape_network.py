"""The shape experiment of "Kissing to Find a Match", on remeshed FAUST.

The network trains on the first 80 shapes, which are eight people in ten poses. It is tested on
pairs of the last 20, which are two other people, with all their vertices and no rotation.
"""

import argparse
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import print_row
from benchmarks.shapes import contest
from benchmarks.shapes.meshes import error, remeshed
from benchmarks.shapes.rivals import pyfm_matches

TRAINING_SHAPES, SHAPES = 80, 100
TIMED_STEPS = 20


def fit_options(form):
    return {"form": "stochastic", "k": int(form)} if form.isdigit() else {"form": form}


def step_milliseconds(form, poses, settings):
    """Time a step of the basis, with nothing else running."""
    from matchless.shapes import ShapeNetwork

    network = ShapeNetwork(width=settings.width, device=settings.device)
    fit = partial(network.fit, poses, descriptor_steps=0, **fit_options(form))
    fit(basis_steps=2)
    start = time.perf_counter()
    fit(basis_steps=TIMED_STEPS)
    return 1000 * (time.perf_counter() - start) / TIMED_STEPS


def predictions(form, poses, cases, settings):
    """Train a network. Return its steps, its matches, and their errors with and without help."""
    from matchless.costs.retrieval import top_k
    from matchless.shapes import ShapeNetwork

    def nearest(ours, theirs):
        """The nearest row has the greatest x·y − y·y / 2."""
        extended = np.c_[ours, np.ones(len(ours))], np.c_[theirs, -np.square(theirs).sum(1) / 2]
        return top_k(*extended, 1, threads=1)[0][:, 0]

    network = ShapeNetwork(width=settings.width, device=settings.device).fit(
        poses,
        basis_steps=settings.steps,
        descriptor_steps=3 * settings.steps,
        threads=1,
        time_limit=settings.time_limit,
        **fit_options(form),
    )
    matches, errors = [], []
    for source, target in cases:
        embed = partial(network.embed, refine=0, threads=1)
        matches.append(nearest(*embed(source.vertices, target.vertices)))
        # The true map is known only at the marks. Other vertices take that of the nearest mark.
        truth = target.marks[nearest(source.vertices, source.vertices[source.marks])]
        ideal = nearest(*embed(source.vertices, target.vertices, matches=truth))
        errors.append(error(source, target, [matches[-1], ideal]))
    return sum(map(len, network.losses.values())), matches, np.mean(errors, axis=0)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("remeshed", type=Path, help="Ren et al.'s Dataset folder.")
    parser.add_argument("--forms", nargs="+", default=["1", "10", "100", "full", "streamed"])
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--steps", type=int, default=1000, help="Descriptors take 3 times as many.")
    parser.add_argument("--time-limit", type=float, help="For training each network.")
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="Processes to use.")
    settings = parser.parse_args(arguments)

    shapes = [remeshed(settings.remeshed, "faust", f"tr_reg_{i:03}") for i in range(SHAPES)]
    # The marks crowd on the face and the hands. One for each vertex is about as even as a mesh.
    places = np.unique(shapes[0].marks, return_index=True)[1]
    poses = np.array([shape.vertices[shape.marks[places]] for shape in shapes[:TRAINING_SHAPES]])
    cases = list(itertools.permutations(shapes[TRAINING_SHAPES:], 2))
    cases = [cases[i] for i in np.random.default_rng(0).permutation(len(cases))[: settings.pairs]]

    times = [step_milliseconds(form, poses, settings) for form in settings.forms]
    workers = min(settings.jobs, len(settings.forms))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        train = partial(predictions, poses=poses, cases=cases, settings=settings)
        trained = pool.map(train, settings.forms)
        columns = "A step of the basis", "Steps", "Unrefined", "With the true map"
        print_row("Method", *columns, *contest.COLUMNS, header=True)
        untrained = {"match_shapes": contest.on_meshes}
        if find_spec("pyFM"):
            untrained["pyFM"] = pyfm_matches
        for name, method in untrained.items():
            results = contest.scores(method, cases, max(settings.jobs - workers, 1))
            print_row(name, *[""] * len(columns), *contest.cells(results))
        trained = list(trained)
    for form, spent, (steps, matches, errors) in zip(settings.forms, times, trained, strict=True):
        started = [(*case, initial) for case, initial in zip(cases, matches, strict=True)]
        results = contest.scores(contest.on_meshes, started, settings.jobs)
        name = f"k = {form}" if form.isdigit() else form
        print_row(name, f"{spent:.0f} ms", steps, *errors.round(4), *contest.cells(results))
