"""Assembles a SELECT from stages of intermediate columns, so that no expression is written twice."""

import re
from collections.abc import Iterable, Mapping

import sqlglot
from sqlglot import exp

from covey.errors import FailedPrecondition
from covey_service.models.sql.expressions import Sql, call_function, to_integer, to_text
from covey_service.models.sql.options import HELPER_PREFIX
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

_SOURCE_ALIAS = "source"
_NAME_PART = r'"(?:[^"]|"")+"|`[^`]+`|[^."`]+'
_PLAIN_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
# BigQuery reads escape sequences in a quoted name, and allows none of these characters in a name.
_BIGQUERY_FORBIDDEN = re.compile(r"[`\\\n\r]")


class QueryBuilder:
    """Each stage is a subquery of the next."""

    def __init__(self, table_name: str, dialect: str, execution: ExecutionContext) -> None:
        self.dialect, self._execution = dialect, execution
        self._table = self._parse_table(table_name)
        self._stages: list[list[exp.Alias]] = []
        self._positional_names: list[str] = []

    def quote_name(self, name: str, parameter: str) -> exp.Identifier:
        require(
            "\0" not in name and not (self.dialect == "bigquery" and _BIGQUERY_FORBIDDEN.search(name)),
            f"{self.dialect} does not allow the name {name!r:.80}: set {parameter} to one that it allows",
            parameter=parameter,
        )
        return exp.Identifier(this=name, quoted=True)

    def _parse_table(self, table_name: str) -> exp.Table:
        """Quote every part, after folding a plain one to the case that the database would."""
        parts = re.findall(_NAME_PART, table_name)
        require(
            1 <= len(parts) <= 3 and ".".join(parts) == table_name,
            f"table_name must be TABLE, SCHEMA.TABLE or CATALOG.SCHEMA.TABLE, not {table_name!r:.80}",
            parameter="table_name",
        )
        names = []
        for part in parts:
            if part[0] in '"`':
                names.append(part[1:-1].replace(2 * part[0], part[0]))
            elif _PLAIN_IDENTIFIER.fullmatch(part):
                names.append({"postgres": part.lower(), "snowflake": part.upper()}.get(self.dialect, part))
            else:
                names.append(part)
        identifiers = [self.quote_name(name, "table_name") for name in reversed(names)]
        return exp.Table(**dict(zip(("this", "db", "catalog"), identifiers)))

    def reference_column(self, name: str) -> Sql:
        """Return a column of the table. Like a positional one, it is valid only in the first stage."""
        return exp.Column(this=self.quote_name(name, "columns"), table=exp.to_identifier(_SOURCE_ALIAS))

    def reference_element(self, name: str, index: int) -> Sql:
        """Return the element at the zero-based `index` of a list column."""
        offset = sqlglot.Dialect.get_or_raise(self.dialect).INDEX_OFFSET
        return exp.Bracket(
            this=self.reference_column(name), expressions=[to_integer(index + offset)], offset=offset
        )

    def reference_positions(self, count: int) -> list[Sql]:
        """Return the table's first `count` columns."""
        if self.dialect == "bigquery":
            message = "the model's columns have no names, and bigquery cannot select by position: set columns"
            raise FailedPrecondition(message, parameter="columns")
        if self.dialect == "postgres":
            self._positional_names = [f"column{index}" for index in range(count)]
            return [*map(self.reference_column, self._positional_names)]
        node_type = exp.PositionalColumn if self.dialect == "duckdb" else exp.Parameter
        return [node_type(this=to_integer(index + 1)) for index in range(count)]

    def add_stage(self, name: str, expressions: Iterable[Sql]) -> list[Sql]:
        """Compute `expressions`, which may use earlier stages, and return a reference to each.

        `name` must differ from that of every other stage.
        """
        aliases: list[exp.Alias] = []
        references: list[Sql] = []
        for index, expression in enumerate(expressions):
            self._execution.raise_if_stopped()
            if isinstance(expression, exp.Column) and not expression.table:  # already an intermediate column
                references.append(expression)
                continue
            alias = exp.to_identifier(f"{HELPER_PREFIX}{name}_{index}")
            aliases.append(exp.Alias(this=expression, alias=alias))
            references.append(exp.Column(this=alias))
        if aliases:
            self._stages.append(aliases)
        return references

    def render_query(self, outputs: Mapping[str, Sql]) -> str:
        """Return the SELECT of the table's columns and of `outputs`, by name."""
        aliases = [
            exp.Alias(this=expression, alias=self.quote_name(name, "cluster_column"))
            for name, expression in outputs.items()
        ]
        source_columns = [exp.to_identifier(name) for name in self._positional_names]
        self._table.set(
            "alias", exp.TableAlias(this=exp.to_identifier(_SOURCE_ALIAS), columns=source_columns)
        )
        query = (
            self._nest_with_row_value(aliases) if self.dialect == "postgres" else self._nest_stages(aliases)
        )
        self._execution.raise_if_stopped()
        return query.sql(
            self.dialect,
            copy=False,
            pretty=True,
            max_text_width=110,
            unsupported_level=sqlglot.ErrorLevel.RAISE,
        )

    def _nest_with_row_value(self, outputs: list[exp.Alias]) -> exp.Select:
        """PostgreSQL cannot drop columns from `*`, so the table's row passes through as one value."""
        row = exp.Column(this=exp.to_identifier(f"{HELPER_PREFIX}row"))
        query = outer = exp.Select(
            expressions=[exp.Dot(this=exp.Paren(this=row), expression=exp.Star()), *outputs]
        )
        for index, stage in reversed(list(enumerate(self._stages or [[]]))):
            # Only the columns that a later stage reads are passed on, since a row has at most 1,664.
            names = {column.name for item in outer.expressions for column in item.find_all(exp.Column)}
            carried: list[Sql] = [*map(exp.column, sorted(names - {alias.alias for alias in stage}))]
            if not index:
                carried = [exp.Alias(this=self._select_source(), alias=row.this)]
            # OFFSET 0 stops the planner from substituting each expression at every use.
            inner = exp.Select(expressions=[*carried, *stage]).offset(0, copy=False)
            outer.from_(inner.subquery(f"stage_{index}", copy=False), copy=False)
            outer = inner
        outer.from_(self._table, copy=False)
        return query

    def _select_source(self) -> Sql:
        """As an argument, `source.*` is the whole row, even if a column is named "source"."""
        return call_function("COALESCE", exp.Column(this=exp.Star(), table=exp.to_identifier(_SOURCE_ALIAS)))

    def _nest_stages(self, outputs: list[exp.Alias]) -> exp.Select:
        relation: exp.Table | exp.Subquery = self._table
        for stage in self._stages:
            select = exp.Select(expressions=[exp.Star(), *stage]).from_(relation, copy=False)
            relation = exp.Subquery(this=select)
        star: Sql
        if self.dialect == "duckdb":  # also drops the result of an earlier run, if the table has one
            pattern = "|".join([f"{HELPER_PREFIX}.*", *(re.escape(output.alias) for output in outputs)])
            star = exp.Var(this=f"* NOT SIMILAR TO {to_text(f'(?i)({pattern})').sql('duckdb')}")
        else:
            star = exp.Star(
                except_=[exp.Column(this=alias.args["alias"]) for stage in self._stages for alias in stage]
            )
        return exp.Select(expressions=[star, *outputs]).from_(relation, copy=False)
