import dataclasses
from pathlib import Path

import numpy as np
import pytest

import matchless
from matchless.files.certificates import load_certificate, save_certificate
from matchless.files.models import save_model

COSTS = np.array([[5, 2, 4], [3, 1, 6], [4, 3, 3]])


@pytest.mark.parametrize(
    ("costs", "options"),
    [
        (COSTS + 2**58, {}),
        (COSTS.astype(np.uint64) + np.uint64(2**63), {}),
        (COSTS / 7, {}),
        (COSTS[:2] / 7, {"max_cost": 0.3}),
    ],
)
def test_every_field_survives_to_the_last_bit(tmp_path, costs, options):
    result = matchless.assign(costs, **options)
    save_certificate(result, tmp_path / "proof")
    loaded = load_certificate(tmp_path / "proof")
    for field in dataclasses.fields(result):
        before, after = getattr(result, field.name), getattr(loaded, field.name)
        np.testing.assert_array_equal(after, before, strict=True)
    assert matchless.verify(loaded, costs, **options)


def test_a_certificate_saved_in_format_1_still_proves_its_matching():
    result = load_certificate(Path(__file__).parent / "certificate-1.safetensors", (3, 3))
    assert (result.cols.tolist(), result.total) == ([1, 0, 2], 8)
    assert matchless.verify(result, COSTS)


def test_other_files_and_other_problems_are_refused(tmp_path):
    save_certificate(matchless.assign(COSTS), tmp_path / "proof")
    with pytest.raises(ValueError, match="a problem of 3 × 3, but this one is 3 × 4"):
        load_certificate(tmp_path / "proof", (3, 4))
    save_model(tmp_path / "odd", "matching", {"rows": np.arange(2)}, {})
    with pytest.raises(ValueError, match="not a certificate"):
        load_certificate(tmp_path / "odd")
