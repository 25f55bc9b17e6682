"""COBWEB beside Debian's Weka, which is timed warm inside its JVM, and not for labelling the rows."""

import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.case import Case, SelfTimedResult, Workload
from covey.tables.table import Column, Table

_WEKA = ["java", "-cp", "/usr/share/java/weka.jar", Path(__file__).with_name("WekaCobweb.java")]
# Weka shuffles the rows, and the tree depends on their order.
_MIN_UTILITY_RATIO = 0.9


def make_nominal_table(rows, columns, clusters, categories=5, seed=0):
    """Each cluster has a typical category in every column; half of the values are random instead."""
    random = np.random.default_rng(seed)
    typical = random.integers(categories, size=(clusters, columns))[random.integers(clusters, size=rows)]
    codes = np.where(
        random.random(typical.shape) < 0.5, typical, random.integers(categories, size=typical.shape)
    )
    names = tuple(map(str, range(categories)))
    return Table(codes.astype(float), tuple(Column(f"c{index}", names) for index in range(columns)))


def _format_arff(table):
    lines = ["@relation rows"]
    for index, column in enumerate(table.columns):
        lines.append(f"@attribute c{index} {{{','.join(map(str, range(len(column.categories))))}}}")
    rows = (",".join("?" if np.isnan(code) else str(int(code)) for code in row) for row in table.values)
    return "\n".join([*lines, "@data", *rows])


def _compute_category_utility(table, labels):
    def count_expected_matches(rows):
        known = (column[~np.isnan(column)] for column in rows.T)
        return sum((np.bincount(codes.astype(int)) ** 2).sum() / max(len(codes), 1) for codes in known)

    within = [count_expected_matches(table.values[labels == label]) for label in np.unique(labels)]
    return (sum(within) - count_expected_matches(table.values)) / (len(within) * len(labels))


def create_workload():
    """For a `Table` of nominal columns."""

    def run_covey(client, table):
        import covey

        return client.fit(table, covey.Cobweb()).labels

    def run_weka(table):
        with tempfile.NamedTemporaryFile("w") as file:
            print(_format_arff(table), file=file, flush=True)
            seconds, concepts, tree = subprocess.check_output([*_WEKA, file.name], text=True).split("\n", 2)
        # Concepts are numbered depth first, so each lies under the last child of the root before it.
        root_children = np.unique(np.array(re.findall(r"^\|   \w+ (\d+)", tree, re.MULTILINE), int))
        return SelfTimedResult(
            np.searchsorted(root_children, np.array(concepts.split(), int), "right"), float(seconds)
        )

    def check_result(table, labels, peer_labels):
        utility, peer_utility = (
            _compute_category_utility(table, labels),
            _compute_category_utility(table, peer_labels),
        )
        assert utility >= _MIN_UTILITY_RATIO * peer_utility > 0, (utility, peer_utility)

    return Workload(run_covey, {"Weka": run_weka}, check_result)


CASES = [Case("cobweb/5k-10", create_workload(), partial(make_nominal_table, 5000, 10, 5), 10)]
