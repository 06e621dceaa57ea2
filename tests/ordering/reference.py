"""The paper's layer written directly, with autograd doing everything: the fast path's twin."""

import torch


def direct_sinkhorn(logits, rounds=4):
    weights = logits.softmax(-1)
    for _ in range(rounds):
        weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-12)
        weights = weights / weights.sum(-2, keepdim=True).clamp(min=1e-12)
    return weights


def direct_comparisons(comparator, x):
    """F(a, b) = f(a, b) − f(b, a) on the concatenated pairs: ``(batch, axes, n, n)``."""
    a, b = torch.broadcast_tensors(x[:, :, None], x[:, None, :])

    def f(first, second):
        pairs = torch.cat([first, second], -1)
        units = torch.nn.functional.linear(pairs, comparator.hidden.weight, comparator.hidden.bias)
        return units.relu() @ comparator.output.weight.T

    return (f(a, b) - f(b, a)).permute(0, 3, 1, 2)


def direct_layer(layer, x):
    """What ``layer(x)`` should be, from the same parameters."""
    batch, n, _ = x.shape
    shape = layer.shape or (n,)
    comparisons = direct_comparisons(layer.comparator, x)
    comparisons = comparisons / comparisons.norm(dim=(2, 3), keepdim=True).clamp(min=1e-10)
    logits = x.new_zeros(batch, n, n) if layer.start is None else x @ layer.start.weight.T
    for _ in range(layer.steps):
        cells = direct_sinkhorn(logits / layer.temperature, layer.rounds).unflatten(2, shape)
        for axis, along in enumerate(comparisons.unbind(1), start=2):
            sums = cells.cumsum(axis)
            lead = sums.narrow(axis, -1, 1) - 2 * sums + cells
            logits = logits - 2 * layer.step_size.abs() * (along @ lead.flatten(2))
    return direct_sinkhorn(logits / layer.temperature, layer.rounds).mT @ x


def assert_same_function(fast, slow, inputs, tolerance=1e-9):
    """Compare two outputs, and their gradients with respect to ``inputs``."""
    weights = torch.randn_like(slow)
    both = [
        [y, *torch.autograd.grad((y * weights).sum(), inputs, materialize_grads=True)]
        for y in (fast, slow)
    ]
    scale = max(float(value.detach().abs().max()) for value in both[1])
    torch.testing.assert_close(*both, rtol=0, atol=tolerance * scale)


def draw(device, *shape):
    return torch.randn(*shape, dtype=torch.float64).to(device).requires_grad_()
