from examples import limited_stock


def test_limited_stock():
    liked = limited_stock.main(["--customers", "200"])
    assert liked["matched"] > liked["first come, first served"]
