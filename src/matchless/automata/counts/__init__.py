"""From sequences to the sparse Hankel matrix of their substring counts."""
