"""Rows scaled to unit length for the cosine metric, without a copy of the matrix."""

import math

import numpy as np

from covey_service.engines.kmeans.row_view import (
    RowView,
    compute_squared_distance,
    create_row_view,
    get_matrix_row,
    pad_columns,
)
from covey_service.neighbors.metrics import require_nonzero_norms
from covey_service.runtime.arrays import Floats, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_VALUES_PER_TASK = 1 << 20


@kernel
def _compute_norms(view: RowView, origin: Floats, start: int, stop: int, norms: Floats) -> None:
    for row in range(start, stop):
        norms[row] = math.sqrt(compute_squared_distance(view, get_matrix_row(view, row), origin, 0))


def create_metric_view(
    values: Matrix, is_spherical: bool, execution: ExecutionContext, weights: Floats | None = None
) -> RowView:
    """Return a view of all rows of `values`, which divides each by its norm if `is_spherical`."""
    view = create_row_view(values, weights=weights)
    if not is_spherical or not len(values):
        return view
    origin, norms = pad_columns(np.zeros((1, view.column_count))), np.empty(view.row_count)
    execution.map_blocks(
        lambda start, stop: _compute_norms(view, origin, start, stop, norms),
        view.row_count,
        _VALUES_PER_TASK // view.column_count + 1,
    )
    require_nonzero_norms(norms)
    return view._replace(norms=norms)
