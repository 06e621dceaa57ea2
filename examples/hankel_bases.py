"""Which rows and columns of a Hankel matrix are worth keeping? (Quattoni, Carreras and Gallé, 2017)

Each basis gives a character model, scored in bits per character under the paper's protocol (no
scaling, no interpolation) and with interpolation. The number of states is chosen on the validation
set. Give a folder with ptb.train.txt, ptb.valid.txt and ptb.test.txt for the paper's data.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from matchless.automata import Hankel, recover, select_basis
from matchless.automata.model.predictor import Predictor
from matchless.files.sequences import read_sequences


def load_text(folder=None, sentences=20_000):
    """Return training, validation and test lines, with underscores for blanks."""
    if folder:
        paths = (folder / f"ptb.{part}.txt" for part in ("train", "valid", "test"))
        parts = (read_sequences(path, "words").sequences for path in paths)
        return [["_".join(words) for words in part] for part in parts]
    rng = np.random.default_rng(0)
    syllables = [first + second for first in "dklmnrst" for second in "aeio"]
    words = np.array(["".join(rng.choice(syllables, rng.integers(1, 4))) for _ in range(3000)])
    return [
        ["_".join(words[rng.zipf(1.3, rng.integers(3, 20)) % len(words)]) for _ in range(count)]
        for count in (sentences, sentences // 10, sentences // 10)
    ]


def held_out_bits(automaton, window, validation, test):
    """Return the states and test bits of the best size, and that size's bits with interpolation."""
    fits = []
    for share in (0.6, 0.8, 1.0):
        smaller = automaton.truncate(max(1, round(share * automaton.states)))
        fits.append(Predictor(smaller, window, history=False).tuned(validation, interpolate=False))
    plain = min(fits, key=lambda fit: fit[1])[0]
    bits = [
        -predictor.log_probabilities(test)[~test.first].mean() / np.log(2)
        for predictor in (plain, plain.tuned(validation)[0])
    ]
    return plain.automaton.states, *bits


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--max-length", type=int, default=5)
    parser.add_argument("--sentences", type=int, default=5000, help="how many to generate")
    options = parser.parse_args(arguments)
    training, *others = load_text(options.folder, options.sentences)
    hankel = Hankel.from_sequences(training, options.max_length)
    alphabet, rank = hankel.alphabet, hankel.structural_rank
    validation, test = (
        alphabet.encode(part).wrapped(alphabet.start, alphabet.end) for part in others
    )
    validation = validation.take(slice(None, None, len(validation.codes) // 50_000 + 1))

    contestants = {
        "full, through the cover": ("full", None, "exact"),
        "full, randomized SVD": ("full", None, "randomized"),
        **{
            name: (name, None, "exact")
            for name in ("matching", "shifted-matching", "frequency-first")
        },
        **{name: (name, rank, "exact") for name in ("most-frequent", "highest-norm")},
        **{f"random cuts {n}×": ("random-cuts", n * rank, "exact") for n in (1, 2, 4, 7)},
        **{f"length ≤ {n}": ("length", n, "exact") for n in range(2, options.max_length)},
    }
    print("| Basis | Size | Numeric rank | States | Seconds | Bits | Interpolated |")
    print("|---" * 7 + "|")
    results = {}
    for name, (method, size, svd) in contestants.items():
        start = time.perf_counter()
        basis = select_basis(hankel, method, size)
        automaton = recover(hankel, rank if svd == "exact" else 3 * rank // 4, basis, svd=svd)
        seconds = time.perf_counter() - start
        states, bits, mixed = held_out_bits(automaton, options.max_length - 1, validation, test)
        sizes = f"{len(basis.prefixes):,} | {hankel.numeric_rank(basis):,} | {states:,}"
        print(f"| {name} | {sizes} | {seconds:.2f} | {bits:.3f} | {mixed:.3f} |", flush=True)
        results[name] = bits
    return results


if __name__ == "__main__":
    main()
