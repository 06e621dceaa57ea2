import pytest
import torch

from matchless.ordering import PermutationOptimization, ScoreOrdering, SetEncoder
from matchless.runtime.errors import InputError
from tests.ordering.reference import assert_same_function, draw

ENCODERS = {
    "lstm": lambda: SetEncoder(3, 5),
    "cnn": lambda: SetEncoder(3, 5, "cnn"),
    "score": lambda: SetEncoder(3, 5, ordering=ScoreOrdering(3, steps=2)),
}
SIZES = [3, 0, 20, 1, 7, 0]


@pytest.fixture(params=ENCODERS)
def encoder(request, device):
    return ENCODERS[request.param]().to(device, torch.float64)


def test_index_ptr_and_mask_equal_each_set_alone(encoder, device):
    x, sizes = draw(device, sum(SIZES), 3), torch.tensor(SIZES, device=device)
    index, shuffle = torch.repeat_interleave(sizes), torch.randperm(len(x)).to(device)
    alone = torch.cat([encoder(part[None]) for part in x.split(SIZES)])
    padded = torch.nn.utils.rnn.pad_sequence(x.split(SIZES), batch_first=True, padding_value=9)
    mask = torch.arange(20, device=device) < sizes[:, None]
    ptr = torch.cat([sizes[:1] * 0, sizes.cumsum(0)])

    torch.testing.assert_close(encoder(padded, mask=mask), alone)
    torch.testing.assert_close(encoder(x, ptr=ptr), alone)
    torch.testing.assert_close(encoder(x, index), alone[:-1])
    torch.testing.assert_close(encoder(x[:3]), alone[:1])
    assert not alone[1].any()
    shuffled = encoder(x[shuffle], index[shuffle], dim_size=6)
    assert_same_function(shuffled, alone, [x, *encoder.parameters()])


def test_a_cnn_reads_a_lattice_with_empty_cells(device):
    ordering = PermutationOptimization(3, shape=(2, 3), start="linear")
    encoder, x = SetEncoder(3, 5, "cnn", ordering).to(device, torch.float64), draw(device, 10, 3)
    encoded = encoder(x, (torch.arange(10, device=device) // 6))
    torch.testing.assert_close(encoded[:1], encoder(x[None, :6].flip(1)))
    torch.testing.assert_close(encoded[1:], encoder(x[6:].flip(0)))


@pytest.mark.parametrize("reader", ["lstm", "cnn"])
def test_it_trains_under_autocast(device, reader):
    encoder, x = SetEncoder(3, 5, reader).to(device), torch.randn(12, 3).to(device)
    index = torch.arange(12, device=device) % 3
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        encoded = encoder(x, index)
    torch.testing.assert_close(encoded, encoder(x, index), rtol=0, atol=0.05)
    encoded.sum().backward()
    assert all(each.grad.isfinite().all() for each in encoder.parameters())


def test_reset_draws_every_weight_again(encoder):
    for each in encoder.parameters():
        each.detach().fill_(7)
    encoder.reset_parameters()
    assert all((each != 7).all() for each in encoder.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index": torch.tensor([0, 1])}, "one integer for each of 3"),
        ({"index": torch.tensor([0, 1, -1])}, "at least 0"),
        ({"index": torch.tensor([0, 1, 2]), "dim_size": 2}, "below dim_size"),
        ({"index": torch.tensor([0, 1, 2]), "dim": 1}, "dim is 1"),
    ],
)
def test_a_bad_index_is_named(options, message):
    with pytest.raises(InputError, match=message):
        SetEncoder(3, 5)(torch.rand(3, 3), **options)
