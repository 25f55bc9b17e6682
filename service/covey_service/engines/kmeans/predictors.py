"""Predict for a fitted k-means model."""

from covey_service.engines.base import EnginePrediction
from covey_service.engines.kmeans.nearest import NearestCenterSearch
from covey_service.engines.kmeans.unit_rows import create_metric_view
from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require_width


class NearestMeanPredictor:
    """Assigns rows by Euclidean distance, or by cosine distance if `is_spherical`."""

    def __init__(self, centers: Matrix, is_spherical: bool) -> None:
        self.checks_values = not is_spherical  # the search reads every value, and rejects NaN and infinity
        self._is_spherical, self._column_count = is_spherical, centers.shape[1]
        self._search = NearestCenterSearch(centers)

    def __call__(self, values: Matrix, execution: ExecutionContext) -> EnginePrediction:
        require_width(values, self._column_count)
        if not self._is_spherical:
            return EnginePrediction(*self._search(values, execution))
        labels, distances = self._search.search_view(create_metric_view(values, True, execution), execution)
        return EnginePrediction(labels, distances * distances / 2)


class NearestModePredictor:
    """Assigns rows by Hamming distance."""

    def __init__(self, centers: Matrix) -> None:
        self._panels, self._k = distance_kernels.pack_panels(centers), len(centers)

    def __call__(self, values: Matrix, execution: ExecutionContext) -> EnginePrediction:
        labels, distances = distance_kernels.find_nearest(
            distance_kernels.HAMMING, as_float64(values), self._panels, self._k, execution
        )
        return EnginePrediction(labels, distances)
