import math

import numpy as np
import pytest

from matchless.runtime.rounding import exact_total


@pytest.mark.parametrize("decades", [0, 5, 40, 300])
@pytest.mark.parametrize("scale", [1, 1e-310])
def test_a_long_sum_is_rounded_once(decades, scale):
    random = np.random.default_rng(decades)
    values = random.normal(size=5000) * 10 ** random.uniform(-decades, decades, 5000) * scale
    cancelling = random.permutation(np.r_[values, -values[1:]])
    assert exact_total(values) == math.fsum(values)
    assert exact_total(np.abs(values)) == math.fsum(np.abs(values))
    assert exact_total(cancelling) == values[0]
