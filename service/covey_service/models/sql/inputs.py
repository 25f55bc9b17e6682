"""A model's `Encoding` in SQL: from the table's cells to the engine's features."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlglot import exp

from covey.tables.categories import match_categories, parse_category_values
from covey.tables.cell_parsing import (
    MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    parse_flags,
    strip_zero_fraction,
)
from covey.tables.cells import CellColumn, create_object_array
from covey.tables.column_parsing import ColumnParser
from covey.tables.table import Column, ColumnKind, is_named
from covey_service.models.sql.expressions import (
    Sql,
    build_case,
    build_indicator,
    call_function,
    cast_to_double,
    cast_to_text,
    check_membership,
    check_null,
    clip_term,
    combine_all,
    divide_by_constant,
    multiply_by_constant,
    subtract_constant,
    to_integer,
    to_number,
    to_text,
)
from covey_service.models.sql.options import HELPER_PREFIX
from covey_service.models.sql.query import QueryBuilder
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.validation import require

_VECTOR_ELEMENT = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)
_FLAG_VALUES = parse_flags(["1", "true", "yes", "y", "t", "0", "false", "no", "n", "f"], has_known_type=True)
# The function that names a value's type, and the names of the text types.
_TEXT_TYPES = {"duckdb": ("TYPEOF", ["VARCHAR"]), "postgres": ("PG_TYPEOF", ["text", "character varying"])}


def reference_cells(query: QueryBuilder, encoding: Encoding, names: Sequence[str]) -> list[Sql]:
    """Return the table's cell for each of the model's columns. `names` replace the model's, unless empty."""
    require(
        len(names) in (0, encoding.width),
        f"columns must have a name for each of the model's {encoding.width} columns, not {len(names)}",
        parameter="columns",
    )
    if not names and not is_named(encoding.columns):
        return query.reference_positions(encoding.width)
    cells = []
    for index, name in enumerate(names or [column.name for column in encoding.columns]):
        require(
            not name.lower().startswith(HELPER_PREFIX),
            f"column {name!r} starts with {HELPER_PREFIX!r}, which the query reserves: rename it in columns",
            parameter="columns",
            column=name,
        )
        is_vector = bool(encoding.columns) and encoding.columns[index].kind is ColumnKind.VECTOR
        if is_vector and (element := _VECTOR_ELEMENT.fullmatch(name)):
            cells.append(query.reference_element(element[1], int(element[2])))
        else:
            cells.append(query.reference_column(name))
    return cells


def read_values(
    query: QueryBuilder, encoding: Encoding, cells: Sequence[Sql], indices: Sequence[int]
) -> list[Sql]:
    """Return the columns `indices` as numbers or category codes, with NULL for a missing value."""
    columns = [encoding.columns[index] if encoding.columns else Column("") for index in indices]
    reads_blanks = bool(encoding.missing) or encoding.accepts_categories

    def read_cell(cell: Sql, column: Column) -> Sql:
        if column.categories:
            return cast_to_text(cell)
        if column.kind is ColumnKind.FLAG:
            return _normalize_text(cast_to_text(cell))
        return _read_number(cell, query.dialect, reads_blanks)

    def convert_cell(cell: Sql, column: Column) -> Sql:
        if column.categories:
            return _encode_category(cell, column)
        return _read_flag(cell) if column.kind is ColumnKind.FLAG else cell

    read_cells = query.add_stage("cell", map(read_cell, [cells[index] for index in indices], columns))
    return query.add_stage("value", map(convert_cell, read_cells, columns))


def _normalize_text(text: Sql) -> Sql:
    return call_function("LOWER", call_function("TRIM", text))


def _check_texts(text: Sql, options: Iterable[str]) -> Sql:
    return check_membership(text, map(to_text, sorted(options)))


def _read_number(cell: Sql, dialect: str, reads_blanks: bool) -> Sql:
    """NaN is missing, and with `reads_blanks` so is a blank or "NA" in a column of numbers stored as text."""
    number = cast_to_double(cell)
    if dialect == "bigquery":  # its NaN differs from itself
        return build_case([(call_function("IS_NAN", number), exp.Null())], number)
    number = call_function("NULLIF", number, cast_to_double(to_text("NaN")))
    if not reads_blanks or dialect not in _TEXT_TYPES:
        return number
    function, type_names = _TEXT_TYPES[dialect]
    is_text = _check_texts(cast_to_text(call_function(function, cell)), type_names)
    is_blank = _check_texts(_normalize_text(cast_to_text(cell)), NUMERIC_MISSING_TOKENS)
    return build_case([(combine_all([is_text, is_blank]), exp.Null())], number)


