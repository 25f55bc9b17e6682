"""The choice between the two in-memory solvers. It affects time and memory, but not the result."""

from covey_service.engines.kmeans.elkan import ElkanSolver, estimate_solver_bytes
from covey_service.engines.kmeans.hamerly import HamerlySolver
from covey_service.engines.kmeans.lloyd import InMemorySolver
from covey_service.engines.kmeans.quantization import MAX_COLUMNS
from covey_service.engines.kmeans.row_view import RowView
from covey_service.runtime.execution import ExecutionContext

# Below any of these, Hamerly's method is about as fast. Benchmark: kmeans-random.
_MIN_ELKAN_COLUMNS = 64
_MIN_ELKAN_CENTER_VALUES = 2048
_MIN_ELKAN_TABLE_VALUES = 1 << 18
_SMALL_SOLVER_BYTES = 1 << 28  # allowed for any table; a larger solver must fit in a float64 copy of it


def estimate_elkan_bytes(row_count: int, column_count: int, k: int) -> int:
    """Return the additional memory of Elkan's method, or 0 if Hamerly's is used for this shape."""
    value_count, byte_count = row_count * column_count, estimate_solver_bytes(row_count, column_count, k)
    is_faster = (
        _MIN_ELKAN_COLUMNS <= column_count <= MAX_COLUMNS
        and k > 1
        and k * column_count >= _MIN_ELKAN_CENTER_VALUES
        and value_count >= _MIN_ELKAN_TABLE_VALUES
    )
    return byte_count if is_faster and byte_count <= max(_SMALL_SOLVER_BYTES, 8 * value_count) else 0


def create_solver(view: RowView, k: int, is_spherical: bool, execution: ExecutionContext) -> InMemorySolver:
    if estimate_elkan_bytes(view.row_count, view.column_count, k):
        return ElkanSolver(view, k, is_spherical, execution)
    return HamerlySolver(view, k, is_spherical, execution)
