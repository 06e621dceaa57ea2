"""Matching problems as files hold them: the two sides, given costs, and pairs."""
