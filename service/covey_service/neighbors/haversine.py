"""Great-circle distances, by way of unit vectors: their chords order pairs as the arcs do."""

import numpy as np
from numba.extending import register_jitable

from covey.errors import InvalidArgument, Reason
from covey_service.runtime.arrays import Floats, Matrix, as_float64
from covey_service.runtime.validation import require

EARTH_RADIUS_KM = 6371.0088
_MAX_DEGREES = {"latitude": 90, "longitude": 180}


def _validate_coordinates(values: Matrix) -> None:
    require(
        values.shape[1] == 2,
        f"the haversine metric needs 2 columns, latitude then longitude, not {values.shape[1]}",
        parameter="metric",
    )
    for degrees, (name, limit) in zip(values.T, _MAX_DEGREES.items()):
        is_in_range = np.abs(degrees) <= limit
        if not is_in_range.all():
            row = int(is_in_range.argmin())
            message = (
                f"row {row} has a {name} of {degrees[row]}, outside -{limit} to {limit}; "
                "the haversine metric takes latitude then longitude, in degrees"
            )
            raise InvalidArgument(message, reason=Reason.INVALID_VALUE, row=row)


def convert_to_unit_vectors(values: Matrix) -> Matrix:
    """Convert (row_count, 2) latitudes and longitudes in degrees to (row_count, 3) float64 unit vectors.

    The coordinates of one point give the same bits: any longitude at a pole, and longitudes -180 and 180.
    """
    _validate_coordinates(values)
    latitudes, longitudes = as_float64(values).T
    longitudes = np.radians(np.where(longitudes == -180, 180, longitudes))
    axis_distances = np.sin(np.radians(90 - np.abs(latitudes)))  # unlike the cosine, exactly 0 at a pole
    coordinates = [
        axis_distances * np.cos(longitudes),
        axis_distances * np.sin(longitudes),
        np.sin(np.radians(latitudes)),
    ]
    return np.asarray(np.column_stack(coordinates) + 0.0)  # turns -0.0 into 0.0


@register_jitable  # type: ignore[untyped-decorator]
def convert_squared_chords(squared_chords: Floats) -> Floats:
    """Convert squared Euclidean distances between unit vectors to great-circle distances in km."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(np.sqrt(squared_chords) / 2, 1.0))


def convert_to_chord(distance_km: float) -> float:
    """Convert a great-circle distance to the Euclidean distance between unit vectors, at most 2."""
    return float(2 * np.sin(min(distance_km / EARTH_RADIUS_KM, np.pi) / 2))
