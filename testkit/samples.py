"""Small seeded tables for the service's tests."""

import numpy as np
import pandas as pd

import covey

ALGORITHMS = [
    covey.KMeans(3),
    covey.BisectingKMeans(3),
    covey.KMedoids(3, metric="manhattan"),
    covey.Agglomerative("ward", k=3),
    covey.GaussianMixture(3),
    covey.Dbscan(eps=2.0, min_points=4),
    covey.Cobweb(),
    covey.Hdbscan(min_cluster_size=20),
    covey.Lumbermark(3),
    covey.Spectral(3),
    covey.MixedMixture(3),
]


def make_three_blobs(rows=150, seed=0):
    """Three far-apart groups in four columns, and the group of each row."""
    random = np.random.default_rng(seed)
    truth = np.arange(rows) % 3
    return random.normal(0, 0.5, (rows, 4)) + np.array([[0, 0, 0, 0], [9, 9, 0, 9], [0, 9, 9, -9]])[
        truth
    ], truth


def make_customers(rows=120):
    """Two groups, in columns of very different units and a category."""
    random = np.random.default_rng(1)
    segments = np.arange(rows) % 2
    columns = {
        "income": 30_000 + 50_000 * segments + random.normal(0, 3000, rows),
        "age": 30 + 25 * segments + random.normal(0, 2, rows),
        "plan": np.array(["basic", "gold"])[segments],
    }
    return pd.DataFrame(columns), segments


def make_planted_pair(rows=600, columns=6, seed=0):
    """Uniform noise whose first third of rows is tight in columns 1 and 3."""
    random = np.random.default_rng(seed)
    values = random.random((rows, columns))
    values[: rows // 3, [1, 3]] = random.normal([0.3, 0.7], 0.004, (rows // 3, 2))
    return values


def make_long_search():
    """Arguments of a search that outlasts any test.

    Every column is dense and no pair is, so it finds next to nothing and no limit on memory ends it.
    """
    values = np.random.default_rng(0).random((4000, 500))
    return {"data": values, "method": covey.Subclu(eps=0.3, min_points=1300), "max_subspaces": 10**9}


def is_same_partition(a, b):
    return len(set(zip(a, b))) == len(set(a)) == len(set(b))


def list_clusters(result):
    """Return a search result's subspace count and clusters, as values that compare with ==."""
    assert result.clusters
    clusters = [(cluster.columns, cluster.rows.tobytes(), cluster.strength) for cluster in result.clusters]
    return result.subspaces, clusters
