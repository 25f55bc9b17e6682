"""Whether distances between unscaled rows are meaningful."""

import numpy as np

from covey_service.runtime.arrays import Matrix

_MAX_RANGE_RATIO = 10.0


def has_common_unit(values: Matrix) -> bool:
    """Whether the central range of most columns of finite `values` is comparable to the largest."""
    ranges = np.ptp(np.quantile(values, [0.01, 0.99], axis=0), axis=0)
    ranges = ranges[ranges > 0]
    return not len(ranges) or bool(
        ranges.max() <= _MAX_RANGE_RATIO * np.quantile(ranges, 0.25, method="lower")
    )
