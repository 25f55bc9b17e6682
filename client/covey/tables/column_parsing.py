"""Parses one column's cells as numbers, flags, vectors or categories."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from covey.errors import InvalidArgument, Reason
from covey.tables.cell_parsing import (
    THOUSANDS_SEPARATORS,
    Quantity,
    clean_cell,
    detect_decimal_separator,
    has_ambiguous_grouping,
    is_missing_category,
    is_missing_number,
    parse_flags,
    parse_quantity,
)
from covey.tables.cells import (
    CellColumn,
    CellType,
    FloatColumn,
    NumberFormat,
    classify_type,
    convert_to_floats,
    exceeds_exact_range,
    format_cell,
    is_masked,
    is_null,
)
from covey.type_aliases import NumpyArray

RowLocator = Callable[[int], str]  # from a row index to its location, such as "line 5"
CELL_ADVICE = "correct it, empty it or leave the column out"
MAX_INTEGER_CODES = 20  # typed text with up to this many distinct integers is certainly categorical

_SAMPLE_ROWS = 5000
_MAX_ORDINAL_LEVELS = 10
_SAMPLE_VALUES = 200  # the distinct values that decide whether to parse a column as numbers
_INTEGER = re.compile(r"[+-]?\d+(\.0+)?")
_VECTOR = re.compile(r"\[\s*[-+]?(\.?\d|nan)([-+.,\de\s]|nan)*\]", re.IGNORECASE)
_EXACT_TYPES = frozenset({type(None), bool, float, np.bool_, np.float32, np.float64})


def format_row_index(row: int) -> str:
    return f"row {row}"


class ColumnParser:
    """Parses `column`, whose position in its table is `index`. Each distinct value is parsed once."""

    def __init__(self, column: CellColumn, index: int, locate_row: RowLocator = format_row_index) -> None:
        self.column, self.index, self.name, self._locate_row = column, index, column.name, locate_row
        self.label = column.name or str(index)  # the `column` field of an error
        values = column.values
        is_object = values.dtype.kind == "O" and values.ndim == 1
        self._python_types = (
            set(map(type, values.tolist()))
            if is_object
            else {values.dtype.type if values.ndim == 1 else list}
        )
        cell_type = max(map(classify_type, self._python_types), default=CellType.NULL)
        if column.declared_type == "category" and cell_type in (CellType.DATE, CellType.OTHER):
            cell_type = CellType.TEXT  # such as the intervals of pandas.cut
        elif column.declared_type == "date":
            cell_type = CellType.DATE
        self.cell_type = CellType.NUMBER if cell_type is CellType.NULL else cell_type
        self.is_parsed = cell_type <= CellType.NUMBER  # not stored as text
        self._numbers: FloatColumn | None = None  # `cached_property` is slow for a one-row Predict

    @cached_property
    def _cells(self) -> list[object]:
        """`column.values`, with None for a masked cell."""
        cells: list[object] = self.column.values.tolist()
        return cells

    @property
    def description(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.index}"

    def sample_rows(self) -> "ColumnParser":
        """Return a parser of a few thousand evenly spaced rows: enough to detect ids or dates."""
        row_step = self.column.row_count // _SAMPLE_ROWS
        return ColumnParser(self.column.sample_rows(row_step), self.index) if row_step > 1 else self

    def _expand_codes(self, distinct_values: NumpyArray) -> NumpyArray:
        """Map one number for each of `column.values` to one for each row."""
        codes = self.column.codes
        return distinct_values if codes is None else np.append(distinct_values, np.nan)[codes]

    @cached_property
    def _factorization(self) -> tuple[list[object], NDArray[np.integer]]:
        """The distinct cells that are not null, in order of first appearance, and each row's index or -1."""
        column = self.column
        if column.read_texts:
            original = replace(column, values=column.read_texts(), read_texts=None)
            return ColumnParser(original, self.index)._factorization
        distinct_cells: list[object]
        if column.codes is not None:
            distinct_cells, codes = self._cells, column.codes
        elif column.values.dtype.kind == "f" and not is_masked(column.values):
            # Python hashes each NaN differently.
            _, first_rows, sorted_codes = np.unique(column.values, return_index=True, return_inverse=True)
            distinct_cells = list(column.values[np.sort(first_rows)])
            codes = np.argsort(np.argsort(first_rows))[sorted_codes]
        else:
            indices = {cell: code for code, cell in enumerate(dict.fromkeys(self._cells))}
            distinct_cells = list(indices)
            codes = np.fromiter(map(indices.__getitem__, self._cells), np.intp, len(self._cells))
        is_present = np.array([type(cell) is str or not is_null(cell) for cell in distinct_cells], bool)
        if is_present.all():
            return distinct_cells, codes
        present_codes = np.append(np.where(is_present, np.cumsum(is_present) - 1, -1), -1)
        return [distinct_cells[index] for index in np.flatnonzero(is_present)], present_codes[codes]

    @cached_property
    def raw_texts(self) -> list[str]:
        """The text of each distinct cell that is not null, in order of first appearance."""
        return [cell if type(cell) is str else format_cell(cell) for cell in self._factorization[0]]

    @cached_property
    def distinct_texts(self) -> list[str]:
        """`raw_texts`, without padding."""
        return [*map(clean_cell, self.raw_texts)]

    def expand_to_rows(self, distinct_values: list[float]) -> FloatColumn:
        """Map one number for each of `raw_texts` to one for each row. A null is NaN."""
        return np.array([*distinct_values, np.nan], np.float64).take(self._factorization[1])

    @cached_property
    def is_mixed(self) -> bool:
        """Whether some cells are stored as text, and others as numbers."""
        return self.cell_type is CellType.TEXT and not all(
            isinstance(cell, str) for cell in self._factorization[0]
        )

    @property
    def is_typed(self) -> bool:
        """Whether the source distinguishes text from numbers and from missing values."""
        return self.column.number_format is None and not self.is_mixed

    @cached_property
    def value_counts(self) -> dict[str, int]:
        """The row count of each distinct text, without missing values."""
        counts = Counter[str]()
        for text, count in zip(self.distinct_texts, np.bincount(self._factorization[1] + 1)[1:].tolist()):
            if count and not is_missing_number(text):
                counts[text] += count
        return counts

    @cached_property
    def sample_texts(self) -> list[str]:
        """Evenly spaced keys of `value_counts`."""
        return list(self.value_counts)[:: 1 + len(self.value_counts) // _SAMPLE_VALUES]

    @property
    def _number_format(self) -> NumberFormat:
        return self.column.number_format or NumberFormat()

    @cached_property
    def _decimal_separator(self) -> str | None:
        """The decimal separator that the column determines, or else its file; None if neither does."""
        number_format = self._number_format
        if number_format.is_forced:
            return number_format.decimal_separator
        file_separator = number_format.decimal_separator if number_format.is_certain else None
        return detect_decimal_separator(self.sample_texts) or file_separator

    @property
    def has_decimal_comma(self) -> bool:
        separator = None if self.is_parsed else self._decimal_separator
        return (separator or self._number_format.decimal_separator) == ","

    def _parse_quantity(self, text: str) -> Quantity | None:
        return parse_quantity(text, self._decimal_separator or self._number_format.decimal_separator)

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        """The keys of `value_counts` that are numbers, in any unit."""
        return {text: quantity for text in self.value_counts if (quantity := self._parse_quantity(text))}

    @cached_property
    def unit(self) -> str:
        """The most frequent unit, which may be empty."""
        if self.is_parsed:
            return ""
        unit_counts = Counter[str]()
        for text, quantity in self.quantities.items():
            unit_counts[quantity.unit] += self.value_counts[text]
        return max(unit_counts, key=unit_counts.__getitem__, default="")

    def _select_numbers(self, unit: str) -> dict[str, float]:
        return {text: number.value for text, number in self.quantities.items() if number.unit in (unit, "")}

    @cached_property
    def has_integer_texts(self) -> bool:
        """Whether typed text holds integers, and no other numbers: codes, unless its source was misread."""
        if self.is_parsed or not self.is_typed or not any(map(_INTEGER.fullmatch, self.sample_texts)):
            return False
        return all(map(_INTEGER.fullmatch, self.quantities))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column is meant to hold numbers, though some cells may not."""
        if self.is_parsed:
            return True
        counts, quantities = self.value_counts, [*map(self._parse_quantity, self.sample_texts)]
        if not counts:
            return not (self.is_typed and self.raw_texts)
        if 4 * sum(map(bool, quantities)) < len(quantities) and len(counts) > _SAMPLE_VALUES:
            return False
        present_count, numbers = sum(counts.values()), self._select_numbers(self.unit)
        non_numeric_counts = [count for text, count in counts.items() if text not in numbers]
        if self.has_integer_texts and (len(numbers) <= MAX_INTEGER_CODES or not non_numeric_counts):
            return False
        # An ordinal scale such as 2, 3, 4, "5more" or "1st", "2nd", "3rd" has valid non-numeric levels.
        if non_numeric_counts and len(counts) <= _MAX_ORDINAL_LEVELS:
            has_unitless_number = any(quantity and not quantity.unit for quantity in quantities)
            if not has_unitless_number or min(non_numeric_counts) >= max(5, present_count / 10):
                return False
        return 2 * sum(non_numeric_counts) <= present_count

    @cached_property
    def is_flag(self) -> bool:
        """Whether the cells are Booleans, or text such as Yes and No."""
        if self.is_parsed:
            return self.cell_type is CellType.BOOLEAN
        if not 0 < len(self.value_counts) <= _MAX_ORDINAL_LEVELS:
            return False
        flags = parse_flags(self.value_counts)
        if self.is_typed:
            return flags.keys() == set(self.distinct_texts)
        return all(text in flags or is_missing_category(text) for text in self.distinct_texts)

    @cached_property
    def is_vector(self) -> bool:
        """Whether the cells are lists, or text such as "[1, 2]"."""
        if self.cell_type is not CellType.TEXT:
            return self.cell_type is CellType.LIST
        sample = self.sample_rows()
        has_brackets = any("[" in text for text in sample.raw_texts)
        return has_brackets and all(map(_VECTOR.fullmatch, sample.sample_texts))

    def create_cell_error(
        self, row: int, problem: str, reason: Reason = Reason.INVALID_VALUE, parameter: str | None = None
    ) -> InvalidArgument:
        """Return an error that gives the location and text of the cell in `row`, then `problem`."""
        if self.is_parsed or self.cell_type is CellType.TEXT:
            code = self._factorization[1][row]
            text = self.raw_texts[code] if code >= 0 else ""
        else:
            text = str(self.column.values[row])
        message = f"{self._locate_row(row)}, {self.description}: {text[:60]!r} {problem}"
        return InvalidArgument(message, reason=reason, parameter=parameter, row=row, column=self.label)

    def find_first_row(self, text: str) -> int:
        """Return the first row that holds `text`, which is one of `distinct_texts`."""
        return int(np.argmax(self._factorization[1] == self.distinct_texts.index(text)))

    def expand_numbers(self, numbers: Mapping[str, float]) -> FloatColumn:
        """Return each row's entry of `numbers`, whose keys are `distinct_texts`, or NaN if it has none."""
        return self.expand_to_rows([numbers.get(text, np.nan) for text in self.distinct_texts])

    def parse_numbers(self, unit: str) -> FloatColumn:
        """Parse text whose numbers have `unit` or none. Any other cell that is not missing is an error."""
        numbers = self._select_numbers(unit)
        thousands_separator = THOUSANDS_SEPARATORS[self._number_format.decimal_separator]
        ambiguous_separators = ".," if has_ambiguous_grouping(self.sample_texts) else thousands_separator
        for text in self.value_counts:
            if text not in numbers:
                problem = "is not a number like the rest"
                if text in self.quantities and unit:
                    problem += f": its unit is {self.quantities[text].unit!r}, not {unit!r}"
                raise self.create_cell_error(self.find_first_row(text), f"{problem}; {CELL_ADVICE}")
            if self._decimal_separator is None and any(symbol in text for symbol in ambiguous_separators):
                raise self.create_cell_error(
                    self.find_first_row(text),
                    "may have a decimal separator or a thousands separator, and no other cell shows which",
                    parameter="decimal",
                )
        return self.expand_numbers(numbers)

    @property
    def numbers(self) -> FloatColumn:
        """The cells as numbers, rounded to floating point. Text that is not a number is an error."""
        if self._numbers is None:
            self._numbers = self._convert_numbers()
        return self._numbers

    def _convert_numbers(self) -> FloatColumn:
        if not self.is_parsed:
            return self.parse_numbers(self.unit)
        try:
            return self._expand_codes(convert_to_floats(self.column.values))
        except OverflowError:
            message = f"{self.description} has an integer beyond the range of float64: rescale it"
            raise InvalidArgument(message, reason=Reason.INVALID_VALUE, column=self.label) from None

    def may_be_rounded(self, numbers: FloatColumn) -> bool:
        """Whether the column may have integers that `numbers`, its float values, do not represent."""
        is_exact = self.column.read_texts is None and self._python_types <= _EXACT_TYPES
        return not is_exact and exceeds_exact_range(numbers)

    def validate_precision(self, numbers: FloatColumn) -> FloatColumn:
        """Return `numbers`, the column's float values, unless distinct integers have the same one."""
        if self.may_be_rounded(numbers):
            texts = filter(_INTEGER.fullmatch, self.distinct_texts)
            integers_by_float: dict[float, int] = {}
            for text in texts:
                integer = int(text.partition(".")[0])
                if (other := integers_by_float.setdefault(float(text), integer)) != integer:
                    raise self.create_cell_error(
                        self.find_first_row(text),
                        f"equals {other} in float64, whose precision is 53 bits; subtract an offset from the "
                        "column, or make it categorical",
                    )
        return numbers

    @cached_property
    def vectors(self) -> NDArray[np.floating]:
        """Shape (row_count, length). A missing vector is a row of NaN."""
        if self.column.values.ndim == 2:
            cells, present_rows = [], np.arange(self.column.row_count)
        elif self.cell_type is CellType.LIST:
            cells = self._cells
            present_rows = np.flatnonzero([not is_null(cell) for cell in cells])
        else:
            cells = [text.strip("[]").replace(",", " ").split() for text in self.distinct_texts]
            present_rows = np.flatnonzero([not is_missing_number(text) for text in self.distinct_texts])
        try:
            elements = np.array([cells[row] for row in present_rows]) if cells else self.column.values
            if elements.dtype.kind == "U" and self.cell_type is CellType.TEXT:
                elements = elements.astype(np.float64)
            if elements.ndim != 2 or not elements.shape[1] or elements.dtype.kind not in "fiubO":
                raise ValueError(elements.dtype)
            elements = convert_to_floats(elements)
        except (TypeError, ValueError, OverflowError):
            message = f"{self.description} must hold lists of numbers that all have the same length"
            raise InvalidArgument(message, reason=Reason.INVALID_VALUE, column=self.label) from None
        if not cells:
            return elements
        vectors = np.full((len(cells) + 1, elements.shape[1]), np.nan, elements.dtype)
        vectors[present_rows] = elements
        return vectors[:-1] if self.cell_type is CellType.LIST else vectors[self._factorization[1]]
