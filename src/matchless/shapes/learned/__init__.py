"""The methods of "Kissing to Find a Match" that are trained. They need PyTorch."""
