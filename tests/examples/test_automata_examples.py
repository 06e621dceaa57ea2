import pytest

from benchmarks import ngrams
from examples import hankel_bases
from matchless.automata import Hankel


def test_a_matching_beats_random_cuts_of_its_size():
    bits = hankel_bases.main(["--max-length", "4", "--sentences", "300"])
    assert bits["frequency-first"] < bits["random cuts 1×"]


def test_shifted_pairs_are_timed_and_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    from examples import shifted_pairs

    options = "--counts 20 40 --symbols 3 --lengths 4 --runs 2 -o".split()  # noqa: SIM905
    assert shifted_pairs.main([*options, str(tmp_path / "times.png")])[3, 4].shape == (2, 2, 2)
    assert (tmp_path / "times.png").stat().st_size > 0


def test_the_numpy_peer_counts_the_same():
    lines = hankel_bases.load_text(sentences=100)[0]
    hankel = Hankel.from_sequences(lines, 6)
    assert ngrams.numpy_structural_rank(lines, 6) == (hankel.size, hankel.structural_rank)
