"""The loss over all pairs, with its gradient and its Gauss-Newton product."""
