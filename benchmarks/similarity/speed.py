"""Time to the same objective, or to the same ranking quality."""

import math
from statistics import median

import numpy as np
import torch

from benchmarks.harness import print_row
from benchmarks.similarity.rivals import Adam, InBatchSoftmax, implicit_als, objective_of, timed
from matchless.similarity import MLP, Alternating, GradientDescent, Newton, Sampling, SOGram
from matchless.similarity.optimizers.descent import Iterate

# For each set: ω and λ of the MLP, then implicit's alpha and regularisation.
SETTINGS = {
    "MovieLens-100K": (1 / 16, 4, 8, 40),
    "citeulike-a": (1 / 64, 1, 64, 20),
    "Last.fm": (1 / 32, 2, 32, 80),
    "generated": (1 / 16, 4, 16, 80),
}
# Each rival's variants, and at how many times our seconds it is cut off. Its best variant counts.
RIVALS = {
    "Adam, full batch": ([Adam(0.005), Adam(0.01)], 6),
    "plain Newton": ([Newton(precondition=False)], 10),
    "scaled gradient descent": ([GradientDescent()], 12),
    "Sampling": ([Sampling()], 12),
    "SOGram": ([SOGram()], 12),
}
# Where quality is compared: as the search picks it for id towers.
POPULARITY = {"citeulike-a": 0.75}
SOFTMAX = InBatchSoftmax(0.003, 2e-4, 512)


def _mlp_objective(data, popularity=0):
    omega, regularization = SETTINGS[data.name][:2]
    towers = {"row_tower": MLP(), "col_tower": MLP(), "popularity": popularity}
    return objective_of(data.train, 32, omega=omega, regularization=regularization, **towers)


def _points(objective, optimizer, seed, spacing=1.05):
    """Yield seconds, step and point at ever wider steps. Looking is not timed."""
    next(optimizer.steps(objective, Iterate(objective.initial(seed)), seed))  # To warm up.
    due = 1
    for iterate, seconds in timed(
        optimizer.steps(objective, Iterate(objective.initial(seed)), seed)
    ):
        if iterate.step >= due:
            due = iterate.step * spacing
            yield seconds, iterate.step, iterate.point or objective.at(iterate.theta)


def _race(objective, optimizer, seed, goal, limit, spacing=1.05):
    """Return the seconds to reach ``goal``, infinite past ``limit``, and the curve."""
    curve = []
    for seconds, _, point in _points(objective, optimizer, seed, spacing):
        curve.append((seconds, point.value))
        if point.value <= goal:
            return seconds, curve
        if seconds > limit:
            break
    return math.inf, curve


def mlp(data, seeds):
    """Print each optimiser's time to one objective. Return that objective and the first curves."""
    with _mlp_objective(data) as objective:
        goal = 28_500
        if data.name != "MovieLens-100K":  # There, Adam needs about 200 steps too.
            goal = next(p.value for _, step, p in _points(objective, Adam(0.01), 0) if step >= 200)
        races = [_race(objective, Newton(), seed, goal, 60) for seed in range(seeds)]
        ours, curves = median(seconds for seconds, _ in races), {"Newton (ours)": races[0][1]}
        print_row(data.name, "Newton (ours)", f"{goal:,.0f}", f"{ours:.3g}", "")
        for name, (variants, cutoff) in RIVALS.items():
            results = []
            for optimizer in variants:
                count = seeds if isinstance(optimizer, Adam) else 1
                races = [_race(objective, optimizer, s, goal, cutoff * ours) for s in range(count)]
                results.append((median(seconds for seconds, _ in races), races[0][1]))
            seconds, curves[name] = min(results, key=lambda each: (each[0], each[1][-1][1]))
            if math.isfinite(seconds):
                print_row(
                    data.name, name, f"{goal:,.0f}", f"{seconds:.3g}", f"{seconds / ours:.1f}"
                )
            else:
                reached = f"{curves[name][-1][1]:,.0f}"
                print_row(data.name, name, reached, f"> {cutoff * ours:.3g}", f"more than {cutoff}")
    return goal, curves


def draw_curves(results, path):
    from matplotlib.figure import Figure

    from matchless.plots.saving import save_figure

    figure = Figure(figsize=(3.8 * len(results), 3.8), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (title, (goal, curves)) in zip(panels, results.items(), strict=True):
        for name, curve in curves.items():
            axes.semilogx(*zip(*curve, strict=True), label=name, lw=2.5 if "ours" in name else 1.2)
        axes.axhline(goal, color="0.6", linestyle=":")
        axes.set(title=title, xlabel="seconds", ylim=(0.95 * goal, 1.8 * goal))
        axes.set_xlim(left=curves["Newton (ours)"][0][0])
    panels[0].set(ylabel="objective")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    save_figure(figure, path)


def softmax(data):
    """Print when in-batch softmax is at its best on the test pairs, and when we are as good."""

    def quality(point):
        return data.ndcg(point.left.vectors, point.right.vectors)

    with _mlp_objective(data, POPULARITY.get(data.name, 0)) as objective:
        epoch, best, theirs = data.train.nnz // SOFTMAX.batch, 0.0, 0.0
        for seconds, step, point in _points(objective, SOFTMAX, 0, spacing=1.12):
            if step >= epoch and (score := quality(point)) > best:
                best, theirs = score, seconds
            if step > 50 * epoch or (step > 10 * epoch and seconds > 2 * theirs):
                break
        for ours, _, point in _points(objective, Newton(), 0):
            if (score := quality(point)) >= best or ours > theirs:
                break
    ratio = f"{theirs / ours:.1f}" if score >= best else f"not reached ({score:.3f})"
    print_row(data.name, f"{best:.3f}", f"{theirs:.3g}", f"{ours:.3g}", ratio)


def als(data):
    """Print the time of 15 sweeps of ``implicit``, and ours to its objective. Best of three."""
    alpha, regularization = SETTINGS[data.name][2:]
    runs = [implicit_als(data.train > 0, 64, alpha, regularization) for _ in range(3)]
    *factors, theirs = min(runs, key=lambda run: run[2])
    options = {"omega": 1 / alpha, "regularization": regularization / alpha}
    with objective_of(data.train, 64, **options) as objective:
        goal = objective.at(torch.tensor(np.concatenate(factors)).view(-1)).value
        ours = min(_race(objective, Alternating(), 0, goal, 5 * theirs)[0] for _ in range(3))
    print_row(data.name, f"{goal:,.1f}", f"{theirs:.3g}", f"{ours:.3g}", f"{theirs / ours:.1f}")
