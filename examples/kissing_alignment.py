"""Table 1 of the supplement to "Kissing to Find a Match": a linear map from known matches."""

import argparse
import time

import numpy as np
from scipy.special import betaincinv
from scipy.stats import special_ortho_group

from matchless.permutation import rank_for
from matchless.shapes import learn_linear_map

SIZES = (10, 100, 1000, 10_000)
PUBLISHED = {
    "relu": (2.362e-4, 1.0597e-4, 4.115e-4, 1.0387e-4),
    "softmax": (0.0829, 0.026, 0.0057, 0.0012),
    "stochastic": (0.0712, 0.0164, 0.00173, 0.0002),
}
PRIMES = [p for p in range(2, 400) if all(p % q for q in range(2, p))]


def spiral(n, dimensions):
    """Spread ``n`` points over the unit sphere: a circle, lifted one dimension at a time."""
    index = np.arange(n)
    points = np.column_stack([np.sin(2 * np.pi * index / n), np.cos(2 * np.pi * index / n)])
    for d, prime in zip(range(2, dimensions), PRIMES, strict=False):
        height = 1 - 2 * betaincinv(d / 2, d / 2, index * prime**0.5 % 1)[:, None]
        points = np.hstack([points * np.sqrt(1 - height**2), height])
    return points


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES[:2])
    parser.add_argument("--forms", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--max-steps", type=int, default=20_000)
    parser.add_argument("--device")
    settings = parser.parse_args(arguments)

    print(f"{'form':<11}{'n':>7}{'rank':>5}{'error':>10}{'published':>11}{'recovered':>10}")
    results = []
    for n in settings.sizes:
        random, rank = np.random.default_rng(0), rank_for(n)
        points, matches = spiral(n, rank), random.permutation(n)
        turned = points @ special_ortho_group.rvs(rank, random_state=random)
        for form in settings.forms:
            start = time.perf_counter()
            result = learn_linear_map(
                points[matches],
                turned,
                matches,
                form=form,
                max_steps=settings.max_steps,
                device=settings.device,
            )
            published = dict(zip(SIZES, PUBLISHED[form], strict=True)).get(n, np.nan)
            print(
                f"{form:<11}{n:>7}{rank:>5}{result.error:>10.3g}{published:>11.3g}"
                f"{result.recovered:>10.2%}  ({time.perf_counter() - start:.0f} s)",
                flush=True,
            )
            results.append(result)
    return results


if __name__ == "__main__":
    main()
