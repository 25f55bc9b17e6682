"""Principal components, which bound the cost of the tests on wide tables."""

import numpy as np

from covey_service.runtime.arrays import Floats


def project_on_principal_axes(values: Floats, max_axis_count: int) -> Floats:
    """Center `values`, and project them on their leading axes if they have more columns."""
    centered = values - values.mean(axis=0)
    if values.shape[1] <= max_axis_count:
        return np.ascontiguousarray(centered)
    if len(values) < values.shape[1]:  # the Gram matrix is the smaller one
        variances, scores = np.linalg.eigh(centered @ centered.T)
        return np.ascontiguousarray((scores * np.sqrt(np.abs(variances)))[:, -max_axis_count:])
    return np.asarray(centered @ np.linalg.eigh(centered.T @ centered)[1][:, -max_axis_count:])
