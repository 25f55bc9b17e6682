"""python -m benchmarks.paper DATA_DIRECTORY: repeats the experiment of the dynamic-epsilon paper.

DATA_DIRECTORY holds `uci/*.csv`, each ending with a `class` column, and `published_results.csv`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import covey

_HEADINGS = [
    "Data",
    "min_points",
    "Method",
    "Purity (paper)",
    "Silhouette, clustered / all rows (paper)",
    "Coverage",
    "Clusters",
    "Subspaces",
    "Depth",
]


def compute_comparable_eps(data, min_points):
    """The median of the eps that DD gives the single columns, so that the two methods start alike."""
    ranges = np.ptp(data, axis=0)
    return min_points * float(np.median(ranges[ranges > 0])) / len(data)


def compare_methods(client, path, published, max_subspaces):
    """A line for each method and min_points: the cells under `_HEADINGS`, and the time."""
    table = pd.read_csv(path)
    data, classes = table.drop(columns="class").to_numpy(float), table["class"].to_numpy()
    name_in_paper = path.stem.removesuffix("_red").removesuffix("_white")
    for min_points in (2, 3):
        eps = compute_comparable_eps(data, min_points)
        methods = {
            "dd": ("DD", covey.DynamicEps(min_points, variant="dd")),
            "mdc": ("MDC", covey.DynamicEps(min_points, variant="mdc")),
            "subclu": (f"SUBCLU, eps {eps:.3g}", covey.Subclu(eps, min_points)),
        }
        for key, (title, method) in methods.items():
            start = time.perf_counter()
            found = client.search_subspaces(
                data, method, truth=classes, silhouette=True, max_subspaces=max_subspaces
            )
            seconds = time.perf_counter() - start
            paper = published.loc[name_in_paper, min_points, key]
            purity, clustered, all_rows, coverage = (
                _format_score(found, name)
                for name in ("purity", "silhouette", "silhouette_all_rows", "coverage")
            )
            cells = [
                path.stem,
                min_points,
                title,
                f"{purity} ({paper.purity:.3f})",
                f"{clustered} / {all_rows} ({paper.silhouette:.3f})",
                coverage,
                f"{found.clusters_found:,}",
                f"{found.subspaces:,}",
                f"{found.depth}{'' if found.complete else ', stopped'}",
            ]
            yield cells, f"{seconds:.3g} ({paper.milliseconds / 1000:,.1f})"


def _format_score(found, name):
    return "undefined" if name in found.scores.undefined else f"{found.scores[name]:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--max-subspaces", type=int, default=3500, help="the limit of each search")
    parser.add_argument(
        "--no-times", action="store_true", help="print only what does not depend on the machine"
    )
    arguments = parser.parse_args()
    published = pd.read_csv(
        arguments.directory / "published_results.csv", index_col=["data", "min_points", "method"]
    )

    def print_row(cells, last):
        print("|", " | ".join(map(str, cells if arguments.no_times else [*cells, last])), "|", flush=True)

    print_row(_HEADINGS, "Seconds (paper)")
    print_row(["---"] * len(_HEADINGS), "---")
    with covey.Client.local() as client:
        for variant in ("dd", "mdc"):  # loads the kernels before anything is timed
            client.search_subspaces(np.eye(4), covey.DynamicEps(2, variant=variant), silhouette=True)
        for path in sorted((arguments.directory / "uci").glob("*.csv")):
            for line in compare_methods(client, path, published, arguments.max_subspaces):
                print_row(*line)


if __name__ == "__main__":
    main()