def _read_flag(text: Sql) -> Sql:
    """`text` is the normalized text of a boolean, a number or a word such as "Yes"."""
    branches = [
        (_check_texts(text, [word for word in _FLAG_VALUES if _FLAG_VALUES[word] == value]), to_number(value))
        for value in (1, 0)
    ]
    return build_case(
        [*branches, (_check_texts(text, NUMERIC_MISSING_TOKENS), exp.Null())], cast_to_double(text)
    )


def _list_spellings(categories: Sequence[str]) -> dict[int, list[str]]:
    """Return the trimmed texts that Predict reads as each category, among its common variants, by code."""
    variants, values = [], parse_category_values(categories)
    for category in categories:
        text = strip_zero_fraction(category.strip().removesuffix("."))
        cases = [text, text.lower(), text.upper(), text.title(), text.capitalize()]
        variants += [category.strip(" "), *cases, *(f"{case}." for case in cases), f"{text}.0"]
        if category in values:  # as a boolean or an integer column prints it
            variants += [
                word for word in ("false", "0", "true", "1") if _FLAG_VALUES[word] == values[category]
            ]
    texts = [*dict.fromkeys(variants)]
    codes, _ = match_categories(ColumnParser(CellColumn("", create_object_array(texts)), 0), categories)
    spellings = defaultdict(list)
    for text, code in zip(texts, codes.tolist()):
        if code < len(categories):
            spellings[int(code)].append(text)
    return spellings


def _encode_category(text: Sql, column: Column) -> Sql:
    """An unseen category gets the code after the known ones."""
    categories, trimmed = column.categories, call_function("TRIM", text)
    require(
        not any("\0" in category for category in categories),
        f"a category of column {column.name!r} has a NUL character, which SQL text cannot hold",
        column=column.name,
    )
    branches = [
        (_check_texts(text, [category]), to_integer(code))
        for code, category in enumerate(categories)
        if category != category.strip(" ")
    ]
    branches += [
        (_check_texts(trimmed, spellings), to_integer(code))
        for code, spellings in _list_spellings(categories).items()
    ]
    is_present = exp.Not(this=_check_texts(_normalize_text(text), MISSING_TOKENS))
    return cast_to_double(build_case([*branches, (is_present, to_integer(len(categories)))], None))


def build_features(query: QueryBuilder, encoding: Encoding, values: Sequence[Sql]) -> list[Sql]:
    """Impute, transform, scale and one-hot encode `values`, as `Encoding.transform` does."""
    if encoding.missing == "impute" and encoding.fills is not None:
        fills = map(to_number, encoding.fills.tolist())
        values = query.add_stage("imputed", (call_function("COALESCE", *pair) for pair in zip(values, fills)))
    if encoding.column_transform is not None:
        values = [*map(_transform_value, values, *encoding.column_transform.to_array().tolist())]
    if encoding.scaling is not None:
        shifted = map(subtract_constant, values, encoding.scaling[0].tolist())
        values = [*map(divide_by_constant, shifted, encoding.scaling[1].tolist())]
    values = query.add_stage("scaled", values)
    if not encoding.is_one_hot:
        return values
    features: list[Sql] = []
    for value, count in zip(values, encoding.categories.tolist()):
        tests = (exp.EQ(this=value, expression=to_integer(code)) for code in range(count))
        features += [cast_to_double(build_indicator(test)) for test in tests] or [value]
    return features  # not a stage, since PostgreSQL allows only 1,664 columns


def _transform_value(value: Sql, lower: float, upper: float, origin: float, direction: float) -> Sql:
    clipped = clip_term(value, lower, upper)
    if not direction:
        return clipped
    logarithm = call_function("LN", multiply_by_constant(subtract_constant(clipped, origin), direction))
    return multiply_by_constant(logarithm, direction)


def list_missing_tests(encoding: Encoding, values: Sequence[Sql]) -> list[Sql]:
    """Return the tests for a row that has no label: one that the model skips, or that Predict rejects."""
    is_handled = encoding.missing == "impute" or (encoding.accepts_categories and not encoding.missing)
    return [] if is_handled else [*map(check_null, values)]
