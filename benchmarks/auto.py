"""python -m benchmarks.auto DATA_DIRECTORY [TABLE ...]: the quality and time of the parameter-free search."""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np

import covey
from covey_service.evaluation.e4sc import compute_e4sc
from testkit import correlated, planted, subspace_truth
from testkit.subspace_truth import build_clusters, compute_best_f1, compute_class_f1

NULL_SHAPES = ((60, 4), (200, 10), (1000, 2), (2000, 20), (20_000, 5))
UNIMODAL_SHAPES = ((300, 8), (2000, 20), (5000, 6))
BACKGROUNDS = (
    "dry_bean",
    "pumpkin_seeds",
    "rice_dataset_cammeo_and_osmancik",
    "rice_seed_gonen_jasmine",
    "statlog_image_segmentation",
)


def print_header(*names):
    print("\n| " + " | ".join(names) + " |\n" + "|---" * len(names) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def score_search(client, values, truth):
    """The E4SC, the number of clusters and the seconds."""
    start = time.perf_counter()
    clusters = client.search_subspaces(values).clusters
    seconds = time.perf_counter() - start
    result = build_clusters([(np.array(cluster.columns), cluster.rows) for cluster in clusters])
    return compute_e4sc(result, build_clusters(truth)), len(clusters), seconds


def run_public(client, directory, seeds):
    print_header("Table", "Size", "True", "Found", "E4SC", "Seconds")
    tables = {
        name: subspace_truth.load_opensubspace(directory / "opensubspace", name)
        for name in subspace_truth.OPENSUBSPACE
    }
    tables |= {name: subspace_truth.load_elki(directory / "elki", name) for name in subspace_truth.ELKI}
    for name, (values, truth) in tables.items():
        score, count, seconds = score_search(client, values, truth)
        print_row(
            name, "{:,} x {}".format(*values.shape), len(truth), count, f"{score:.3f}", f"{seconds:.2f}"
        )


def run_generated(client, directory, seeds):
    print_header("Case", "Mean E4SC", "Least", "Right count", "Seconds")
    for name, case in planted.CASES.items():
        tables = [case(seed) for seed in seeds[:10]]
        scores, counts, seconds = np.array([score_search(client, *table) for table in tables]).T
        correct_count = sum(count == len(truth) for count, (_, truth) in zip(counts, tables))
        print_row(
            name,
            f"{scores.mean():.2f}",
            f"{scores.min():.2f}",
            f"{correct_count} of {len(tables)}",
            f"{np.median(seconds):.3f}",
        )


def count_false_positives(client, generators, shapes, seeds):
    print_header(
        f"Runs of {len(seeds)} with a cluster", *(f"{rows:,} x {columns}" for rows, columns in shapes)
    )
    for name, draw in generators.items():
        tables = ((draw(np.random.default_rng(seed), shape) for seed in seeds) for shape in shapes)
        print_row(
            name,
            *(sum(len(client.search_subspaces(values).clusters) > 0 for values in runs) for runs in tables),
        )


def run_nulls(client, directory, seeds):
    count_false_positives(client, planted.NULLS, NULL_SHAPES, seeds)


def run_unimodal(client, directory, seeds):
    count_false_positives(client, correlated.UNIMODAL, UNIMODAL_SHAPES, seeds[:5])


def run_factors(client, directory, seeds):
    print_header("Clusters in a 3-factor background", "Tables", "Mean E4SC", "CPU seconds per table")
    for shape, table_count in (((2000, 20), 10), ((2000, 500), 1)):
        start = time.process_time()
        scores = [
            score_search(client, *correlated.make_factor_clusters(seed, shape))[0]
            for seed in seeds[:table_count]
        ]
        seconds = (time.process_time() - start) / len(scores)
        print_row("{:,} x {}".format(*shape), len(scores), f"{np.mean(scores):.3f}", f"{seconds:.1f}")


def run_planted(client, directory, seeds):
    print_header("Real background", "Clusters", "Best cell F1", "Results with a cluster of over 95%")
    all_scores = []
    for name in BACKGROUNDS:
        data = np.load(directory / "quality" / "tables" / f"{name}.npz")["data"].astype(float)
        background, scores, oversized_count = correlated.select_continuous_columns(data), [], 0
        for seed in seeds[:3]:
            values, truth = correlated.plant_at_quantiles(np.random.default_rng(seed), background, 2)
            clusters = client.search_subspaces(values).clusters
            cells = [
                np.add.outer(cluster.rows * values.shape[1], cluster.columns).ravel() for cluster in clusters
            ]
            scores += [
                compute_best_f1(np.add.outer(rows * values.shape[1], columns).ravel(), cells)
                for columns, rows in truth
            ]
            oversized_count += any(len(cluster.rows) > 0.95 * len(values) for cluster in clusters)
        print_row(name, len(scores), f"{np.mean(scores):.3f}", f"{oversized_count} of {len(seeds[:3])}")
        all_scores += scores
    print_row("all", len(all_scores), f"{np.mean(all_scores):.3f}", "")


def run_classes(client, directory, seeds):
    """Print each real table's class F1, and how well its top five clusters recur without 1% of its rows."""
    print_header(
        "Table", "Size", "Clusters", "Class F1", "Lowest F1 of the top five", "Mean F1 of the top five"
    )
    records = []
    for path in sorted((directory / "quality" / "tables").glob("*.npz")):
        with np.load(path) as archive:
            values, classes = archive["data"].astype(float), archive["labels"][0]
        if values.shape[1] > 100:
            continue
        row_lists = [cluster.rows for cluster in client.search_subspaces(values).clusters]
        kept_rows = np.sort(
            np.random.default_rng(seeds[0]).permutation(len(values))[: round(0.99 * len(values))]
        )
        refits = [kept_rows[cluster.rows] for cluster in client.search_subspaces(values[kept_rows]).clusters]
        recurrences = [compute_best_f1(np.intersect1d(rows, kept_rows), refits) for rows in row_lists[:5]]
        recurrences = recurrences or [float(not refits)]
        records.append((compute_class_f1(row_lists, classes), min(recurrences), np.mean(recurrences)))
        print_row(
            path.stem,
            "{:,} x {}".format(*values.shape),
            len(row_lists),
            *(f"{score:.2f}" for score in records[-1]),
        )
    class_scores, *recurrence_scores = np.transpose(records)
    counts = (f"{np.sum(scores >= 0.9)} of {len(scores)} reach 0.9" for scores in recurrence_scores)
    print_row("all", "", "", f"{class_scores.mean():.3f}", *counts)


def run_scaling(client, directory, seeds):
    print_header("Rows of 50 columns", "E4SC", "Seconds", "MB allocated")
    for rows in (12_500, 25_000, 50_000, 100_000, 200_000, 400_000):
        values, truth = planted.make_planted_clusters(seeds[0], rows, 50, 10, sizes=(0.02, 0.08))
        score, _, seconds = score_search(client, values, truth)
        tracemalloc.start()
        client.search_subspaces(values)
        print_row(f"{rows:,}", f"{score:.3f}", f"{seconds:.2f}", tracemalloc.get_traced_memory()[1] // 10**6)
        tracemalloc.stop()


def run_uci(client, directory, seeds):
    print_header(
        "Table",
        "Clusters",
        "Purity",
        "Coverage",
        "Seconds",
        "DD clusters",
        "DD purity",
        "DD coverage",
        "DD seconds",
    )
    for path in sorted((directory / "uci").glob("*.csv")):
        values, classes = subspace_truth.load_labelled_csv(path)
        cells = []
        # The lattice of a wide table is too large to walk to its top.
        depth = 3 if values.shape[1] > 12 else None
        for method, max_dimensions in ((covey.Auto(), None), (covey.DynamicEps(3, variant="dd"), depth)):
            start = time.perf_counter()
            result = client.search_subspaces(values, method, truth=classes, max_dimensions=max_dimensions)
            scores = [
                f"{result.scores[name]:.2f}" if len(result.clusters) else ""
                for name in ("purity", "coverage")
            ]
            cells += [f"{len(result.clusters):,}", *scores, f"{time.perf_counter() - start:.2f}"]
        print_row(path.stem, *cells)


def main():
    tables = {
        table.__name__.removeprefix("run_"): table
        for table in (
            run_public,
            run_generated,
            run_nulls,
            run_unimodal,
            run_factors,
            run_planted,
            run_classes,
            run_scaling,
            run_uci,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds opensubspace/, elki/, quality/ and uci/")
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--first-seed", type=int, default=3000, help="of the generated tables")
    arguments = parser.parse_args()
    with covey.Client.local() as client:
        client.search_subspaces(planted.make_curve(0, "ring")[0])  # compiles, so that no table's time does
        for name in arguments.tables:
            tables[name](client, arguments.directory, range(arguments.first_seed, arguments.first_seed + 20))


if __name__ == "__main__":
    main()
