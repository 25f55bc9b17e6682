"""COBWEB that stores every concept's rows, and scores each candidate partition from those rows."""

from dataclasses import dataclass, field

import numpy as np

PREFER_SMALLER, PREFER_LARGER = -1, 1


@dataclass(eq=False)
class ConceptNode:
    rows: list
    children: list = field(default_factory=list)  # newest first


class ReferenceCobweb:
    def __init__(self, values, is_nominal, acuity=None, cutoff=0.1, max_children=64, max_height=32):
        self.values, self.is_nominal, self.cutoff = values, is_nominal, cutoff
        self.max_children, self.root = max_children, ConceptNode([])
        for row in range(len(values)):
            observed = [column[~np.isnan(column)] for column in values[: row + 1].T]
            self.acuities = [acuity or (column.std() / 4 if len(column) else 0) for column in observed]
            self.insert_row(self.root, row)
            prune_tree(self.root, max_height)

    def score_rows(self, rows):
        """Return the expected number of correctly predicted values in a concept of `rows`."""
        total = 0
        for column, is_nominal, acuity in zip(self.values[rows].T, self.is_nominal, self.acuities):
            observed = column[~np.isnan(column)]
            if len(observed) and is_nominal:
                total += (observed[:, None] == observed).sum() / len(observed)
            elif len(observed):
                total += len(observed) * (acuity / np.hypot(observed.std(), acuity) if acuity else 1)
        return total

    def compute_utility(self, partition):
        """Return the category utility of `partition`, times its row count."""
        all_rows = [row for part in partition for row in part]
        return round((sum(map(self.score_rows, partition)) - self.score_rows(all_rows)) / len(partition), 9)

    def rank_children(self, node, row, size_preference):
        def compute_sort_key(child):
            gain = self.score_rows([*child.rows, row]) - self.score_rows(child.rows)
            return round(gain, 9), size_preference * len(child.rows)

        return sorted(node.children, key=compute_sort_key, reverse=True)

    def insert_row(self, node, row):
        if not node.children:
            if node.rows and self.compute_utility([node.rows, [row]]) > self.cutoff:
                node.children = [ConceptNode([row]), ConceptNode(node.rows)]
            node.rows = [*node.rows, row]
            return
        best, second, *others = self.rank_children(node, row, PREFER_SMALLER)
        other_parts = [child.rows for child in (second, *others)]
        partitions = {"join": [[*best.rows, row], *other_parts]}
        if len(node.children) < self.max_children:
            partitions["create"] = [[row], best.rows, *other_parts]
        if others:
            partitions["merge"] = [[*best.rows, *second.rows, row], *other_parts[1:]]
        if best.children and len(other_parts) + len(best.children) <= self.max_children:
            grandchild, *siblings = self.rank_children(best, row, PREFER_SMALLER)
            partitions["split"] = [[*grandchild.rows, row], *(child.rows for child in siblings), *other_parts]
        operator = max(partitions, key=lambda name: self.compute_utility(partitions[name]))
        if operator == "split":
            node.children = best.children[::-1] + [child for child in node.children if child is not best]
            self.insert_row(node, row)
            return
        node.rows = [*node.rows, row]
        if operator == "create":
            node.children.insert(0, ConceptNode([row]))
        elif operator == "merge":
            merged = ConceptNode(best.rows + second.rows, [second, best])
            node.children = [merged] + [child for child in node.children if child in others]
            self.insert_row(merged, row)
        else:
            self.insert_row(best, row)

    def list_nodes(self):
        """Return the nodes in breadth-first order, and the index of each one's parent."""
        nodes, parents = [self.root], [-1]
        for index, node in enumerate(nodes):
            nodes += node.children
            parents += [index] * len(node.children)
        return nodes, parents

    def classify_row(self, row, depth):
        node = self.root
        for _ in range(depth):
            if node.children:
                node = self.rank_children(node, row, PREFER_LARGER)[0]
        return node


def prune_tree(node, max_height):
    if not max_height:
        node.children = []
    for child in node.children:
        prune_tree(child, max_height - 1)
