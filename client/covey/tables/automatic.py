"""Converts a table for AutoCluster, which leaves out the columns that are not features."""

from collections.abc import Sequence

import numpy as np

from covey.tables.containers import read_columns
from covey.tables.conversion import convert_table
from covey.tables.selection import CellTable, ColumnSelection
from covey.tables.table import Table
from covey.tables.typed_columns import require_unique_names
from covey.type_aliases import TableLike


def select_features(data: TableLike | Table, required_names: Sequence[str]) -> ColumnSelection:
    """Return the features of `data`, and the columns in `required_names` whatever their names suggest.

    Predict matches unnamed columns by index, so none of those is left out.
    """
    if not isinstance(data, Table) and not (isinstance(data, np.ndarray) and not data.dtype.names):
        columns = read_columns(data)
        names = [column.name for column in columns]
        if any(names) and len({column.row_count for column in columns}) == 1 and columns[0].row_count:
            require_unique_names(names)
            named_columns = [column for column in columns if column.name]
            return CellTable(named_columns).select(required=required_names)
    return ColumnSelection(convert_table(data), {})
