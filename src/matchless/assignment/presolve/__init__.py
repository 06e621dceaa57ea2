"""What shrinks, splits or prices a problem before the search."""
