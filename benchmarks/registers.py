"""Pairs of registers with known links: generated ones of several kinds, and public ones."""

from typing import NamedTuple

import numpy as np

from matchless.files.tables import read_table

LETTERS = list("abcdefghijklmnopqrstuvwxyz")
SYLLABLES = [c + v + e for c in "bdfghjklmnprstvwz" for v in "aeiou" for e in ("", "n", "r", "s")]


class Registers(NamedTuple):
    """Two mappings of columns, and the left and right position of each true link."""

    left: dict
    right: dict
    links: np.ndarray

    def take(self, rows, cols):
        """Return some records of each register, and the links that remain."""
        sides, ends = [], []
        for side, kept, end in zip(self[:2], (rows, cols), self.links.T, strict=True):
            sides.append({name: values[kept] for name, values in side.items()})
            places = np.full(len(next(iter(side.values()))), -1)
            places[kept] = np.arange(len(kept))
            ends.append(places[end])
        links = np.column_stack(ends)
        return Registers(*sides, links[(links >= 0).all(1)])

    def only(self, *names):
        """Return some columns."""
        return Registers(*({name: side[name] for name in names} for side in self[:2]), self.links)

    def thinned(self, share, seed=0, both=True):
        """Break ``share`` of the links by removing a record: of either side, or of the right."""
        rng = np.random.default_rng(seed)
        broken = rng.permutation(self.links)[: round(share * len(self.links))]
        half = len(broken) // 2 if both else 0
        n, m = (len(next(iter(side.values()))) for side in self[:2])
        return self.take(
            np.setdiff1d(np.arange(n), broken[:half, 0]),
            np.setdiff1d(np.arange(m), broken[half:, 1]),
        )


def with_duplicates(case, share, seed=0):
    """Repeat ``share`` of each register's records, with typing errors and gaps in their text.

    Returns the two registers, and for each the record of ``case`` that each of its rows stands for.
    """
    rng, sides, origins = np.random.default_rng(seed), [], []
    for side in case[:2]:
        count = len(next(iter(side.values())))
        rows = np.r_[np.arange(count), np.flatnonzero(rng.random(count) < share)]
        sides.append({name: values[rows] for name, values in side.items()})
        for values in sides[-1].values():
            texts = [row for row in range(count, len(rows)) if isinstance(values[row], str)]
            if texts:
                values[texts] = mistyped(rng, values[texts], 0.4, empty=0.03)
        origins.append(rows)
    return sides, origins


def f1(rows, cols, links):
    """Return the F1 of the links made, against the true ``links``."""
    made = set(zip(rows.tolist(), cols.tolist(), strict=True))
    return 2 * len(made & set(map(tuple, links.tolist()))) / max(len(made) + len(links), 1)


def _words(rng, count, kinds, syllables=(2, 4)):
    """Draw from ``kinds`` made-up words, of which the commonest has a share of a few per cent."""
    lengths = rng.integers(*syllables, kinds)
    parts = rng.integers(len(SYLLABLES), size=(kinds, syllables[1])).tolist()
    words = ["".join(SYLLABLES[s] for s in p[:k]) for p, k in zip(parts, lengths, strict=True)]
    shares = 1 / (np.arange(kinds) + 5)
    return np.array(words, object)[rng.choice(kinds, count, p=shares / shares.sum())]


def _digits(rng, count, length):
    return rng.integers(10 ** (length - 1), 10**length, count).astype(str).astype(object)


def mistyped(rng, texts, share, empty=0.0):
    """Drop, add, change or swap a character in ``share`` of the texts, and leave some empty."""
    texts = texts.copy()
    for row in np.flatnonzero(rng.random(len(texts)) < share):
        text, at = texts[row], rng.integers(len(texts[row]))
        new = str(rng.integers(10)) if text[at].isdigit() else LETTERS[rng.integers(26)]
        edits = text[at + 1 : at + 2], new + text[at : at + 2], new + text[at + 1 : at + 2]
        texts[row] = text[:at] + [*edits, text[at : at + 2][::-1]][rng.integers(4)] + text[at + 2 :]
    texts[rng.random(len(texts)) < empty] = None
    return texts


def _shuffled(rng, left, right):
    count = len(next(iter(left.values())))
    whole = Registers(left, right, np.tile(np.arange(count)[:, None], 2))
    return whole.take(np.arange(count), rng.permutation(count))


