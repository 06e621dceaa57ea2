"""The ways to find each row's cheapest columns: tiles, matrix products, a tree and a GPU."""
