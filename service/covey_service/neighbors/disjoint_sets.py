"""Disjoint sets (union-find) in one array of parents, initially 0, 1, 2 and so on.

A set's root is its lowest member, so the result does not depend on the order of the unions.
"""

from covey_service.runtime.arrays import Ints
from covey_service.runtime.jit import inline_kernel


@inline_kernel
def find_root(parents: Ints, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@inline_kernel
def union_sets(parents: Ints, a: int, b: int) -> bool:
    """Merge the sets of `a` and `b`, and return whether they were distinct. Not thread-safe."""
    a, b = find_root(parents, a), find_root(parents, b)
    parents[max(a, b)] = min(a, b)
    return a != b
