"""Cross-validates the constants of the separation rule: `python -m benchmarks.quality.separation`.

Each table's candidates are fitted once, and every rule of the grid then chooses among them. A table that the
rule leaves to the consensus scores 0 here.
"""

import itertools

import numpy as np

from benchmarks.quality.suites import LabeledTable, load_suite
from covey_service.engines.mixture.projections import standardize_columns
from covey_service.runtime.arrays import Features, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.separation import has_common_unit
from covey_service.selection.separation.choice import RULE_WITH_K, RULE_WITHOUT_K, SeparationRule
from covey_service.selection.separation.search import PartitionSearch
from testkit.shapes import SHAPES

GRID = [
    SeparationRule(*constants)
    for constants in itertools.product(
        (1.25, 1.75, 2.25, 3.0), (0.7, 0.8, 0.9), (0.7, 0.8, 0.9, 1.0), (0.4, 0.5, 0.6)
    )
]
GENERATED_SEEDS = range(100, 105)  # the constants were chosen on others


def load_generated_suite():
    return [
        LabeledTable(name, values, labels[None])
        for (index, (name, draw_table)), seed in itertools.product(enumerate(SHAPES.items()), GENERATED_SEEDS)
        for values, labels in [draw_table(np.random.default_rng([index, seed]))]
    ]


def score_rules(table, is_k_given, rules):
    """Return each rule's ARI on `table`, or NaN where it returns no partition."""
    values, k = as_float64(table.data), table.class_count if is_k_given else None
    is_unscaled = has_common_unit(values)
    data = Features.from_numeric(values if is_unscaled else standardize_columns(values))
    search, scores_by_labels = PartitionSearch(data, k, None, 0, ExecutionContext(), is_unscaled), {}
    scores = np.full(len(rules), np.nan)
    for index, rule in enumerate(rules):
        if search.is_feasible and (chosen := rule.choose_partition(search)):
            labels = search.distinct.expand_values(chosen.partition.labels)
            if (key := labels.tobytes()) not in scores_by_labels:
                scores_by_labels[key] = table.score_labels(labels, is_k_given)
            scores[index] = scores_by_labels[key]
    return scores


def cross_validate(scores):
    """Return the score of each table (row) under the rule (column) that is best on all other tables."""
    choices = (scores.sum(axis=0) - scores).argmax(axis=1)
    return scores[np.arange(len(scores)), choices]


def main():
    shapes = load_suite("shapes")
    tables = shapes + load_generated_suite()
    for is_k_given, rule in ((False, RULE_WITHOUT_K), (True, RULE_WITH_K)):
        scores = np.nan_to_num([score_rules(table, is_k_given, [rule, *GRID]) for table in tables])
        held_out_scores = cross_validate(scores[:, 1:])
        print("With k" if is_k_given else "Without k")
        for suite, rows in (("shapes", slice(len(shapes))), ("generated", slice(len(shapes), None))):
            print(
                f"  {suite}: {scores[rows, 0].mean():.3f}; leave-one-out {held_out_scores[rows].mean():.3f}"
            )
        print(
            f"  shapes, leave-one-out on them alone: {cross_validate(scores[: len(shapes), 1:]).mean():.3f}"
        )
        for table in load_suite("tables"):
            if not np.isnan(score := score_rules(table, is_k_given, [rule])[0]):
                print(f"  decides tables/{table.name}: {score:.3f}", flush=True)


if __name__ == "__main__":
    main()
