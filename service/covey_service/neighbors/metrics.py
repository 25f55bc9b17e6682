"""The metrics by name, and the row transformation that each requires."""

from dataclasses import dataclass

import numpy as np

from covey.errors import Reason
from covey_service.neighbors import distance_kernels, haversine
from covey_service.runtime.arrays import Features, Floats, Matrix, as_float64
from covey_service.runtime.validation import require, require_width

METRIC_CODES = {
    "euclidean": distance_kernels.EUCLIDEAN,
    "manhattan": distance_kernels.MANHATTAN,
    "cosine": distance_kernels.COSINE,
    "hamming": distance_kernels.HAMMING,
    "gower": distance_kernels.GOWER,
    "haversine": distance_kernels.HAVERSINE,
}
# These take categories as codes, and skip a column that is missing in either row.
CATEGORICAL_METRICS = ("hamming", "gower")
# These order pairs of transformed rows as the squared Euclidean distance does.
SQUARED_RANKED_CODES = (distance_kernels.EUCLIDEAN, distance_kernels.COSINE, distance_kernels.HAVERSINE)


def require_nonzero_norms(norms: Floats) -> None:
    row = int(norms.argmin())
    require(
        norms.all(),
        f"row {row} is all zeros, so its cosine distance is undefined",
        reason=Reason.INVALID_VALUE,
        row=row,
    )


def normalize_rows(values: Matrix) -> Matrix:
    """Return the rows of `values` scaled to unit Euclidean norm, in float64."""
    values = as_float64(values)
    norms = np.sqrt(np.einsum("ij,ij->i", values, values))
    require_nonzero_norms(norms)
    return values / norms[:, None]  # type: ignore[no-any-return]


def convert_squared_distances(metric_code: int, squared_distances: Floats) -> Floats:
    """Convert squared Euclidean distances between transformed rows to one of `SQUARED_RANKED_CODES`."""
    if metric_code == distance_kernels.HAVERSINE:
        return np.asarray(haversine.convert_squared_chords(squared_distances))
    return np.sqrt(squared_distances) if metric_code == distance_kernels.EUCLIDEAN else squared_distances / 2


@dataclass(frozen=True)
class FittedMetric:
    """A metric fitted on the training rows. Distance kernels take the rows that it has transformed."""

    name: str
    ranges: Floats  # for Gower, (2, column_count): each column's minimum and range; else (0, column_count)

    @classmethod
    def from_features(cls, name: str, data: Features) -> "FittedMetric":
        if name != "gower":
            return cls(name, np.empty((0, data.values.shape[1])))
        minima = np.nan_to_num(np.fmin.reduce(data.values).astype(np.float64))
        extents = np.fmax.reduce(data.values) - minima
        return cls(name, np.stack([minima, np.where((data.categories == 0) & (extents > 0), extents, 1.0)]))

    @property
    def code(self) -> int:
        return METRIC_CODES[self.name]

    def transform_rows(self, values: Matrix) -> Matrix:
        if self.name == "cosine":
            return normalize_rows(values)
        if self.name == "haversine":
            return haversine.convert_to_unit_vectors(values)
        if self.name == "gower":
            require_width(values, self.ranges.shape[1])
            return np.asarray((values - self.ranges[0]) / self.ranges[1], values.dtype)
        return values
