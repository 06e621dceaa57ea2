"""The searches: dense and sparse shortest paths, the auction and the network simplex."""
