"""Distinguishes features from ids, dates, free text and earlier results."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.cell_parsing import is_date
from covey.tables.cells import CellType
from covey.tables.column_parsing import ColumnParser
from covey.tables.table import ColumnKind


@dataclass(frozen=True)
class Exclusion:
    """Why a column is not a feature."""

    kind: ColumnKind
    reason: str


_ID, _DATE = Exclusion(ColumnKind.IDENTIFIER, "an id"), Exclusion(ColumnKind.DATE, "a date")
_EMPTY = Exclusion(ColumnKind.UNSUPPORTED, "empty")
_RESULT = Exclusion(ColumnKind.IDENTIFIER, "an earlier result")
_ID_NAME = re.compile(r"(.* )?(id|uid|uuid|guid)|id .*|index level \d+|unnamed 0")
# These also name real quantities (a price index, an atomic number), so the values are checked too.
_SERIAL_NAME = re.compile(
    r"index|idx|key|row ?(names?)?|(.* )?(no|nr|code)|(row|serial|record|case) num(ber)?"
)
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|dob|birthday)|(date|timestamp) .*|.*ed (at|on|up)")
_TOTAL_LABEL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
# The columns that the command line's --out adds; a second run renames the first one's.
_LABEL_NAME = re.compile(r"cluster(_\d+)?(_input(_\d+)?)?")
_DETAIL_NAME = re.compile(r"(cluster_name|strength|outlier_score)(_input(_\d+)?)?")
_MIN_DISTINCT_IDS = 5
_MIN_EVIDENCE_ROWS = 20  # fewer rows may be distinct, or consecutive, by coincidence
_MAX_CATEGORIES = 1000


def _normalize_name(name: str) -> str:
    """Map "customerID", "Customer ID" and "customer_id" to "customer id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _find_numeric_exclusion(column: ColumnParser, column_names: Sequence[str]) -> Exclusion | None:
    numbers, normalized_name = column.numbers, _normalize_name(column.name)
    if _DATE_NAME.fullmatch(normalized_name) and np.fmin.reduce(numbers) > 10_000:
        return _DATE  # Excel's serial days, Unix time or 20240131
    # The first rows usually show a fraction, which saves a full scan.
    if any(np.any(part > np.floor(part)) for part in (numbers[:_MIN_EVIDENCE_ROWS], numbers)):
        return None
    if _ID_NAME.fullmatch(normalized_name):
        return _ID
    if normalized_name == "year" and np.fmin.reduce(numbers) >= 1800 and np.fmax.reduce(numbers) < 2200:
        return _DATE
    is_first = column.index == 0 and len(column_names) > 1
    # A data frame saves its index under a blank name, beside named columns.
    if is_first and column.name == "column_1" and "column_2" not in column_names and len(numbers) > 2:
        return _ID
    if (column.name == "#" or _SERIAL_NAME.fullmatch(normalized_name)) and len(numbers) > 2:
        steps = np.diff(np.sort(numbers) if is_first else numbers)
        return _ID if np.all(steps > 0) else None
    # Under any other name, distinct or sorted values prove nothing: only row numbers are recognizable.
    is_row_number = (
        is_first
        and len(numbers) >= _MIN_EVIDENCE_ROWS
        and numbers[0] in (0, 1)
        and np.all(np.diff(numbers) == 1)
    )
    return _ID if is_row_number else None


def _find_text_exclusion(column: ColumnParser) -> Exclusion | None:
    texts = column.sample_texts
    distinct_count, present_count = len(column.value_counts), sum(column.value_counts.values())
    if 2 * sum(map(is_date, texts)) > len(texts):
        return _DATE
    is_prose = sum(text.count(" ") for text in texts) >= 3 * len(texts) > 0
    is_mostly_distinct = 2 * distinct_count > present_count and (
        is_prose or distinct_count > _MIN_EVIDENCE_ROWS
    )
    if distinct_count == present_count >= _MIN_DISTINCT_IDS or is_mostly_distinct:
        return replace(_ID, reason="free text") if is_prose else _ID
    return None


