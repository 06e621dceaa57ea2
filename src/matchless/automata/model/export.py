"""Writing an automaton for Graphviz and for OpenFst."""

import math
from typing import Any
from urllib.parse import quote

import numpy as np

from matchless.automata.counts.alphabet import Alphabet, Marker
from matchless.automata.model.operators import Operators
from matchless.runtime.errors import InputError, Option

# Weights below this share of the greatest are rounding.
_ROUNDING = 1e-12


def _dot_text(label: Any) -> str:
    """Return a label so that Graphviz shows it as it is."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label).replace(" ", "␣"))
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def to_dot(
    alphabet: Alphabet,
    initial: np.ndarray,
    operators: Operators,
    final: np.ndarray,
    names: tuple[str, ...],
    all_states: int,
    max_arcs: int,
) -> str:
    """Return a digraph with the ``max_arcs`` heaviest arcs, and a caption for what is left out."""
    arcs: list[tuple[float, int, int, int]] = []
    n, count = len(initial), 0
    for code in range(alphabet.n_codes):
        weights = operators.dense(code).ravel()
        count += int(np.count_nonzero(weights))
        heaviest = np.argsort(-np.abs(weights), kind="stable")[:max_arcs]
        arcs += [(weights[k], k // n, k % n, code) for k in heaviest if weights[k]]
        arcs = sorted(arcs, key=lambda arc: -abs(arc[0]))[:max_arcs]
    lines = ["digraph {", "  rankdir=LR;", "  node [shape=circle];"]
    if n < all_states or len(arcs) < count:
        caption = f"{n} of {all_states} states, and the {len(arcs)} heaviest of their {count} arcs"
        lines.append(f'  label="{caption}";')
    for state in range(n):
        ends = {"start": initial[state], "stop": final[state]}
        notes = "".join(f"\\n{name} {weight:.3g}" for name, weight in ends.items() if weight)
        name = _dot_text(names[state]) if names else state
        lines.append(f'  {state} [label="{name}{notes}"];')
    for weight, source, target, code in arcs:
        label = f"{_dot_text(alphabet.labels[code])}: {weight:.3g}"
        lines.append(f'  {source} -> {target} [label="{label}"];')
    return "\n".join([*lines, "}", ""])


def _costs(weights: np.ndarray) -> list[tuple[Any, ...]]:
    """Return the position and minus the logarithm of each weight that is not zero."""
    rounding = _ROUNDING * np.abs(weights).max()
    if weights.min() < -rounding:
        raise InputError(
            "OpenFst cannot hold negative weights, and this automaton has {least:.3g}; export the "
            "model's {deterministic} form.",
            least=weights.min(),
            deterministic=Option("deterministic"),
        )
    return [(*at, 0.0 - math.log(weights[*at])) for at in np.argwhere(weights > 0).tolist()]


def to_openfst(
    alphabet: Alphabet, initial: np.ndarray, operators: Operators, final: np.ndarray
) -> tuple[str, str]:
    """Return an acceptor with numbered labels, and the table of their names.

    State 0 is a new start, with an epsilon arc to each initial state. In names, blanks and
    ``<``, ``%`` are percent-encoded, so that no symbol can pass for a marker or split a line.
    """
    lines = [f"0\t{state + 1}\t0\t{cost!r}" for state, cost in _costs(initial)]
    if not lines:
        raise InputError("this automaton has no initial state.")
    names = ["<eps>\t0"]
    for code, label in enumerate(alphabet.labels):
        for source, target, cost in _costs(operators.dense(code)):
            lines.append(f"{source + 1}\t{target + 1}\t{code + 1}\t{cost!r}")
        name = str(label)
        if not isinstance(label, Marker):
            plain = (c if c.isprintable() and c not in " <%" else quote(c) for c in name)
            name = "".join(plain) or "%"
        names.append(f"{name}\t{code + 1}")
    lines += [f"{state + 1}\t{cost!r}" for state, cost in _costs(final)]
    return "\n".join([*lines, ""]), "\n".join([*names, ""])
