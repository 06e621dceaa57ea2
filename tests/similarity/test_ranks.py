"""Two processes on loopback, meeting through a file, equal one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from matchless.similarity import MLP, TwoTower
from tests.similarity.reference import planted


def scores(rank=0, distributed=False):
    train, results = planted(121, 61)[0], {}
    features = np.random.default_rng(0).normal(size=(61, 3))
    torch.manual_seed(rank)  # Rank 0's starting weights count.
    for name, options in {
        "alternating": {},
        "blocks": {"dimension": 130, "frequency_scaling": 0.5},
        "newton": {"row_tower": MLP((6,)), "col_tower": MLP((6,)), "chunk_size": 50},
        "module": {"col_tower": torch.nn.Linear(3, 4)},
    }.items():
        fixed = {"omega": 0.1, "regularization": 1.0, "max_steps": 5, "dtype": "float64"}
        model = TwoTower(**{"dimension": 4, **fixed, **options}, distributed=distributed)
        model.fit(
            train * (1 + np.arange(61) ** 2),
            col_features=features,
            row_weights=np.linspace(0.5, 2, 121),
        )
        results[name] = model.row_embeddings @ model.col_embeddings.T
    return results


def work(rank, folder):
    torch.distributed.init_process_group(
        "gloo", init_method=(folder / "rendezvous").as_uri(), rank=rank, world_size=2
    )
    np.savez(folder / f"{rank}.npz", **scores(rank, distributed=True))
    with pytest.raises(ValueError, match="different data"):
        TwoTower(2, distributed=True).fit(planted(seed=rank)[0])
    if rank == 1:  # Without the option, one rank trains and saves on its own.
        TwoTower(2, max_steps=2).fit(planted()[0], validation=0).save(folder / "alone")
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_ranks_equal_one(tmp_path):
    expected = scores()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command, root = [sys.executable, "-m", "tests.similarity.test_ranks"], Path(__file__).parents[2]
    ranks = [subprocess.Popen([*command, r, tmp_path], env=environment, cwd=root) for r in "01"]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert (tmp_path / "alone").exists()
    for rank in range(2):
        for name, found in np.load(tmp_path / f"{rank}.npz").items():
            assert found == pytest.approx(expected[name], abs=1e-8)


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
