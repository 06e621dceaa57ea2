"""Link two registers of people, in which relatives share a surname and an address.

    python examples/households.py --shared 300 -o scores.png

Relatives agree in half of the columns, so they look like weak links. With ``--shared 0`` the
registers have no one in common, and nothing should be linked.
"""

import argparse

import numpy as np

import matchless

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def words(count, random):
    return np.array(["".join(parts) for parts in random.choice(SYLLABLES, (count, 3))], object)


def mistyped(texts, random):
    """Drop a letter from a quarter of the texts."""
    places = np.where(random.random(len(texts)) < 0.25, random.integers(6, size=len(texts)), 99)
    return [text[:at] + text[at + 1 :] for text, at in zip(texts, places, strict=True)]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1000, help="the people in each register")
    parser.add_argument("--shared", type=int, default=300, help="the people in both")
    parser.add_argument("-o", "--output", help="a picture of the scores")
    settings = parser.parse_args(arguments)

    random, count = np.random.default_rng(0), 2 * settings.size - settings.shared
    homes = random.integers(count // 2, size=count)
    people = {
        "first": random.choice(words(300, random), count),
        "last": words(count, random)[homes],
        "street": words(count, random)[homes],
        "born": np.datetime64("1940-01-01") + random.integers(25_000, size=count),
    }
    start = settings.size - settings.shared
    left = {name: values[: settings.size] for name, values in people.items()}
    right = {name: values[start:] for name, values in people.items()}
    right |= {name: mistyped(right[name], random) for name in ("first", "last", "street")}

    links = matchless.link(left, right)
    true = np.count_nonzero(links.rows == start + links.cols)
    print(f"Found {true} of the {settings.shared} shared people. False links: {len(links) - true}.")
    print(*links.notes, sep="\n")
    if settings.output:
        from matchless.plots.linkage import plot_scores

        plot_scores(links).savefig(settings.output)
    return true, len(links) - true


if __name__ == "__main__":
    main()
