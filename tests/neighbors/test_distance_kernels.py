"""Distance kernels against the reference implementation and SciPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from covey.errors import InvalidArgument
from covey_service.neighbors import distance_kernels
from covey_service.neighbors.metrics import CATEGORICAL_METRICS, METRIC_CODES, FittedMetric
from covey_service.runtime.arrays import Features
from tests.reference.distances import compute_pairwise_distances


def compute_tile_distances(metric_name, data):
    metric = FittedMetric.from_features(metric_name, data)
    values = metric.transform_rows(data.values)
    panels = distance_kernels.pack_panels(values)
    out = np.empty((len(values), panels[:, 0].size), values.dtype)
    distance_kernels.compute_distances(metric.code, values, 0, len(values), panels, 0, len(panels), out)
    return out[:, : len(values)]


@pytest.mark.parametrize("metric_name", [name for name in METRIC_CODES if name != "haversine"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_tile_distances_equal_reference(metric_name, dtype):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(71, 3)), rng.integers(0, 4, (71, 2))]).astype(dtype)
    if metric_name in CATEGORICAL_METRICS:
        values[rng.random(values.shape) < 0.3] = np.nan
    categories = np.array([0, 0, 0, 4, 4])
    distances = compute_tile_distances(metric_name, Features(values, categories))
    np.testing.assert_allclose(
        distances, compute_pairwise_distances(metric_name, values, categories), atol=20 * np.finfo(dtype).eps
    )
    np.testing.assert_array_equal(distances, distances.T)


@pytest.mark.parametrize("metric_name", ["euclidean", "manhattan", "cosine", "hamming"])
def test_nearest_rows_match_scipy(metric_name, execution):
    rng = np.random.default_rng(1)
    values, points = (rng.integers(1, 5, (row_count, 6)).astype(float) for row_count in (203, 45))
    metric = FittedMetric.from_features(metric_name, Features.from_numeric(points))
    panels = distance_kernels.pack_panels(metric.transform_rows(points))
    indices, distances = distance_kernels.find_nearest(
        metric.code, metric.transform_rows(values), panels, len(points), execution
    )
    expected = cdist(values, points, metric_name.replace("manhattan", "cityblock"))
    np.testing.assert_allclose(distances, expected.min(axis=1), atol=1e-12)
    if metric_name != "cosine":  # whose ties are not exact
        np.testing.assert_array_equal(indices, expected.argmin(axis=1))


def test_gower_handles_negative_values():
    distances = compute_tile_distances("gower", Features.from_numeric(np.array([[-20.0], [-10.0], [-40.0]])))
    np.testing.assert_allclose([distances[0, 1], distances[0, 2], distances[1, 2]], [1 / 3, 2 / 3, 1])


def test_cosine_rejects_zero_row():
    with pytest.raises(InvalidArgument, match="row 1 is all zeros") as error:
        compute_tile_distances("cosine", Features.from_numeric(np.array([[1.0, 2.0], [0.0, 0.0]])))
    assert error.value.row == 1
