"""The representation that every table is converted to before it is sent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray


class ColumnKind(StrEnum):
    """What a column holds. The last three kinds are never features."""

    NUMERIC = "numeric"
    FLAG = "flag"  # 0 or 1
    CATEGORY = "category"
    VECTOR = "vector"  # one element of a list column, named "name[index]"
    IDENTIFIER = "identifier"  # or other text that differs from row to row
    DATE = "date"
    UNSUPPORTED = "unsupported"


EXCLUDED_KINDS = frozenset({ColumnKind.IDENTIFIER, ColumnKind.DATE, ColumnKind.UNSUPPORTED})
KIND_DESCRIPTIONS = {
    ColumnKind.NUMERIC: "numbers",
    ColumnKind.FLAG: "flags",
    ColumnKind.CATEGORY: "categories",
    ColumnKind.VECTOR: "vectors",
    ColumnKind.IDENTIFIER: "identifiers",
    ColumnKind.DATE: "dates",
    ColumnKind.UNSUPPORTED: "values of an unsupported type",
}


@dataclass(frozen=True)
class Column:
    """The name and type of a column."""

    name: str
    categories: tuple[str, ...] = ()  # empty for a numeric column
    unit: str = ""  # of a numeric column, such as "kg" or "$"
    # None if it is unknown, as in a matrix, or undecided, as for a column of only 0 and 1.
    kind: ColumnKind | None = field(default=None, compare=False)
    has_decimal_comma: bool = field(default=False, compare=False)  # its numbers were text such as "1,5"

    def describe_type(self) -> str:
        """Return a phrase such as "categories" or "numbers in 'kg'", for an error message."""
        kind = self.kind or (ColumnKind.CATEGORY if self.categories else ColumnKind.NUMERIC)
        return KIND_DESCRIPTIONS[kind] + (f" in {self.unit!r}" if self.unit else "")


@dataclass(frozen=True)
class Table:
    """A matrix in which a category is an index into its column's `categories`, and NaN is missing."""

    values: NDArray[np.floating]
    columns: tuple[Column, ...] = ()  # empty if the columns have no names


@dataclass(frozen=True)
class Parquet:
    """A directory of Parquet files under one of the server's data roots, for its Dask cluster to work on."""

    path: str
    columns: tuple[str, ...] = ()  # all of them if empty


def is_named(columns: Sequence[Column]) -> bool:
    """Whether the columns have names: either all of them do, or none."""
    return bool(columns) and bool(columns[0].name)
