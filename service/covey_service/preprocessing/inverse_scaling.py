"""Converts a fit's details from scaled features back to the table's units."""

import numpy as np

from covey_service.engines.base import FitDetails
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import Features, Floats


def compute_log_volume(encoding: Encoding, features: Features | None) -> float:
    """Return the mean, over the rows, of the log of the factor by which scaling shrinks volumes.

    `features` may be None if the scaling is linear and no value is missing.
    """
    if encoding.feature_scaling is None:
        return 0.0
    offsets, divisors = encoding.feature_scaling
    transform = encoding.feature_transform
    if features is None or (transform is None and not encoding.accepts_categories):
        return float(np.log(divisors).sum())
    directions = 0.0 if transform is None else transform.directions
    log_slopes = np.log(divisors) + directions * (features.values * divisors + offsets)
    return float(np.average(np.nansum(log_slopes, axis=1), weights=features.weights))


def unscale_details(
    details: FitDetails, encoding: Encoding, features: Features | None, total_weight: float, covariance: str
) -> FitDetails:
    """Return `details` in the table's units. In a logarithmic column, spreads are linearized at the center.

    `total_weight` is that of the rows fitted, and `covariance` a Gaussian mixture's covariance type.
    """
    unscaled = details.copy()
    if encoding.feature_scaling is None:
        return unscaled
    offsets, divisors = encoding.feature_scaling
    transform = encoding.feature_transform

    def compute_slopes(centers: Floats) -> Floats:
        slopes: Floats = divisors[None]
        if transform is not None:
            slopes = slopes * transform.compute_slopes(centers * divisors + offsets)
        return slopes

    for centers_key in ("centers", "tree_centers"):
        if centers_key in details:
            centers = details[centers_key] * divisors + offsets
            unscaled[centers_key] = centers if transform is None else transform.invert_values(centers)
    if "tree_spreads" in details:
        unscaled["tree_spreads"] = details["tree_spreads"] * compute_slopes(details["tree_centers"])
    if (covariances := details.get("covariances")) is not None:
        slopes = compute_slopes(details["centers"])
        if covariance in ("full", "tied"):
            products = slopes[:, :, None] * slopes[:, None, :]
            unscaled["covariances"] = covariances * (products[0] if transform is None else products)
        else:
            unscaled["covariances"] = covariances.reshape(len(covariances), -1) * slopes**2
    if "log_likelihood" in details:
        log_volume = compute_log_volume(encoding, features)
        unscaled["log_likelihood"] = details["log_likelihood"] - log_volume
        for criterion_key in ("bic", "aic"):
            unscaled[criterion_key] = details[criterion_key] + 2 * total_weight * log_volume
    return unscaled


def unscale_values(values: Floats, encoding: Encoding) -> Floats:
    """Return `values` (row_count, column_count) in the table's units. A scaled 0 becomes exactly 0 again."""
    if encoding.scaling is None:
        return values
    offsets, divisors = encoding.scaling
    unscaled: Floats = values * divisors + offsets
    if (transform := encoding.column_transform) is not None:
        unscaled = transform.invert_values(unscaled)
        offsets = np.where(transform.directions == 0, offsets, transform.origins)
    unscaled[np.abs(unscaled) < 1e-12 * np.abs(offsets)] = 0.0
    return unscaled
