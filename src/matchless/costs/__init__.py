"""What a pair costs, and the scans that find each row's cheapest columns."""
