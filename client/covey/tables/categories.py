"""Assigns category codes, so that every spelling of a category has the same one."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from covey.tables.cell_parsing import (
    clean_cell,
    is_missing_category,
    normalize_category,
    parse_flags,
    parse_quantity,
)
from covey.tables.cells import MAX_EXACT_INTEGER, FloatColumn
from covey.tables.column_parsing import ColumnParser


def encode_categories(parser: ColumnParser) -> tuple[FloatColumn, tuple[str, ...]]:
    """Return each row's code, NaN if it is missing, and the categories in order of first appearance."""
    if not parser.is_typed:
        return match_categories(parser, ())
    is_declared = parser.column.declared_type == "category"
    keys = parser.raw_texts if is_declared else [*map(normalize_category, parser.distinct_texts)]
    names_by_key: dict[str, str] = {}
    for key, text in zip(keys, parser.raw_texts):
        names_by_key.setdefault(key, text)
    codes = {key: float(code) for code, key in enumerate(names_by_key)}
    return parser.expand_to_rows([codes[key] for key in keys]), tuple(names_by_key.values())


def match_categories(
    parser: ColumnParser, known_categories: Sequence[str]
) -> tuple[FloatColumn, tuple[str, ...]]:
    """Like `encode_categories`, but `known_categories` keep their codes, and the others follow them.

    A cell matches by its exact text, else by its normalized text, else by its value as a number or flag.
    """
    categories = list(known_categories)
    exact_codes = {name: code for code, name in enumerate(categories)}
    normalized_codes = {normalize_category(clean_cell(name)): code for name, code in exact_codes.items()}
    known_values = parse_category_values(categories)
    value_counts = Counter(known_values.values())
    value_codes = {
        value: exact_codes[name] for name, value in known_values.items() if value_counts[value] == 1
    }
    values = parse_category_values(parser.distinct_texts) if value_codes else {}

    def encode_text(raw_text: str, text: str) -> float:
        if (code := exact_codes.get(raw_text, exact_codes.get(text))) is not None:
            return code
        if is_missing_category(text):
            return np.nan
        key = normalize_category(text)
        if key not in normalized_codes:
            normalized_codes[key] = value_codes.get(values.get(text, np.nan), len(categories))
            if normalized_codes[key] == len(categories):
                categories.append(text)
        return normalized_codes[key]

    codes = parser.expand_to_rows([*map(encode_text, parser.raw_texts, parser.distinct_texts)])
    return codes, tuple(categories)


def parse_category_values(texts: Sequence[str]) -> dict[str, float]:
    """Return the value of each of `texts` that is a flag, or a number without a unit.

    A fraction is rounded to float32, so that it matches in either precision.
    """
    values = {}
    for text in texts:
        quantity = parse_quantity(text, ".") or parse_quantity(text, ",")
        if quantity and not quantity.unit and abs(value := quantity.value) < MAX_EXACT_INTEGER:
            values[text] = value if value.is_integer() else float(np.float32(value))
    return values | parse_flags(texts)
