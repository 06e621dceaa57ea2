"""The weighted automaton, and the distribution over sequences that is read off it."""
