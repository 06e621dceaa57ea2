"""Record linkage: which records of two catalogues are the same thing, judged by their text alone.

Run it on generated catalogues, or give it the folder of DBLP-ACM or Abt-Buy (Köpcke, Thor and
Rahm 2010). The optimal links are scored beside those made best first, from the same similarities.
"""

import argparse
import re
from pathlib import Path

import numpy as np
from scipy import sparse

import matchless
from matchless.files.tables import read_table


def generate(count=600):
    """Return two lists of product names, the second abridged and mistyped, and the true links."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["".join(rng.choice(letters, 6)) for _ in range(60)]
    families = rng.choice(words, (count // 6, 3))
    names = [[*families[i // 6], *rng.choice(words, 2)] for i in range(count)]

    def retype(name):
        text = " ".join(word for word in name if rng.random() > 0.1)
        return "".join(rng.choice(letters) if rng.random() < 0.06 else c for c in text)

    kept = rng.permutation(count)[: count * 19 // 20]
    links = {(int(i), j) for j, i in enumerate(kept)}
    return [" ".join(name) for name in names], [retype(names[i]) for i in kept], links


def read(folder):
    """Return the two lists of texts and the true links of DBLP-ACM or Abt-Buy."""
    if (folder / "abt.csv").exists():
        files, fields = ["abt.csv", "buy.csv"], ["name"]
        truth = read_table(folder / "gt.csv")
    else:
        files, fields = ["DBLP2.csv", "ACM.csv"], ["title", "authors", "year"]
        truth = read_table(folder / "DBLP-ACM_perfectMapping.csv", header=False)
    texts, ends = [], []
    for side, file in enumerate(files):
        table = read_table(folder / file)
        columns = [table.text(field, allow_empty=True) for field in fields]
        texts.append([" ".join(parts) for parts in zip(*columns, strict=True)])
        row_of = {name: row for row, name in enumerate(table.text("id"))}
        ends.append([row_of[name] for name in truth.text(side)])
    return *texts, set(zip(*ends, strict=True))


def trigram_vectors(texts):
    """Return a sparse row of unit length for each text: its three-letter pieces under TF-IDF."""
    vocabulary, rows, cols = {}, [], []
    for row, text in enumerate(texts):
        padded = "  " + re.sub(r"[^\w ]", "", text.lower()) + " "
        for start in range(len(padded) - 2):
            rows.append(row)
            cols.append(vocabulary.setdefault(padded[start : start + 3], len(vocabulary)))
    counts = sparse.csr_array((np.ones(len(rows)), (rows, cols)))
    weighted = counts * np.log(1 + len(texts) / np.bincount(counts.indices))
    return (weighted / np.sqrt((weighted**2).sum(axis=1))[:, None]).tocsr()


def best_first(x, y, least):
    """Link the most alike pair of free records, again and again. This builds the whole matrix."""
    similar = (x @ y.T).tocoo()
    order = np.flatnonzero(similar.data > least)
    order = order[np.argsort(-similar.data[order], kind="stable")]
    partner, taken = {}, set()
    for i, j in zip(similar.row[order].tolist(), similar.col[order].tolist(), strict=True):
        if i not in partner and j not in taken:
            partner[i] = j
            taken.add(j)
    return set(partner.items())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--least", type=float, default=0.25, help="least cosine of a link")
    options = parser.parse_args(arguments)
    left, right, truth = read(options.folder) if options.folder else generate()
    vectors = trigram_vectors(left + right)
    x, y = vectors[: len(left)], vectors[len(left) :]

    result = matchless.match(x, y, metric="cosine", unmatched_cost=1 - options.least)

    print(f"{len(left):,} and {len(right):,} records, {len(truth):,} true links: {result}")
    optimal = set(zip(result.rows.tolist(), result.cols.tolist(), strict=True))
    scores = {}
    for name, links in ("best first", best_first(x, y, options.least)), ("optimal", optimal):
        right_links = len(links & truth)
        scores[name] = 2 * right_links / (len(links) + len(truth))
        print(f"{name:>10}: {right_links:,} of {len(links):,} links right, F1 {scores[name]:.4f}")
    return scores


if __name__ == "__main__":
    main()
