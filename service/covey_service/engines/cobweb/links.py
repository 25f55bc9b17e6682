"""The mutable structure of a concept tree, as first-child and next-sibling links."""

from typing import NamedTuple

from covey_service.runtime.arrays import Ints
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

ROOT, NO_NODE = 0, -1
# Without a limit, sorted rows or rows with no value in common grow chains as long as the table.
MAX_HEIGHT = 32


class TreeLinks(NamedTuple):
    """Each array is (capacity,), except `free_head`."""

    parent: Ints
    first_child: Ints  # children are listed from the newest to the oldest
    next_sibling: Ints  # also links the free list
    height: Ints  # 0 for a leaf; exact between insertions
    free_head: Ints  # (1,): the first unused node


@subkernel
def attach_child(links: TreeLinks, parent: int, child: int) -> None:
    links.parent[child], links.next_sibling[child] = parent, links.first_child[parent]
    links.first_child[parent] = child


@subkernel
def detach_child(links: TreeLinks, child: int) -> None:
    previous = links.first_child[links.parent[child]]
    if previous == child:
        links.first_child[links.parent[child]] = links.next_sibling[child]
        return
    while links.next_sibling[previous] != child:
        previous = links.next_sibling[previous]
    links.next_sibling[previous] = links.next_sibling[child]


@inline_kernel
def has_free_nodes(links: TreeLinks) -> bool:
    """Whether two nodes are free, the maximum that one operator allocates."""
    return bool(links.free_head[0] != NO_NODE and links.next_sibling[links.free_head[0]] != NO_NODE)


@inline_kernel
def allocate_leaf(links: TreeLinks, parent: int) -> int:
    leaf = int(links.free_head[0])
    links.free_head[0], links.height[leaf] = links.next_sibling[leaf], 0
    attach_child(links, parent, leaf)
    return leaf


@subkernel
def remove_node(links: TreeLinks, node: int) -> None:
    """Move the children of `node` to its parent, and return `node` to the free list."""
    detach_child(links, node)
    while links.first_child[node] != NO_NODE:
        child = links.first_child[node]
        detach_child(links, child)
        attach_child(links, links.parent[node], child)
    links.next_sibling[node] = links.free_head[0]
    links.free_head[0] = node


@subkernel
def _find_tallest_child(links: TreeLinks, node: int) -> int:
    tallest = child = links.first_child[node]
    while child != NO_NODE:
        if links.height[child] > links.height[tallest]:
            tallest = child
        child = links.next_sibling[child]
    return int(tallest)


@subkernel
def enforce_max_height(links: TreeLinks, node: int) -> None:
    """Recompute the heights from `node` to the root, and prune the nodes deeper than `MAX_HEIGHT`."""
    while True:
        while node != NO_NODE:
            tallest = _find_tallest_child(links, node)
            links.height[node] = 0 if tallest == NO_NODE else links.height[tallest] + 1
            node = links.parent[node]
        if links.height[ROOT] <= MAX_HEIGHT:
            return
        node = ROOT
        while links.height[node] > 1:
            node = _find_tallest_child(links, node)
        while links.first_child[node] != NO_NODE:
            remove_node(links, links.first_child[node])


@kernel
def link_nodes(links: TreeLinks, parents: Ints) -> None:
    """Fill `links` from `parents`, in which each parent precedes its children.

    `links.first_child` must start as `NO_NODE`, and `links.height` as 0.
    """
    for node in range(len(parents) - 1, ROOT, -1):
        attach_child(links, parents[node], node)
        links.height[parents[node]] = max(links.height[parents[node]], links.height[node] + 1)


@kernel
def traverse_breadth_first(links: TreeLinks, order: Ints, parents: Ints) -> int:
    """Write the nodes to `order`, and their parents' indices in it to `parents`. Return the node count."""
    order[0], parents[0], node_count, index = ROOT, NO_NODE, 1, 0
    while index < node_count:
        child = links.first_child[order[index]]
        while child != NO_NODE:
            order[node_count], parents[node_count], node_count = child, index, node_count + 1
            child = links.next_sibling[child]
        index += 1
    return node_count
