"""The methods that minimise the objective."""
