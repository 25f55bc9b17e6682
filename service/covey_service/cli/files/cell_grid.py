"""A file's cells, as named columns and as a DuckDB view."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import duckdb
import numpy as np

from covey.tables.cell_parsing import clean_cell
from covey.tables.cells import CellColumn
from covey.type_aliases import NumpyArray


def quote_literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


class Workspace:
    """A temporary directory, and a DuckDB connection that reads only the copies in it.

    DuckDB interprets a path as a glob or a URL, and its extension as a format, so it never gets the user's.
    """

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="covey-"))
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
        disabled = ["autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements"]
        self.database = duckdb.connect(config=dict.fromkeys(disabled, False)).execute(
            f"SET temp_directory = {quote_literal(self.directory)}; SET enable_progress_bar = false;"
            "SET disabled_optimizers = 'common_subexpressions'"  # which is quadratic in the column count
        )

    def write_source(self, name: str, content: bytes) -> str:
        """Write the file `name`. Return the first arguments of a DuckDB function that reads it."""
        (self.directory / name).write_bytes(content)
        return f"{quote_literal(self.directory / name)}, hive_partitioning = false"

    def fetch_columns(self, expressions: Iterable[str]) -> list[NumpyArray]:
        """Return one array for each SQL expression, from one scan of the view `cells`."""
        items = ", ".join(f"{expression} AS e{index}" for index, expression in enumerate(expressions))
        return [*map(np.asanyarray, self.database.sql(f"SELECT {items} FROM cells").fetchnumpy().values())]


@dataclass(frozen=True)
class CellGrid:
    """`columns`, which are also c0, c1 and so on in the view `cells` of `workspace`."""

    workspace: Workspace
    columns: list[CellColumn]
    locate_row: Callable[[int], str] = lambda row: f"row {row + 1}"  # from an index to a location in the file
    delimiter: str = ","


def make_names_unique(header: Sequence[str]) -> list[str]:
    """A blank name becomes column_N, counting from 1; a repeated one gets _2, _3 and so on."""
    names = [" ".join(clean_cell(name).split()) or f"column_{index + 1}" for index, name in enumerate(header)]
    reserved_names, unique_names = set(names), dict[str, None]()
    for name in names:
        unique_name = find_unused_name(name, reserved_names) if name in unique_names else name
        reserved_names.add(unique_name)
        unique_names[unique_name] = None
    return list(unique_names)


def find_unused_name(name: str, used_names: set[str]) -> str:
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in used_names)
