from examples import learned_linkage, limited_stock


def test_limited_stock():
    liked = limited_stock.main(["--customers", "200"])
    assert liked["matched"] > liked["first come, first served"]


def test_learned_linkage():
    assert learned_linkage.main(["--dimension", "128", "--steps", "2"])["learned"] > 0.8
