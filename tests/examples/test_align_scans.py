from examples import align_scans


def test_the_scans_are_aligned():
    result = align_scans.main([])
    assert result.reliable
    assert result.max_distance < 0.06
