"""From a Hankel matrix to an automaton: a basis, its decomposition and the operators."""
