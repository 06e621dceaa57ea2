"""The search over settings, which moves one of them at a time."""

from collections.abc import Callable
from dataclasses import replace

from matchless.similarity.training.history import LearningCurve, Settings

# A move must raise the validation score by this ratio. Less is within the noise of a fresh start.
_GAIN = 1.003
# Each doubling of the dimension gains about half as much as the one before, for over twice the
# work. After a gain below this ratio, another is not tried.
_GAIN_TO_DOUBLE_AGAIN = 1.01
_FEWEST_DIMENSIONS = 16
_MOST_TRIALS = 50  # The benchmarks need under 40, so this only ends a search that drifts.
# These settings are powers, so a move adds this much. A move doubles or halves any other.
_STEPS_OF_POWERS = {"popularity": 0.25, "popularity_boost": 0.25, "frequency_scaling": 0.5}

Trial = Callable[[Settings], LearningCurve | None]
"""Trains with some settings. It returns ``None`` once there is no time for that."""


class _Search:
    """Coordinate search, in which no settings are tried twice."""

    def __init__(self, trial: Trial, free: list[str]) -> None:
        self._trial, self._free = trial, free
        self._tried: set[tuple[str, ...]] = set()

    def attempt(self, settings: Settings) -> LearningCurve | None:
        """Return the trial of ``settings``, unless they were tried or the search is at its end."""
        # Two ways of moving to the same settings may have rounded differently.
        key = tuple(f"{value:.6g}" for value in vars(settings).values())
        if key in self._tried or len(self._tried) >= _MOST_TRIALS:
            return None
        self._tried.add(key)
        return self._trial(settings)

    def walk(self, best: LearningCurve, name: str, move: float) -> LearningCurve:
        """Repeat a move of one setting, if it is free, for as long as that helps."""
        while name in self._free:
            value = getattr(best.settings, name)
            step = _STEPS_OF_POWERS.get(name)
            moved = value + move * step if step else value * 2**move
            if name == "dimension" and (moved := int(moved)) < _FEWEST_DIMENSIONS:
                break
            # Favouring rare columns helps only while dimensions are few. That is left to
            # ``popularity``, which is lowered again as they grow.
            if name == "popularity_boost" and moved < 0:
                break
            curve = self.attempt(replace(best.settings, **{name: moved}))
            if curve is None or not curve.score > _GAIN * best.score:
                break
            best = curve
        return best

    def both_ways(self, best: LearningCurve, name: str, move: float = 1) -> LearningCurve:
        """Walk up, and then down."""
        return self.walk(self.walk(best, name, move), name, -move)


def search(
    start: Settings, free: list[str], most_dimensions: int, trial: Trial
) -> LearningCurve | None:
    """Return the best trial found by moving the ``free`` settings, beginning at ``start``.

    The others are tuned while the dimension is small and trials are cheap. The dimension is then
    doubled for as long as that pays.
    """
    moves = _Search(trial, free)
    best, before = moves.attempt(start), None
    if best is None:
        return None
    while best is not before:
        before = best
        for name in free:
            if name != "dimension":
                best = moves.both_ways(best, name)
    best = moves.both_ways(best, "regularization", 0.5)
    while "dimension" in free and 2 * best.settings.dimension <= most_dimensions:
        wider = moves.attempt(replace(best.settings, dimension=2 * best.settings.dimension))
        if wider is None:
            break
        # With more dimensions the popular columns no longer crowd the others out, and there is
        # more room to overfit. At the last doubling these trials would cost more than they gain.
        if 2 * wider.settings.dimension <= most_dimensions:
            if wider.settings.popularity > 0:
                wider = moves.walk(wider, "popularity", -1)
            wider = moves.walk(wider, "regularization", 1)
        # The final run has more pairs than a trial, and so more use for dimensions. Once they have
        # begun to pay, any gain at all counts.
        needed = _GAIN if best.settings.dimension == start.dimension else 1
        score, best = best.score, wider if wider.score > needed * best.score else best
        if not wider.score > _GAIN_TO_DOUBLE_AGAIN * score:
            break
    if best.settings.dimension > start.dimension:
        return best
    # Here the penalty, and not the dimension, limits the rank, so it is worth setting finely.
    return moves.walk(moves.both_ways(best, "regularization", 0.25), "dimension", -1)
