"""Scores `client.fit(data)`, with and without k: `python -m benchmarks.quality [tables] [shapes] [other]`."""

import sys
import time

import pandas as pd

import covey
from benchmarks.quality.suites import load_peer_scores, load_suite

TARGETS = {"tables": {"ari": 0.48, "ari_given_k": 0.53}, "shapes": {"ari": 0.82, "ari_given_k": 0.87}}


def score_table(client, table):
    start_time = time.perf_counter()
    model = client.fit(table.data)
    seconds = time.perf_counter() - start_time
    given = client.fit(table.data, covey.AutoCluster(k=table.class_count))
    return {
        "classes": table.class_count,
        "k": model.info.clusters,
        "choice": f"{model.kind}/{model.scale}",
        "structure": model.has_structure,
        "stability": model.stability,
        "seconds": seconds,
        "ari": table.score_labels(model.labels, is_k_given=False),
        "choice_given_k": f"{given.kind}/{given.scale}",
        "ari_given_k": table.score_labels(given.labels, is_k_given=True),
    }


def main(suites):
    is_missed = False
    with covey.Client.local() as client:
        for suite in suites:
            rows = {}
            for table in load_suite(suite):
                rows[table.name[:30]] = row = score_table(client, table)
                print(f"{table.name}: {row['ari']:.2f}, {row['ari_given_k']:.2f}", file=sys.stderr)
            scores = pd.DataFrame.from_dict(rows, orient="index")
            means = scores[["ari", "ari_given_k"]].mean()
            print(f"\n{suite}\n{scores.round(2).to_string()}\n\nMean ARI")
            print(
                pd.concat([means.add_prefix("AutoCluster "), load_peer_scores(suite).mean()])
                .round(3)
                .to_string()
            )
            for name, target in TARGETS.get(suite, {}).items():
                print(f"{name}: target {target}, {'met' if means[name] >= target else 'MISSED'}", flush=True)
                is_missed |= means[name] < target
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [*TARGETS, "other"]))
