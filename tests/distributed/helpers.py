"""Input tables and comparison helpers for the Dask tests."""

import numpy as np
import pyarrow.parquet as pq

import covey
from testkit import generators, planted
from testkit.dask_cluster import write_parquet
from testkit.samples import list_clusters

SEARCH_DATA = planted.make_planted_clusters(0, rows=6000, columns=10, clusters=3, dimensions=(3, 5))[0]
FIT_DATA = generators.make_blobs(12_000, 5, 4) * [1, 2, 3, 4, 5] + 1e6


def run_search(client, method, table=SEARCH_DATA, **options):
    return list_clusters(client.search_subspaces(table, method, redundant=True, **options))


def write_dataset(directory, values=FIT_DATA, file_count=7):
    for index, rows in enumerate(np.array_split(values, file_count)):
        write_parquet(directory / f"{index:03}.parquet", rows, row_group_size=500)
    return covey.Parquet(str(directory))


def read_labels(directory):
    return pq.read_table(directory)["cluster"].to_numpy()


def assert_same_fit(model, expected):
    assert model.iterations == expected.iterations
    np.testing.assert_allclose(model.centers, expected.centers, rtol=0, atol=1e-7)
    for name in ("inertia", "weights", "covariances", "log_likelihood", "bic"):
        if getattr(expected, name) is not None:
            np.testing.assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-7, atol=1e-7)
