import numpy as np
import pytest
import torch
from torch import nn

from matchless.similarity import Newton, TwoTower
from matchless.similarity.optimizers.preconditioner import Kronecker
from matchless.similarity.placement import CPU
from matchless.similarity.towers.modules import Module
from tests.similarity.reference import (
    COLS,
    ROWS,
    assert_close,
    assert_matches_dense,
    placement_on,
    planted,
    random_vector,
    small_features,
    small_objective,
)

GROUPS = [np.eye(4)[np.arange(count) % 4] for count in (120, 60)]
QUICK = {"omega": 0.1, "regularization": 1.0, "max_steps": 8}


class Cube(torch.autograd.Function):
    """A layer with no forward mode."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, cotangent):
        return 3 * context.saved_tensors[0] ** 2 * cotangent


class Applying(nn.Module):
    def __init__(self, function, inputs=6):
        super().__init__()
        self.function, self.linear = function, nn.Linear(inputs, 3)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return self.function(self.linear(x))


def normed(inputs=6):
    return nn.Sequential(
        nn.Linear(inputs, 5), nn.ELU(inplace=True), nn.LayerNorm(5), nn.Linear(5, 3)
    )


def objective_of(kind, placement):
    features = small_features({"ids": "none", "sparse": "sparse"}.get(kind, "dense"))
    towers = {
        "sparse": lambda: (normed(), nn.Linear(6, 3)),
        "shared": lambda: [normed()] * 2,
        "ids": lambda: (nn.Embedding(ROWS, 3), nn.Embedding(COLS, 3)),
        "no forward mode": lambda: (Applying(Cube.apply), normed()),
    }[kind]()
    networks = []
    for arguments in zip(("row", "col"), towers, (ROWS, COLS), features, strict=True):
        networks.append(Module(*arguments, placement, *networks))
    return small_objective(placement, networks=networks)


@pytest.mark.parametrize("kind", ["sparse", "shared", "ids", "no forward mode"])
def test_modules_equal_the_dense_objective_in_any_chunks(device, kind):
    whole = objective_of(kind, placement_on(device))
    chunked = objective_of(kind, placement_on(device, store=CPU, chunk_size=4))
    assert_matches_dense(whole)
    assert_matches_dense(chunked)
    solved = [Kronecker(o.at(random_vector(o, 1)))(random_vector(o, 2)) for o in (whole, chunked)]
    assert_close(*solved)
    method = "double_backward" if kind == "no forward mode" else "forward_mode"
    assert whole.left.network.jacobian_product.__name__ == method
    assert (whole.layout.size == 63) == (kind == "shared")


@pytest.mark.parametrize(
    ("tower", "reason"),
    [
        (nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.1)), r"'1' \(Dropout\) is random"),
        (nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)), "batch statistics"),
        (Applying(nn.functional.dropout, 4), "random"),
        (Applying(lambda x: x - x.mean(0), 4), "depends on the other rows"),
        (Applying(lambda x: x.sum(1), 4), r"must return shape \(8, k\)"),
        (nn.Linear(5, 3), "failed on its input"),
    ],
)
def test_unfit_modules_are_refused_with_the_reason(device, tower, reason):
    torch.manual_seed(0)
    with pytest.raises(ValueError, match=reason):
        TwoTower(row_tower=tower, device=device).fit(planted()[0], row_features=GROUPS[0])


def test_a_layer_without_either_derivative_trains_only_by_gradients(device):
    tokens = np.arange(120)[:, None] % [4, 8]
    model = TwoTower(row_tower=nn.EmbeddingBag(8, 3), device=device, **QUICK)
    with pytest.raises(ValueError, match="use optimizer='gd'"):
        model.fit(planted()[0], row_features=tokens, validation=0)
    model.optimizer = "gd"
    checks = model.fit(planted()[0], row_features=tokens, validation=0).history[-1].checks
    assert checks[-1].objective < checks[0].objective


def test_a_module_learns_is_saved_and_is_left_untouched(device, tmp_path):
    torch.manual_seed(0)
    (train, test), tower = planted(), nn.Sequential(normed(4), nn.Dropout()).eval()
    before = [parameter.clone() for parameter in tower.parameters()]
    model = TwoTower(row_tower=tower, col_tower=tower, device=device, **QUICK)
    model.fit(train, row_features=GROUPS[0], col_features=GROUPS[1], validation=0)
    assert model.evaluate(test, 5).ndcg > 0.95
    assert all(map(torch.equal, before, tower.parameters()))
    trained = model.modules[0](torch.tensor(GROUPS[0], dtype=torch.float32)).detach().numpy()
    assert trained == pytest.approx(model.row_embeddings, abs=1e-4)

    model.save(tmp_path / "model")
    bare = TwoTower.load(tmp_path / "model")
    assert bare.evaluate(test, 5).ndcg > 0.95
    with pytest.raises(ValueError, match="col_tower=module"):
        bare.embed_cols(GROUPS[1])
    bare.save(tmp_path / "model")
    whole = TwoTower.load(tmp_path / "model", col_tower=tower)
    assert whole.embed_cols(GROUPS[1]) == pytest.approx(model.col_embeddings, abs=1e-4)
    with pytest.raises(ValueError, match="not built like"):
        TwoTower.load(tmp_path / "model", col_tower=nn.Linear(4, 3))


def test_modules_are_preconditioned_too(device):
    def objective_after(optimizer):
        torch.manual_seed(0)
        row, col = (nn.Sequential(nn.Embedding(n, 6), normed()) for n in (120, 60))
        model = TwoTower(row_tower=row, col_tower=col, optimizer=optimizer, device=device, **QUICK)
        return model.fit(planted()[0], validation=0).history[-1].checks[-1].objective

    assert objective_after(Newton()) < 0.9 * objective_after(Newton(False, cg_steps=3))
