"""What every package shares: compilation, threads, devices, progress and input checks."""
