"""The arguments of a SQL export."""

from collections.abc import Sequence
from dataclasses import dataclass

from covey_service.runtime.validation import require, require_choice

DIALECTS = ("duckdb", "postgres", "bigquery", "snowflake")
HELPER_PREFIX = "_covey_"  # of the names of a statement's intermediate columns


@dataclass(frozen=True)
class SqlOptions:
    table_name: str
    dialect: str
    uses_rules: bool
    cluster_column: str
    columns: Sequence[str]  # the table's name for each of the model's columns; empty for the model's own
    cluster: int | None  # the only cluster to test for

    def __post_init__(self) -> None:
        require_choice("dialect", self.dialect, DIALECTS)
        require(all(self.columns), "columns must not have an empty name", parameter="columns")
        require(
            not self.cluster_column.lower().startswith(HELPER_PREFIX),
            f"cluster_column must not start with {HELPER_PREFIX!r}",
            parameter="cluster_column",
        )
