"""Records without a counterpart stay unlinked, and duplicates do not pass for chance."""

import numpy as np
import pytest

from benchmarks import registers
from benchmarks.registers import f1
from benchmarks.suites.linkage import true_and_false_links
from matchless import link
from matchless.linkage import decoys
from matchless.linkage.decoys import Decoys
from matchless.linkage.near_copies import entities_of


@pytest.mark.parametrize("kind", ["people", "firms", "payments"])
@pytest.mark.parametrize(("n", "m"), [(20, 20), (60, 60), (600, 600), (30, 1500)])
def test_registers_that_share_no_one_get_no_links(kind, n, m):
    assert true_and_false_links(kind, n, m, 0, seed=1)[1] == 0


@pytest.mark.parametrize(("n", "m", "share"), [(800, 800, 0.05), (20, 1500, 0.5), (1, 1500, 1)])
def test_a_few_links_are_found_among_many_records(n, m, share):
    true, false, common = true_and_false_links("people", n, m, share, seed=1)
    assert true >= 0.75 * common
    assert false <= 0.1 * common


def test_partners_are_not_linked_though_they_have_no_rivals():
    left, right, _ = registers.people(800, couples=True).thinned(1)
    links = link(left, right)
    assert len(links) <= 1  # Where a first name is missing, a partner can be a near-copy.
    assert "as often that alike" in links.notes[0]
    lenient = link(left, right, threshold=float(np.median(links.rejected_scores)))
    assert len(lenient) > 100
    assert not lenient.notes


def test_namesakes_are_not_linked():
    left, right, _ = registers.people(5000).only("first", "last").thinned(1)
    names = [set(zip(*side.values(), strict=True)) for side in (left, right)]
    assert len(names[0] & names[1]) > 20
    assert len(link(left, right)) <= 2


def test_known_links_do_not_vouch_for_the_other_records():
    case = registers.people(800).thinned(0.98)
    assert len(link(case.left, case.right, known=case.links)) <= len(case.links) + 2


@pytest.mark.parametrize("most_asked", [10_000, 300])
def test_most_records_have_a_duplicate(most_asked, monkeypatch):
    monkeypatch.setattr(decoys, "_MOST_ASKED", most_asked)
    case = registers.people(900).thinned(2 / 3)
    (left, right), (mine, theirs) = registers.with_duplicates(case, 0.6)
    links = link(left, right)
    assert f1(mine[links.rows], theirs[links.cols], case.links) > 0.93


def test_editions_of_different_years_are_no_duplicates():
    names = dict.fromkeys(registers.firms(60).left["name"])
    titles = [f"{name} Cup {year}" for name in names for year in (1998, 1999)]
    links = link({"title": titles[:80]}, {"title": titles[40:]})
    assert (links.rows.tolist(), links.cols.tolist()) == (list(range(40, 80)), list(range(40)))


def test_a_long_chain_of_near_copies_is_a_series():
    first = np.r_[0, 2, np.arange(4, 49)]
    entities, is_serial = entities_of(51, first, np.r_[2, 3, first[2:] + 1])
    assert entities.tolist() == [0, 1, 0, 0, *range(2, 49)]
    assert np.flatnonzero(is_serial).tolist() == list(range(4, 50))


def test_decoy_links_equal_a_plain_count():
    rng = np.random.default_rng(0)
    askers, found = rng.integers(20, size=(2, 60))
    scores, claims, twins = (rng.normal(size=n).astype(np.float32) for n in (60, 20, 5))
    levels = np.linspace(2, -2, 9)
    best = [max(np.flatnonzero(askers == a), key=scores.__getitem__) for a in set(askers)]
    won = scores[[pair for pair in best if scores[pair] >= claims[found[pair]]]]
    expected = [(won >= level).sum() + 0.25 * (twins >= level).sum() for level in levels]
    side = Decoys(np.arange(20), askers, found, scores, twins, np.full(5, 0.25))
    np.testing.assert_allclose(side.links_above(levels, claims), expected)
