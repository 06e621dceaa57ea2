import pytest

from matchless.similarity.training.history import Check, LearningCurve, Settings

pytest.importorskip("matplotlib")


def test_history_shows_the_trials_and_the_final_run():
    from matchless.plots.similarity import plot_history

    chosen, other = Settings(1, 1, 0, 1, 0, 64), Settings(2, 1, 0, 1, 0, 64)
    final = LearningCurve(chosen, True, [Check(1, 0, 9, None), Check(2, 0, 7, None)], "converged")
    trials = [LearningCurve(settings, False, [Check(4, 0, 8, 0.3)]) for settings in (other, chosen)]
    left, right = plot_history([*trials, final]).axes
    assert [line.get_color() for line in left.lines] == ["0.75", "C0"]
    assert list(right.lines[0].get_ydata()) == [9, 7]
    assert len(plot_history([final]).axes) == 1
