"""`link` with its defaults: its F1, its false links, the worth of known links, and its speed."""

import argparse
import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks import registers
from benchmarks.harness import measure, print_row
from benchmarks.registers import f1
from matchless import link

SPLITS = 5
KINDS = "people", "firms", "payments"
# The sizes of the two registers, and the number of draws, for the table of overlaps.
SIZES = {(20, 20): 10, (60, 60): 10, (1000, 1000): 2, (50, 5000): 2, (5000, 5000): 1}


def cases(data):
    found = {kind: getattr(registers, kind)(3000, 7) for kind in KINDS}
    if data:
        products, papers = registers.abt_buy(data), registers.dblp_acm(data)
        found |= {"Abt-Buy": products, "Abt-Buy, names": products.only("name"), "DBLP-ACM": papers}
    return found


def quality(case, **options):
    links = link(case.left, case.right, **options)
    return f1(links.rows, links.cols, case.links), links.threshold


def with_hindsight(case):
    """Return the F1 at the default threshold, and the best at any within four bits of it."""
    default, threshold = quality(case)
    others = (quality(case, threshold=threshold + shift)[0] for shift in (-4, -2, -1, 1, 2, 4))
    return default, max(default, *others)


def despite_duplicates(case):
    (left, right), (mine, theirs) = registers.with_duplicates(case.thinned(2 / 3), 0.6)
    links = link(left, right)
    return f1(mine[links.rows], theirs[links.cols], case.thinned(2 / 3).links)


def true_and_false_links(kind, n, m, share, seed):
    """Count the links where ``share`` of the ``n`` left records are among the ``m`` right ones."""
    common = round(share * n)
    whole = getattr(registers, kind)(n + m - common, seed)
    links = np.random.default_rng(seed).permutation(whole.links)
    case = whole.take(np.sort(links[:n, 0]), np.sort(links[n - common :, 1]))
    found = link(case.left, case.right)
    true = len(set(zip(found.rows, found.cols, strict=True)) & set(map(tuple, case.links)))
    return np.array([true, len(found) - true, common])


def held_out(case, seed):
    """Return the F1 on one half of the links, without and with the other half known."""
    known, hidden = np.array_split(np.random.default_rng(seed).permutation(case.links), 2)
    for given in None, known:
        links = link(case.left, case.right, known=given)
        new = ~np.isin(links.rows, known[:, 0]) & ~np.isin(links.cols, known[:, 1])
        yield f1(links.rows[new], links.cols[new], hidden)


def our_links(left, right):
    links = link(left, right)
    return links.rows, links.cols


def splink_links(left, right):
    """Train and predict with blocking rules made for these people, then link best first."""
    import pandas as pd
    import splink
    from splink import block_on
    from splink import comparison_library as compare

    logging.disable(logging.WARNING)
    rules = [block_on("born"), block_on("first", "last"), block_on("street", "town")]
    rules += [block_on("last", "town"), block_on("first", "street")]
    settings = splink.SettingsCreator(
        link_type="link_only",
        blocking_rules_to_generate_predictions=rules,
        comparisons=[
            *(compare.NameComparison(name) for name in ("first", "last", "town")),
            compare.DateOfBirthComparison("born", input_is_string=False),
            compare.ExactMatch("sex"),
            compare.DamerauLevenshteinAtThresholds("street", [1, 2]),
        ],
    )
    database = splink.DuckDBAPI()
    frames = [pd.DataFrame(side).reset_index(names="unique_id") for side in (left, right)]
    tables = [database.register(f, table_name=name) for f, name in zip(frames, "ab", strict=True)]
    linker = splink.Linker(tables, settings)
    linker.training.estimate_probability_two_random_records_match([block_on("born", "last")], 0.6)
    linker.training.estimate_u_using_random_sampling(1e6, seed=0)
    for rule in rules[:2]:
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict(threshold_match_probability=0.5).as_pandas_dataframe()
    pairs = pairs.sort_values("match_weight", ascending=False)
    pairs = pairs.drop_duplicates("unique_id_l").drop_duplicates("unique_id_r")
    return pairs["unique_id_l"].to_numpy(), pairs["unique_id_r"].to_numpy()


def prepare(method, count):
    method(*registers.people(500, seed=1).thinned(0.5)[:2])  # Loads the code.
    left, right, truth = registers.people(count)
    return lambda: f1(*method(left, right), truth)


def print_quality(settings):
    print_row(
        "Registers",
        "F1",
        "A third of the links",
        "Best threshold",
        "Largest shortfall",
        "With duplicates",
        header=True,
    )
    for name, case in cases(settings.data).items():
        scores = np.array([with_hindsight(case.thinned(2 / 3, seed)) for seed in range(3)])
        cells = (
            quality(case)[0],
            *scores.mean(axis=0),
            np.diff(scores).max(),
            despite_duplicates(case),
        )
        print_row(name, *(f"{cell:.3f}" for cell in cells))


def print_overlap(settings):
    print_row(
        "Registers", "Draws", "No one in common", "5% in common", "All in common", header=True
    )
    for kind in KINDS:
        for (n, m), draws in SIZES.items():
            counts = [
                sum(true_and_false_links(kind, n, m, share, 100 + seed) for seed in range(draws))
                for share in (0, 0.05, 1)
            ]
            cells = (
                f"{true:,} of {of:,}; " * bool(of) + f"{false:,} false"
                for true, false, of in counts
            )
            print_row(f"{kind.title()}, {n:,} × {m:,}", draws, *cells)


def print_known(settings):
    print_row("Registers", "Without", "With half known", "Splits won", "Splits lost", header=True)
    for name, case in cases(settings.data).items():
        scores = np.array([list(held_out(case, seed)) for seed in range(SPLITS)])
        won, lost = (np.count_nonzero(sign * np.diff(scores) > 0) for sign in (1, -1))
        print_row(name, *(f"{score:.3f}" for score in scores.mean(axis=0)), won, lost)


def print_speed(settings):
    print_row("People a side", "Method", "Time, memory", "F1", header=True)
    methods = {"`link`, with no blocking": our_links}
    if find_spec("splink") and not settings.alone:
        methods["Splink"] = splink_links
    for count in settings.people:
        for name, method in methods.items():
            run = measure(prepare, method, count, limit=600)
            print_row(f"{count:,}", name, run, "" if run.failure else f"{run.value:.3f}")


def main(arguments):
    parts = {
        "quality": print_quality,
        "overlap": print_overlap,
        "known": print_known,
        "speed": print_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="A folder with linkage/ in it.")
    parser.add_argument(
        "--people", type=int, nargs="+", default=[1000, 200_000], help="A side, for the speed."
    )
    parser.add_argument("--alone", action="store_true", help="Leave the peer out.")
    settings = parser.parse_args(arguments)
    parts[settings.part](settings)
