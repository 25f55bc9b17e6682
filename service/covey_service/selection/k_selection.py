"""Chooses the number of clusters from the scores of a sweep."""

from collections.abc import Mapping, Sequence

import numpy as np

from covey_service.runtime.arrays import Floats
from covey_service.runtime.validation import require, require_choice

# The curve that each criterion reads.
CRITERIA = {"silhouette": "silhouette", "bic": "bic", "elbow": "inertia"}
_MIN_CHORD_DEPTH = 0.07  # the inertia lies about this fraction below the chord


def _find_elbow(ks: Floats, inertias: Floats) -> int | None:
    """Return the index of the point farthest below the chord, with both axes logarithmic.

    Data without clusters gives a straight line there, so with no bend the elbow is the first k.
    """
    if (inertias <= 0).any():
        return int((inertias <= 0).argmax())
    if len(ks) < 3:
        return None
    x, y = np.log(ks), np.log(inertias)
    depths = np.interp(x, x[[0, -1]], y[[0, -1]]) - y
    return int(depths.argmax()) if depths.max() > _MIN_CHORD_DEPTH else 0


def choose_k(ks: Sequence[int], curves: Mapping[str, Sequence[float]], criterion: str) -> int | None:
    """Return the best k, the smallest on a tie, or None if too few of the curve's values are defined."""
    require_choice("criterion", criterion, CRITERIA)
    name = CRITERIA[criterion]
    require(
        name in curves,
        f"criterion {criterion} needs the {name}, which this algorithm does not give",
        parameter="criterion",
    )
    curve = np.asarray(curves[name], np.float64)
    is_defined = np.isfinite(curve)
    distinct_ks, first_indices = np.unique(np.asarray(ks)[is_defined], return_index=True)
    curve = curve[is_defined][first_indices]
    if not len(curve):
        return None
    if criterion == "elbow":
        best_index = _find_elbow(distinct_ks, curve)
    else:
        best_index = int(curve.argmax() if criterion == "silhouette" else curve.argmin())
    return None if best_index is None else int(distinct_ks[best_index])