def people(count, seed=0, couples=False):
    """People in households, with typing errors, gaps, swapped names, wrong dates and moves."""
    rng = np.random.default_rng(seed)
    homes = np.arange(count) // 2 if couples else rng.integers(count // 2 + 1, size=count)
    left = {
        "first": _words(rng, count, 2000, (2, 3)),
        "last": _words(rng, count, 30_000)[homes],
        "born": np.datetime64("1935-01-01") + rng.integers(30_000, size=count),
        "sex": rng.choice(np.array(["f", "m"], object), count),
        "street": (_digits(rng, count, 2) + " " + _words(rng, count, 5000) + " road")[homes],
        "town": _words(rng, count, 500)[homes],
    }
    right = dict(left)
    moved = np.where(rng.random(count) < 0.1, rng.integers(count, size=count), np.arange(count))
    for name, rows in ("first", ...), ("last", ...), ("street", moved), ("town", moved):
        right[name] = mistyped(rng, left[name][rows], 0.25, empty=0.04)
    swapped = rng.random(count) < 0.03
    right["first"][swapped], right["last"][swapped] = (
        right["last"][swapped],
        right["first"][swapped],
    )
    right["born"] = left["born"] + rng.choice([0, 1, -10, 365], count, p=[0.88, 0.04, 0.04, 0.04])
    right["born"][rng.random(count) < 0.04] = np.datetime64("NaT")
    return _shuffled(rng, left, right)


def firms(count, seed=0):
    """Firms whose legal forms and trades are written differently in the two registers."""
    rng = np.random.default_rng(seed)
    names, trades = _words(rng, count, count), rng.integers(40, size=count)
    spellings = ["".join(rng.choice(SYLLABLES, 3)) for _ in range(80)]
    ours, theirs = np.array(spellings, object).reshape(2, 40)[:, trades]
    forms = np.array([["Limited", "Ltd."], ["Incorporated", "Inc"], ["Company", "& Co"]], object)
    form, towns = forms[rng.integers(3, size=count)], _words(rng, count, 100)
    staff = np.exp(rng.normal(3, 1.5, count))
    left = {"name": names + " " + ours + " " + form[:, 0], "town": towns, "staff": staff.round()}
    right = {
        "name": mistyped(rng, names, 0.3) + " " + theirs + " " + form[:, 1],
        "town": mistyped(rng, towns, 0.1, empty=0.2),
        "staff": (staff * np.exp(rng.normal(0, 0.2, count))).round(),
    }
    return _shuffled(rng, left, right)


def payments(count, seed=0):
    """Invoices and bank entries, with no text: amounts less a fee at times, some days later."""
    rng = np.random.default_rng(seed)
    amounts = np.exp(rng.normal(5, 1.2, count)).round(2)
    days = np.datetime64("2024-01-01") + rng.integers(730, size=count)
    fees = np.where(rng.random(count) < 0.3, rng.uniform(0, 0.01, count), 0)
    right = {"amount": (amounts * (1 - fees)).round(2), "day": days + rng.poisson(2, count)}
    return _shuffled(rng, {"amount": amounts, "day": days}, right)


def _read(folder, files, names, truth):
    tables = [read_table(folder / file) for file in files]
    places = [{name: row for row, name in enumerate(table.text("id"))} for table in tables]
    ends = [[places[side][name] for name in truth.text(side)] for side in (0, 1)]
    sides = [{name: table[name].values() for name in names} for table in tables]
    return Registers(*sides, np.column_stack(ends))


def abt_buy(data):
    """Two shops' products, in the one-to-one subset (Köpcke, Thor and Rahm 2010)."""
    folder, names = data / "linkage" / "abt-buy", ["name", "description", "price"]
    return _read(folder, ["abt.csv", "buy.csv"], names, read_table(folder / "gt.csv"))


def dblp_acm(data):
    """Two bibliographies (Köpcke, Thor and Rahm 2010)."""
    folder, names = data / "linkage" / "dblp-acm", ["title", "authors", "venue", "year"]
    truth = read_table(folder / "DBLP-ACM_perfectMapping.csv", header=False)
    return _read(folder, ["DBLP2.csv", "ACM.csv"], names, truth)
