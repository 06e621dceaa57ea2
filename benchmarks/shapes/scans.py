"""Pairs of scans that lie in their true poses: real ones, and simulated views of known shapes."""

import itertools
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.shapes.meshes import remeshed

SURFACE_POINTS = 400_000
PIXELS = 200


def overlap(source, target):
    """Return the share of the source within 3.5% of the target's radius: 2 mm on the bunny."""
    near = 0.035 * np.sqrt(target.var(0).sum())
    return np.mean(KDTree(target).query(source[::20], distance_upper_bound=near)[0] < near)


def bunny(data: Path, random):
    """Yield ordered pairs of the Stanford bunny's scans, whole at first and then cut down."""
    with np.load(data / "meshes/bunny_scans.npz") as file:
        poses = {name: file[f"{name}_pose"] for name in file if not name.endswith("_pose")}
        scans = [file[name] @ pose[:3, :3].T + pose[:3, 3] for name, pose in poses.items()]
    yield from itertools.permutations(scans, 2)
    for source, target in itertools.cycle(itertools.permutations(scans, 2)):
        direction = random.normal(size=3)
        yield _cut(source, direction, 0.8), _cut(target, -direction, 0.8)


def _cut(points, direction, share):
    return points[points @ direction < np.quantile(points @ direction, share)]


def on_triangles(vertices, faces, random):
    """Return points spread uniformly over a mesh."""
    corners = vertices[faces]
    areas = np.linalg.norm(np.cross(*(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)), axis=1)
    corners = np.repeat(corners, random.multinomial(SURFACE_POINTS, areas / areas.sum()), axis=0)
    return (random.dirichlet([1, 1, 1], SURFACE_POINTS)[:, None] @ corners)[:, 0]


def lump(random):
    """Return points on a smooth and nearly round shape."""
    rays = random.normal(size=(SURFACE_POINTS, 3)).astype(np.float32)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    waves = rays @ (2.5 * random.normal(size=(3, 12))) + np.arange(12)
    return rays * (1 + 0.06 * np.sin(waves, dtype=np.float32).sum(1, keepdims=True))


def blocks(random):
    """Return points on a floor with boxes on it: planes and edges, as in a room."""
    sizes = np.r_[[[2, 2, 0]], random.uniform(0.15, 0.6, (9, 3))]
    areas = sizes[:, [1, 2, 0]] * sizes[:, [2, 0, 1]]
    counts = random.multinomial(SURFACE_POINTS, areas.ravel() / areas.sum()).reshape(-1, 3)
    parts = []
    for size, on_axes in zip(sizes, counts, strict=True):
        points = random.random((on_axes.sum(), 3))
        fixed = np.arange(len(points)), np.repeat([0, 1, 2], on_axes)
        points[fixed] = points[fixed].round()
        turn = Rotation.from_rotvec([0, 0, random.uniform(0, np.pi)])
        place = [*random.uniform(-0.7, 0.7, 2), 0] if size[2] else 0
        parts.append(turn.apply((points - [0.5, 0.5, 0]) * size) + place)
    return np.vstack(parts)


def figure(folder: Path, random):
    """Return points on one of TOSCA's animals and people."""
    names = sorted(path.stem for path in (folder / "TOSCA_Isometric/vtx_5k").glob("*.off"))
    shape = remeshed(folder, "tosca", random.choice(names))
    return on_triangles(shape.vertices, shape.faces, random)


def view(surface, camera: Rotation, noise, random):
    """Return the nearest point in each pixel, with noise in depth as a share of the radius."""
    seen, radius = camera.apply(surface), np.sqrt(surface.var(0).sum())
    pixels = ((seen[:, :2] - seen[:, :2].min(0)) * PIXELS / (3 * radius)).astype(int)
    pixels = pixels[:, 0] * (pixels[:, 1].max() + 1) + pixels[:, 1]
    depths = np.full(pixels.max() + 1, -np.inf)
    np.maximum.at(depths, pixels, seen[:, 2])
    seen = seen[seen[:, 2] == depths[pixels]]
    seen[:, 2] += noise * radius * random.normal(size=len(seen))
    return camera.inv().apply(seen)


def views(make_surface, random):
    """Yield two views from above of one new surface after another, with some noise and strays."""
    while True:
        surface, noise = make_surface(random), random.choice([0.001, 0.003, 0.006])
        heading, scans = random.uniform(0, 360), []
        for turn in (0, random.uniform(50, 110)):
            camera = Rotation.from_euler("zx", [heading + turn, -60], degrees=True)
            scan = view(surface, camera, noise, random)
            scan = _cut(scan, random.normal(size=3), 0.9)
            strays = random.uniform(scan.min(0), scan.max(0), (len(scan) // 100, 3))
            scans.append(np.vstack([scan, strays]))
        yield tuple(scans)


def outlines(random):
    """Yield two noisy arcs of one smooth closed curve after another."""
    while True:
        waves = np.arange(2, 9)[:, None]
        sizes, phases = random.normal(0, 0.5, 7) / waves[:, 0], random.uniform(0, 7, (7, 1))
        noise, length, arcs = random.choice([0.001, 0.003, 0.01]), random.uniform(4, 5), []
        for start in (0, 2 * np.pi - length):
            angles = random.uniform(start, start + length, random.choice([400, 1000, 3000]))
            radii = 1 + sizes @ np.sin(waves * angles + phases)
            points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
            arcs.append(points + random.normal(0, noise, points.shape))
        yield tuple(arcs)


def rooms(dimensions, random):
    """Yield what a laser sees from two places in one room with cupboards after another."""
    square = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
    while True:
        sizes = np.r_[[random.uniform(3, 6, 2)], random.uniform(0.2, 0.6, (8, 2))]
        corners = sizes[:, :1] * square.real + 1j * sizes[:, 1:] * square.imag
        places = random.uniform(-1, 1, (200, 2)) * sizes[0] @ [1, 1j]
        corners[1:] = corners[1:] * np.exp(1j * random.uniform(0, 7, (8, 1))) + places[:8, None]
        clear = 0.8 * places[abs(0.8 * places[:, None] - places[:8]).min(1) > 1]
        yield tuple(_laser_scan(corners, place, dimensions, random) for place in clear[:2])


def _laser_scan(corners, place, dimensions, random):
    """Return where beams over 270° meet upright polygons or the floor, with 1 cm of noise.

    In three dimensions the laser is 1.5 m above the floor, and has 40 rows of beams.
    """
    count, slopes = (1080, [0.0]) if dimensions == 2 else (500, np.linspace(-0.7, 0.2, 40))
    beams = np.exp(1j * (random.uniform(0, 7) + np.linspace(0, 1.5 * np.pi, count)))
    # These are each side's ends, as seen along each beam.
    first, second = (
        (c.ravel() - place) / beams[:, None] for c in (corners, np.roll(corners, 1, 1))
    )
    ranges = (first.real * second.imag - second.real * first.imag) / (second.imag - first.imag)
    ranges = np.where((first.imag * second.imag < 0) & (ranges > 0), ranges, np.inf).min(1)
    slopes = np.array(slopes)[:, None]
    ranges = np.minimum(ranges, 1.5 / np.maximum(-slopes, 1e-9))
    ranges += random.normal(0, 0.01, ranges.shape)
    ground = (place + beams * ranges).ravel()
    return np.column_stack([ground.real, ground.imag, (slopes * ranges).ravel()])[:, :dimensions]