def _is_zero_padded_code(column: ColumnParser) -> bool:
    """Whether the column holds fixed-width digits such as 007, which are not quantities."""
    texts = column.sample_texts
    widths, is_digits = set(map(len, texts)), all(map(str.isdecimal, texts))
    return is_digits and len(widths) == 1 and min(widths) > 2 and any(text[0] == "0" for text in texts)


def _is_earlier_result(column: ColumnParser, column_names: Sequence[str]) -> bool:
    if _DETAIL_NAME.fullmatch(column.name):
        return any(map(_LABEL_NAME.fullmatch, column_names[: column.index]))
    if not _LABEL_NAME.fullmatch(column.name):
        return False
    if column.name.startswith("cluster_") and column.name.split("_")[1].isdecimal():
        return column.is_flag or (column.is_numeric and bool(np.isin(column.numbers, (0, 1)).all()))
    return column.is_numeric and bool(np.all((column.numbers >= -1) & (column.numbers % 1 == 0)))


def find_conclusive_exclusion(column: ColumnParser) -> Exclusion | None:
    """Return why `column` cannot be a feature even if the user selects it, or None."""
    if column.cell_type is CellType.DATE:
        return _DATE
    if column.cell_type is CellType.OTHER:
        return Exclusion(ColumnKind.UNSUPPORTED, "neither numbers nor text")
    if column.is_parsed or (column.column.declared_type == "category" and not column.is_vector):
        return None
    if column.is_vector:
        with suppress(InvalidArgument):
            if column.vectors.shape[1]:
                return None
        return Exclusion(ColumnKind.UNSUPPORTED, "lists that are not numbers of one length")
    sample = column.sample_rows()
    # The few sampled values of a sparse column may all differ by coincidence.
    if len(sample.value_counts) > _MAX_CATEGORIES and not sample.is_numeric:
        return _find_text_exclusion(sample)
    return None if column.is_numeric else _find_text_exclusion(column)


def find_exclusion(column: ColumnParser, column_names: Sequence[str]) -> Exclusion | None:
    """Return why `column` is not a feature by default, or None. `column_names` are its table's."""
    if column.column.declared_type == "index":
        return _DATE if column.cell_type is CellType.DATE else _ID
    if column.column.declared_type == "weight":
        return Exclusion(ColumnKind.UNSUPPORTED, "weights")
    if column.column.declared_type == "annotation":
        return Exclusion(ColumnKind.UNSUPPORTED, "not part of the matrix")
    if column.cell_type is CellType.TEXT and not column.is_vector:
        sample = column.sample_rows()
        is_code = not column.is_typed and _is_zero_padded_code(sample)
        if sample.value_counts and (is_code or _ID_NAME.fullmatch(_normalize_name(column.name))):
            return _ID
    if (exclusion := find_conclusive_exclusion(column)) or column.is_vector:
        return exclusion
    if np.isnan(column.numbers).all() if column.is_parsed else not column.value_counts:
        return _EMPTY
    if _is_earlier_result(column, column_names):
        return _RESULT
    if column.column.declared_type != "category" and column.is_numeric:
        return _find_numeric_exclusion(column, column_names)
    exclusion = _find_text_exclusion(column)
    if exclusion is None and len(column.value_counts) > _MAX_CATEGORIES:
        return replace(_ID, reason=f"text with over {_MAX_CATEGORIES:,} different values")
    return exclusion


def is_numeric_key(column: ColumnParser) -> bool:
    """Whether `column` has the name of an id, and a different integer in every row."""
    if not _ID_NAME.fullmatch(_normalize_name(column.name)) or column.column.declared_type == "category":
        return False
    if column.is_vector or not column.is_numeric or np.any(column.numbers % 1 > 0):
        return False
    return len(column.raw_texts) == column.column.row_count >= _MIN_DISTINCT_IDS


def reject_totals_row(column: ColumnParser) -> None:
    """Reject a last row that `column` labels as totals, which would be clustered as an extreme outlier."""
    cells = column.column.values
    if column.cell_type is not CellType.TEXT or column.column.codes is not None or len(cells) < 3:
        return
    if _TOTAL_LABEL.fullmatch(str(cells[-1]).strip()) and cells[-1] not in cells[:-1].tolist():
        raise column.create_cell_error(
            len(cells) - 1, "marks a row of totals, which is not an observation; delete the row"
        )
