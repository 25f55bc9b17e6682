"""Cross-validates the consensus rule on the real tables: `python -m benchmarks.quality.consensus`.

The candidates' labels are cached in `build/quality`; delete it after changing how they are generated.
"""

import itertools
from pathlib import Path

import joblib
import numpy as np

import covey
from benchmarks.quality.suites import load_suite
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.autocluster import AutoClusterOptions, ranking
from covey_service.selection.autocluster.candidates import CandidateGenerator
from covey_service.selection.autocluster.consensus import ConsensusRule

RULES_WITHOUT_K = [
    ConsensusRule(*powers) for powers in itertools.product((1, 2, 3), (0, 2), (0, 0.5, 1.5), (0.5, 0.75, 1))
]
RULES_WITH_K = [
    ConsensusRule(power, min_refinement=factor)
    for power, factor in itertools.product((0, 2), (1, 1.5, 2.5, 4))
]


@joblib.Memory(Path("build/quality"), verbose=0).cache
def generate_scored_candidates(table, k):
    """Return the candidates, their ensemble, and each one's ARI on the sample."""
    values = covey.Table(np.ascontiguousarray(table.data))
    sample = AutoClusterOptions(k).draw_sample(values, None, None)
    generator = CandidateGenerator(sample, None, "impute", 0, ExecutionContext())
    candidates = ranking.generate_voters(generator, k)
    scores = [table.score_labels(candidate.labels, k is not None, sample.rows) for candidate in candidates]
    return candidates, ranking.create_ensemble(candidates), np.array(scores)


def score_rule(rule, table, k):
    candidates, ensemble, true_scores = generate_scored_candidates(table, k)
    scores = rule.score_candidates(ensemble, k)
    return true_scores[ranking.order_candidates(candidates, ensemble, scores, k, None)[0][0]]


def main():
    tables = load_suite("tables")
    for is_k_given, rules in ((False, RULES_WITHOUT_K), (True, RULES_WITH_K)):
        ks = [table.class_count if is_k_given else None for table in tables]
        scores = np.array([[score_rule(rule, table, k) for table, k in zip(tables, ks)] for rule in rules])
        print("With k" if is_k_given else "Without k")
        for rule, rule_scores in zip(rules, scores):
            print(f"  {rule_scores.mean():.3f}  {rule}{'  (in use)' * (rule == ConsensusRule())}")
        best_rules = (scores.sum(axis=1, keepdims=True) - scores).argmax(axis=0)
        print(f"  {scores[best_rules, range(len(tables))].mean():.3f}  leave-one-table-out")


if __name__ == "__main__":
    main()
