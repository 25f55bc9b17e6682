"""The nonlinear part of `scale="auto"`: a monotone function of each column that SQL can express."""

from dataclasses import dataclass

import numpy as np

from covey.errors import Reason
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.validation import require


@dataclass(frozen=True)
class ColumnTransform:
    """Clips x to [lower, upper], then takes `direction * log(direction * (x - origin))`.

    A column of direction 0 is only clipped. Each array is (column_count,).
    """

    lower: Floats  # may be -inf, unless the direction is 1
    upper: Floats  # may be inf, unless the direction is -1
    origins: Floats  # below `lower` for direction 1, above `upper` for direction -1
    directions: Floats  # 1 compresses a right tail, -1 a left tail

    def transform_values(self, values: Matrix) -> Floats:
        """Return a float64 copy of `values` (row_count, column_count), transformed. NaN stays NaN."""
        transformed: Floats = np.clip(values, self.lower, self.upper)
        columns = np.flatnonzero(self.directions)
        directions = self.directions[columns]
        logarithms = np.log(directions * (transformed[:, columns] - self.origins[columns]))
        transformed[:, columns] = directions * logarithms
        return transformed

    def invert_values(self, transformed: Floats) -> Floats:
        """Return the values, within the clipping bounds, that give `transformed`."""
        unlogged = self.origins + self.directions * self.compute_slopes(transformed)
        return np.where(self.directions == 0, transformed, unlogged)

    def compute_slopes(self, transformed: Floats) -> Floats:
        """Return the derivative of `invert_values` at `transformed`."""
        slopes: Floats = np.exp(self.directions * transformed)
        return slopes

    def take_columns(self, indices: Ints) -> "ColumnTransform":
        return ColumnTransform(*self.to_array()[:, indices])

    def to_array(self) -> Floats:
        return np.stack([self.lower, self.upper, self.origins, self.directions])

    @classmethod
    def from_array(cls, array: Floats) -> "ColumnTransform":
        """Return the transform in the untrusted `array` (4, column_count)."""
        lower, upper, origins, directions = array.astype(np.float64)
        has_domain = np.select(
            [directions == 1, directions == -1], [origins < lower, origins > upper], directions == 0
        )
        is_valid = has_domain & np.isfinite(origins) & (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
        require(
            bool(is_valid.all()), "the model's column transform is not usable", reason=Reason.INVALID_MODEL
        )
        return cls(lower, upper, origins, directions)
