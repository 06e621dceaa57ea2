"""Small stand-ins for the files that the manual's commands read, by file name.

A page whose snippets do not write a file themselves needs an entry here.
"""

from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from scipy.spatial import ConvexHull

from matchless.files.meshes import Mesh, write_mesh

ROOMS, DEPARTMENTS = ["A1", "A2", "B1", "B2"], ["reception", "lab", "ward", "store"]
NAMES = "Maria Mark Martin Anna Hanna Nina Marina Karin Tina Timo"


def table(path, **columns):
    frame = pl.DataFrame(columns)
    writers = {".xlsx": frame.write_excel, ".parquet": frame.write_parquet}
    writers.get(path.suffix, frame.write_csv)(path)


def lines(path, values):
    path.write_text("".join(f"{value}\n" for value in values))


def people(path, random, n):
    numbers = {name: random.integers(30, 50, n) for name in ("age", "educ", "income")}
    names, sex = [f"{path.stem}{k}" for k in range(n)], random.choice(["f", "m"], n)
    table(path, name=names, sex=sex, treated=random.random(n) < 0.3, **numbers)


def their_pairs(path, random):
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    sides = pl.read_csv("cases.csv"), pl.read_csv("controls.csv")
    rows, cols = linear_sum_assignment(cdist(*(s["age", "educ"] for s in sides), "sqeuclidean"))
    table(path, case=sides[0]["name"][rows], control=sides[1]["name"][cols])


def places(path, random, n, **columns):
    table(path, lat=random.uniform(50, 53, n), lon=random.uniform(7, 12, n), **columns)


def labelled(path, random, rows, cols):
    table(path, id=rows, **{name: random.integers(1, 9, len(rows)) for name in cols})


def register(path, random, column):
    names = [f"{first} {last}son" for first in NAMES.split() for last in NAMES.split()[:3]]
    born = np.datetime64("1950-01-01") + 400 * np.arange(len(names))
    table(path, id=np.arange(len(names)), **{column: names}, born=born)


def graph(path, random):
    edges = np.triu(np.random.default_rng(0).random((12, 12)) < 0.3, 1)
    sparse.save_npz(path, sparse.csr_array(1.0 * (edges | edges.T)))


def lumpy_ball(path, random):
    """The same lopsided surface each time, turned at random."""
    shape = np.random.default_rng(0)
    directions = shape.normal(size=(600, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = 1 + 0.6 * np.exp(8 * (directions @ directions[:6].T - 1)) @ shape.random(6)
    angle = random.random()
    turn = [[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
    points = directions * radii[:, None] * [1.5, 1, 0.7] @ turn
    write_mesh(path, Mesh(points, ConvexHull(directions).simplices))


def loans(path, random):
    readers = np.arange(300) % 30
    books = readers % 3 + 3 * random.integers(10, size=300)
    table(path, reader=[f"r{k}" for k in readers], book=[f"b{k}" for k in books])


BOOKS = [f"b{k}" for k in range(30)]
MAKERS = {
    "cases.csv": lambda path, random: people(path, random, 20),
    "controls.csv people.csv": lambda path, random: people(path, random, 200),
    "their-pairs.csv": their_pairs,
    "costs.csv": lambda path, random: np.savetxt(path, random.random((3, 4)), delimiter=","),
    "costs.npy": lambda path, random: np.save(path, random.random((5, 5))),
    "supply.txt": lambda path, random: lines(path, [5, 3, 4]),
    "demand.txt": lambda path, random: lines(path, [2, 2, 3, 1]),
    "depots.csv": lambda path, random: places(path, random, 2, name=["a", "b"], supply=[2, 2]),
    "customers.csv": lambda path, random: places(path, random, 4, name=ROOMS, demand=[1] * 4),
    "shops.csv": lambda path, random: places(path, random, 200),
    "clinic.csv": lambda path, random: register(path, random, "name"),
    "census.xlsx": lambda path, random: register(path, random, "person"),
    "tai50b.dat": lambda path, random: lines(path, [6, *random.integers(9, size=72)]),
    "trips.csv": lambda path, random: labelled(path, random, DEPARTMENTS, DEPARTMENTS),
    "metres.csv": lambda path, random: labelled(path, random, ROOMS, ROOMS),
    "rent.csv": lambda path, random: labelled(path, random, DEPARTMENTS, ROOMS),
    "first.npz second.npz": graph,
    "scan.ply reference.ply sitting.off standing.off": lumpy_ball,
    "loans.csv later.parquet": loans,
    "books.csv": lambda path, random: table(path, book=BOOKS, genre=["crime", "art", "law"] * 10),
    "in_stock.txt": lambda path, random: lines(path, BOOKS[:20]),
    "names.txt test.txt": lambda path, random: lines(path, random.choice(NAMES.split(), 100)),
    "prefixes.txt": lambda path, random: lines(path, ["Ma", "An"]),
}


def make_inputs(words):
    """Write each file that a command names, unless it is there already."""
    for word in words:
        for names, make in MAKERS.items():
            if word in names.split() and not Path(word).exists():
                make(Path(word), np.random.default_rng(list(word.encode())))
