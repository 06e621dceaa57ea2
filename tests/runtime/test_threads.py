import threading

import pytest

from matchless.runtime.threads import Workers


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_come_in_order(threads):
    with Workers(threads) as workers:
        assert workers.map(lambda item: -item, range(500)) == [-item for item in range(500)]


def test_the_error_of_the_earliest_item_is_raised_and_the_rest_is_dropped():
    second_has_failed, started = threading.Event(), []

    def fail(item):
        started.append(item)
        if item:
            second_has_failed.set()
        assert second_has_failed.wait(60)
        raise ValueError(f"item {item}")

    with Workers(2) as workers, pytest.raises(ValueError, match="item 0"):
        workers.map(fail, range(100))
    assert sorted(started) == [0, 1]
