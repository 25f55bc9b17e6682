"""Loaders for public tables with known subspace clusters, in the format of `planted`."""

import numpy as np
import pandas as pd

from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters

OPENSUBSPACE = ("D05", "D10", "D20", "D50", "N30", "N70", "S2500")
# The columns of each planted cluster, by its size.
ELKI = {
    "subspace-simple": {400: [2], 200: [1, 2]},
    "subspace-overlapping-3-4d": {400: [0, 1], 300: [2, 3], 150: [1, 2]},
}


def load_opensubspace(directory, name):
    lines = (directory / f"{name}.arff").read_text().lower().split("@data")[1].split()
    values = np.array([line.split(",")[:-1] for line in lines], float)
    clusters = [
        np.array(line.split(), int)
        for line in (directory / f"{name}.true").read_text().strip().splitlines()[1:]
    ]
    width = values.shape[1]
    return values, [(np.flatnonzero(cluster[:width]), np.sort(cluster[width + 1 :])) for cluster in clusters]


def load_labelled_csv(path):
    table = pd.read_csv(path)
    return table.drop(columns="class").to_numpy(float).copy(order="C"), pd.factorize(table["class"])[0]


def load_elki(directory, name):
    values, classes = load_labelled_csv(directory / f"{name}.csv")
    groups = [np.flatnonzero(classes == label) for label in np.unique(classes)]
    return values, [(np.array(ELKI[name][len(rows)]), rows) for rows in groups]


def build_clusters(pairs):
    """From a list of (columns, rows)."""
    columns, rows = ([np.sort(pair[side]) for pair in pairs] for side in (0, 1))
    return SubspaceClusters(
        RaggedArray.from_lists(columns), RaggedArray.from_lists(rows), np.zeros(len(pairs))
    )


def compute_best_f1(rows, candidates):
    """Return the highest F1 between the row indices `rows` and one of `candidates`; 0 if there is none."""
    return max(
        (2 * np.isin(rows, other).sum() / (len(rows) + len(other)) for other in candidates), default=0.0
    )


def compute_class_f1(row_lists, classes):
    """Return the mean over classes of the best row F1. Clusters of over 95% of the rows do not count."""
    row_lists = [rows for rows in row_lists if len(rows) <= 0.95 * len(classes)]
    labels = np.unique(classes[classes >= 0])
    return np.mean([compute_best_f1(np.flatnonzero(classes == label), row_lists) for label in labels])
