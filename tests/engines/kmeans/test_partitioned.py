"""`KMeansEngine.fit_partitions` against the in-memory fit."""

import numpy as np
import pytest

from covey.errors import InvalidArgument
from covey_service.engines.kmeans import KMeansEngine
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit.generators import make_blobs


class InMemoryPartitions:
    def __init__(self, values):
        self.values, self.row_count = values, len(values)

    def sample_rows(self, count, seed):
        return self.values[:: -(-self.row_count // count)].copy()

    def map_partitions(self, function, argument):
        partitions = np.split(self.values, [1, 1, self.row_count // 3])  # sizes 1, 0 and more
        return [function(partition, argument, ExecutionContext()) for partition in partitions]


def assert_same_fit(engine, values, execution):
    actual = engine.fit_partitions(InMemoryPartitions(values), execution)
    expected = engine.fit(Features.from_numeric(values), execution)
    assert not len(actual.labels)
    assert actual.details["iterations"] == expected.details["iterations"]
    assert actual.details["inertia"] == pytest.approx(expected.details["inertia"], rel=1e-10)
    np.testing.assert_allclose(actual.state["centers"], expected.state["centers"], atol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize("tolerance", [0, 1e-3])
def test_matches_in_memory_fit_when_the_sample_covers_the_table(metric, init, tolerance, execution):
    engine = KMeansEngine(11, init, restarts=2, tolerance=tolerance, metric=metric)
    assert_same_fit(engine, make_blobs(3000, 5, 7, np.float32), execution)


def test_matches_in_memory_fit_from_explicit_centers(execution):
    values = make_blobs(140_000, 3, 5)
    engine = KMeansEngine(centers=values[[0, 0, 1, 2, 3]], tolerance=0, max_iterations=15)
    assert len(values) > engine.sample_size
    assert_same_fit(engine, values, execution)


def test_distinct_rows_are_counted_over_all_partitions(execution):
    values = np.zeros((140_000, 2))
    values[[1, 100_001], 0] = 1, 2
    result = KMeansEngine(3).fit_partitions(InMemoryPartitions(values), execution)
    assert sorted(result.state["centers"][:, 0]) == [0, 1, 2]
    with pytest.raises(InvalidArgument, match="only 3 distinct rows"):
        KMeansEngine(4).fit_partitions(InMemoryPartitions(values), execution)


def test_rejects_hamming_metric(execution):
    with pytest.raises(InvalidArgument, match="hamming"):
        KMeansEngine(2, metric="hamming").fit_partitions(InMemoryPartitions(np.eye(3)), execution)
