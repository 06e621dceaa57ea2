"""Weighted automata: Hankel ranks, counting speed, text, and the PAutomaC and SPiCe competitions.

Without --ptb, the parts on text use generated sentences. The others need --data or --tags.
"""

import argparse
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.harness import measure, peak_mb, print_row
from benchmarks.ngrams import kneser_ney_bits, numpy_structural_rank
from examples.hankel_bases import load_text
from matchless import automata
from matchless.automata import Hankel
from matchless.automata.memory import TooLargeError
from matchless.files import sequences as files
from matchless.files.text import read_text

# Problem: the rank of its true model.
PAUTOMAC = {1: 40, 3: 25, 14: 15, 39: 6, 42: 6}
PUBLISHED_NDCG = {4: 0.5928, 8: 0.6356, 11: 0.4998, 13: 0.5441}


def timed(function, *arguments, **options):
    """Return a result, and its wall and CPU seconds as text."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return result, f"{time.perf_counter() - wall:.3g} s ({time.process_time() - cpu:.3g} CPU)"


def sequences_of(path):
    return files.read_sequences(path).sequences


def ranks(options):
    """The supplement's Table 1, for the data at hand."""
    sets = {
        f"SPiCe {n}": sequences_of(options.data / f"sequences/spice/{n}.spice.train.xz")
        for n in (4, 8, 13)
    }
    if options.ptb:
        sets["Penn Treebank"] = [f"{line}_" for line in load_text(options.ptb)[0]]
    novel = read_text(options.data / "sequences/war_and_peace/warpeace_input.txt.xz")
    novel = "\ufeff" + novel.replace("\n", "\r\n")  # As distributed: 84 distinct characters.
    sets["War and Peace"] = novel[: len(novel) * 8 // 10]
    print_row("Data", "Size", "Structural rank", "Numeric rank of the block", "Time", header=True)
    for name, sequences in sets.items():
        hankel = Hankel.from_sequences(sequences, 7, markers=not isinstance(sequences, str))
        try:
            basis = automata.select_basis(hankel, "shifted-matching")
            rank, seconds = timed(hankel.numeric_rank, basis)
        except TooLargeError:
            rank, seconds = "too large", ""
        print_row(name, hankel.size, hankel.structural_rank, rank, seconds)


def tags(options):
    """Table 1's row for Penn Treebank tags, on CoNLL-2000's sections of it as a stand-in."""
    universal = dict(line.split() for line in read_text(options.tags / "en-ptb.map").splitlines())
    sentences = read_text(options.tags / "train.txt").strip().split("\n\n")
    tagged = [[universal[line.split()[1]] for line in each.splitlines()] for each in sentences]
    hankel = Hankel.from_sequences(tagged, 5)
    rank = hankel.numeric_rank(automata.select_basis(hankel, "shifted-matching"))
    print_row("Tokens", "Tags", "Size", "Structural rank", "Numeric rank", header=True)
    tokens, kinds = sum(map(len, tagged)), len(hankel.alphabet.symbols)
    print_row(tokens, kinds, hankel.size, hankel.structural_rank, rank)


def our_structural_rank(sequences, max_length):
    hankel = Hankel.from_sequences(sequences, max_length)
    return hankel.size, hankel.structural_rank


def prepare_count(count, folder, max_length):
    training = load_text(folder)[0]
    count(training[:100], max_length)
    return lambda: count(training, max_length)


def counting(options):
    """Count, assemble and match, from a list of strings."""
    print_row("T", "Size, rank", "Matchless", "NumPy and SciPy", "Ratio", header=True)
    for max_length in (5, 7):
        ours, peer = (
            measure(prepare_count, count, options.ptb, max_length, repeats=3)
            for count in (our_structural_rank, numpy_structural_rank)
        )
        assert ours.value == peer.value, (ours, peer)
        print_row(max_length, ours.value, ours, peer, f"{peer.seconds / ours.seconds:.1f}")


def text(options):
    """Bits per character, beside Kneser-Ney on the same events."""
    training, validation, test = load_text(options.ptb)
    settings = {
        "max_length": options.max_length,
        "validation": validation,
        "counts": options.counts,
    }
    model, fitting = timed(automata.fit, training, options.states, **settings)
    bits, scoring = timed(model.bits_per_symbol, test)
    memory, peer = peak_mb(), kneser_ney_bits(training, test, options.max_length)
    print_row("Model", "Bits", "Fit", "Score", "Peak MB", "Kneser-Ney bits", header=True)
    print_row(model.settings, f"{bits:.4f}", fitting, scoring, f"{memory:,.0f}", f"{peer:.4f}")


def prepare_our_fit(stem, rank):
    training = sequences_of(f"{stem}.train.xz")
    settings = {"mode": "untruncated", "max_length": 7, "basis_size": 300}
    automata.fit(training[:500], rank + 2, **settings)
    return lambda: automata.fit(training, rank + 2, **settings)


def prepare_splearn_fit(stem, rank):
    np.float_ = np.float64  # noqa: NPY201  Its last release needs the name that NumPy 2 dropped.
    from splearn import Spectral
    from splearn.datasets.base import load_data_sample

    samples = []
    with tempfile.TemporaryDirectory() as folder:
        for part in ("train", "test"):
            Path(folder, part).write_text(read_text(f"{stem}.{part}.xz"))
            samples.append(load_data_sample(str(Path(folder, part))).data)
    peer = Spectral(rank=rank, lrows=3, lcolumns=3, version="factor", mode_quiet=True)

    def job():
        with redirect_stdout(sys.stderr):
            return peer.fit(samples[0]), samples[1]

    return job


def pautomac_files(options, problem):
    stem = options.data / f"sequences/pautomac/{problem}.pautomac"
    truth = files.read_pautomac_solution(f"{stem}_solution.txt.xz")
    return stem, sequences_of(f"{stem}.test.xz"), truth


def pautomac(options):
    """`learn`, untuned, against the true model."""
    print_row("Problem", "True", "learn", "Excess", "Time", "Chosen", header=True)
    for problem in PAUTOMAC:
        stem, test, truth = pautomac_files(options, problem)
        model, seconds = timed(automata.learn, sequences_of(f"{stem}.train.xz"), seed=options.seed)
        best = automata.pautomac_perplexity(np.log(truth), truth)
        ours = automata.pautomac_perplexity(model.log_probability(test), truth)
        cells = f"{best:.3f}", f"{ours:.3f}", f"{ours / best - 1:.2%}"
        print_row(problem, *cells, seconds, model.settings)


def splearn(options):
    """One fit at the true rank, beside scikit-splearn, which is installed separately."""
    print_row("Problem", "Matchless", "scikit-splearn", "Ratio", header=True)
    for problem, rank in PAUTOMAC.items():
        stem, test, truth = pautomac_files(options, problem)
        ours = measure(prepare_our_fit, stem, rank, repeats=5)
        peer = measure(prepare_splearn_fit, stem, rank, repeats=5)
        logs = [ours.value.log_probability(test)]
        if not peer.failure:
            weights = peer.value[0].predict(peer.value[1])
            logs.append(np.log(np.maximum(np.abs(weights), 1e-300)))
        scores = [f"{automata.pautomac_perplexity(each, truth):.4f}" for each in logs]
        cells = (
            f"{score} in {run}" for score, run in zip([*scores, "-"], (ours, peer), strict=False)
        )
        print_row(problem, *cells, f"{peer.seconds / ours.seconds:.0f}")


def spice(options):
    """`learn`, untuned and on the training file alone."""
    print_row(
        "Problem", "Public", "Private", "Paper", "Time", "Peak MB so far", "Chosen", header=True
    )
    for problem in options.problems:
        stem = options.data / f"sequences/spice/{problem}.spice"
        model, seconds = timed(automata.learn, sequences_of(f"{stem}.train.xz"), seed=options.seed)
        scores = []
        for part in ("public", "private"):
            prefixes = sequences_of(f"{stem}.prefix.{part}.xz")
            targets = files.read_spice_targets(f"{stem}.target.{part}.xz", len(prefixes))
            scores.append(f"{automata.spice_ndcg(model.predict(prefixes).symbols, targets):.4f}")
        print_row(
            problem, *scores, PUBLISHED_NDCG[problem], seconds, f"{peak_mb():,.0f}", model.settings
        )


def main(arguments):
    parts = {
        part.__name__: part for part in (counting, text, tags, ranks, pautomac, splearn, spice)
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks automata", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, help="the folder that holds sequences/")
    parser.add_argument("--ptb", type=Path, help="the folder of ptb.train.txt, valid and test")
    parser.add_argument("--max-length", type=int, default=5, help="for text")
    parser.add_argument("--states", type=int, default=1400, help="for text")
    parser.add_argument("--no-counts", dest="counts", action="store_false", help="for text")
    parser.add_argument("--tags", type=Path, help="the folder of CoNLL-2000's files and en-ptb.map")
    parser.add_argument("--problems", type=int, nargs="+", default=list(PUBLISHED_NDCG))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    needs = {"counting": True, "text": True, "tags": options.tags}
    usable = [name for name in parts if needs.get(name, options.data)]
    for name in options.parts or usable:
        if name not in usable:
            parser.error(f"{name} is not a part, or needs --data or --tags")
        parts[name](options)
        print()
