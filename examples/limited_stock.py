"""Recommendation under limited stock: new arrivals, placed by their tags, one to a customer.

Run it as it is, on a generated shop. Offering everyone their favourite sells out a few items;
matching the learned embeddings fills every order within the stock.
"""

import argparse

import numpy as np
from scipy import sparse

import matchless
from matchless.similarity import TwoTower


def generate(customers, items, tastes=12):
    """Return the chance that each customer likes each item, and the items' noisy descriptions."""
    random = np.random.default_rng(0)
    taste, style = (random.dirichlet([0.15] * tastes, count) for count in (customers, items))
    appeal = random.uniform(0.2, 1, (items, 1))
    return taste @ (style * appeal).T, style * appeal + random.normal(0, 0.03, style.shape)


def first_come_first_served(scores, stock):
    left, chosen = np.full(scores.shape[1], stock), []
    for row in scores:
        chosen.append(np.where(left > 0, row, -np.inf).argmax())
        left[chosen[-1]] -= 1
    return chosen


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=2000)
    customers, old, new = parser.parse_args(arguments).customers, 300, 50
    chance, features = generate(customers, old + new)
    bought = sparse.csr_array(np.random.default_rng(1).random((customers, old)) < chance[:, :old])
    stock = -(-customers // new)

    model = TwoTower(16).fit(bought, col_features=features[:old])
    arrivals = model.embed_cols(features[old:])
    result = matchless.match(model.row_embeddings, arrivals, metric="dot", col_capacity=stock)

    scores = model.row_embeddings @ arrivals.T  # Only for the two plans that it is compared with.
    plans = {
        "everyone's favourite": scores.argmax(axis=1),
        "first come, first served": first_come_first_served(scores, stock),
        "matched": result.cols,
    }
    liked = {}
    for name, plan in plans.items():
        liked[name] = chance[np.arange(customers), old + np.array(plan)].mean()
        short = np.maximum(np.bincount(plan) - stock, 0).sum()
        print(f"{name:>24}: {liked[name]:.1%} will like theirs, {short:,} orders beyond the stock")
    return liked


if __name__ == "__main__":
    main()
