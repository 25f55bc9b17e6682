"""A table read from a file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from covey.errors import InvalidArgument
from covey.tables.column_roles import reject_totals_row
from covey.tables.selection import CellTable
from covey.tables.typed_columns import get_vector_name
from covey.type_aliases import NumpyArray
from covey_service.cli.error_translation import format_error
from covey_service.cli.files.cell_grid import CellGrid
from covey_service.cli.files.writing import write_grid


@contextmanager
def _append_flag() -> Iterator[None]:
    """Add the flag that resolves an ambiguous cell to the SDK's message."""
    try:
        yield
    except InvalidArgument as error:
        error.args = (format_error(error, ("decimal", "categorical")),)
        raise


class InputTable(CellTable):
    select = _append_flag()(CellTable.select)
    match_columns = _append_flag()(CellTable.match_columns)
    read_numbers = _append_flag()(CellTable.read_numbers)

    def __init__(self, grid: CellGrid, categorical: Sequence[str]) -> None:
        super().__init__(grid.columns, grid.locate_row, categorical)
        self._grid = grid

    def reject_totals_row(self) -> None:
        """`select` does this too, but `match_columns` does not: a row of totals is harmless to Predict."""
        for parser in self._parsers.values():
            reject_totals_row(parser)

    def has_column(self, name: str) -> bool:
        return bool(self._match_names(name) or self._match_names(get_vector_name(name)))

    def write_file(self, path: str, added_columns: Mapping[str, NumpyArray]) -> None:
        """Write every input column and `added_columns`, in the format of the extension of `path`."""
        write_grid(self._grid, path, added_columns)
