"""Pairing heaps (Fredman, Sedgewick, Sleator and Tarjan, 1986), many of them in one array.

A heap is known by the number of its top node. To add a node takes one comparison, so a heap that is
never popped costs next to nothing.
"""

import numpy as np

from matchless.runtime.kernel import Function, step

NODE_FIELDS = [("key", "f8"), ("child", "u4"), ("sibling", "u4")]
link: Function = np.uint32  # The type of a node's number. Node 0 stands for none.
EMPTY = 1  # The top of a heap that has run empty. Its key must be infinite.


@step
def meld(nodes: np.ndarray, a: int, b: int) -> int:
    """Join two heaps, and return the top."""
    top, other = (a, b) if nodes[a].key <= nodes[b].key else (b, a)
    nodes[other].sibling, nodes[top].child = nodes[top].child, other
    return top


@step
def pop(nodes: np.ndarray, top: int) -> int:
    """Return the top of a heap after its present one is removed, by the two passes of pairing."""
    child, pairs = nodes[top].child, link(0)
    while child:
        joined, second = child, nodes[child].sibling
        child = nodes[second].sibling if second else second
        if second:
            joined = meld(nodes, joined, second)
        nodes[joined].sibling, pairs = pairs, joined
    if not pairs:
        return link(EMPTY)
    top, pairs = pairs, nodes[pairs].sibling
    while pairs:
        joined, pairs = pairs, nodes[pairs].sibling
        top = meld(nodes, top, joined)
    return top
