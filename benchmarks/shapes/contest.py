"""Scoring ways of matching shapes, over many pairs and in several processes."""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.shapes.meshes import creature, error
from matchless.shapes import match_shapes

FAILED = 0.05  # Every map that swaps left and right, or two limbs, has a greater error.
COLUMNS = "Mean error", "Median", f"Pairs over {FAILED}", "Seconds"


def on_meshes(source, target):
    shapes = source.vertices, target.vertices, source.faces, target.faces
    return match_shapes(*shapes, threads=1)


def on_clouds(source, target):
    return match_shapes(source.vertices, target.vertices, threads=1)


@cache
def _warm_up(method):
    method(creature(0), creature(1))


def _score(method, source, target):
    with warnings.catch_warnings(action="ignore"):
        _warm_up(method)
        with threadpool_limits(1):
            start = time.process_time()
            matches = method(source, target)
            seconds = time.process_time() - start
    return error(source, target, matches), seconds


def scores(method, cases, jobs):
    """Return each case's error and CPU seconds, on one thread. A case is a method's arguments."""
    if jobs == 1:
        return np.array([_score(method, *case) for case in cases])
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return np.array([job.result() for job in [pool.submit(_score, method, *c) for c in cases]])


def error_cells(errors):
    """Return the cells under the first three ``COLUMNS``."""
    failures = f"{(errors > FAILED).sum()} of {len(errors)}"
    return f"{errors.mean():.4f}", f"{np.median(errors):.4f}", failures


def cells(results):
    """Return what ``scores`` gave as the cells under ``COLUMNS``."""
    errors, seconds = results.T
    return *error_cells(errors), f"{seconds.mean():.2f}"
