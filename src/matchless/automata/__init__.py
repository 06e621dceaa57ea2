"""Weighted automata from sequences, by spectral learning on a basis chosen by maximum matching.

The method is Quattoni, Carreras and Gallé's, "A Maximum Matching Algorithm for Basis Selection in
Spectral Learning" (AISTATS 2017). ``learn`` does everything; ``Hankel``, ``select_basis`` and
``recover`` are its steps.
"""

from matchless.automata.counts.alphabet import Marker
from matchless.automata.counts.hankel import Hankel
from matchless.automata.fitting import fit
from matchless.automata.learning import learn
from matchless.automata.model.automaton import WeightedAutomaton
from matchless.automata.model.sequences import Predictions, SequenceModel
from matchless.automata.model.settings import Settings, Trial
from matchless.automata.scores import pautomac_perplexity, spice_ndcg
from matchless.automata.spectral.bases import Basis, select_basis
from matchless.automata.spectral.recovery import recover

START, END, UNKNOWN = Marker.START, Marker.END, Marker.UNKNOWN

__all__ = [
    "END",
    "START",
    "UNKNOWN",
    "Basis",
    "Hankel",
    "Predictions",
    "SequenceModel",
    "Settings",
    "Trial",
    "WeightedAutomaton",
    "fit",
    "learn",
    "pautomac_perplexity",
    "recover",
    "select_basis",
    "spice_ndcg",
]
