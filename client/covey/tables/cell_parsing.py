"""Classifies and parses the text of one cell: a missing value, a number, a flag, a date or other text."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

MISSING_TOKENS = frozenset({"", "na", "n/a", "nan", "null", "?", "#n/a", "#null!", "<na>", "\\n"})
# In a categorical column, "none" and "-" are ordinary categories.
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {"none", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "."}
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal separator
FORMULA_PREFIX = r"\s*[=+\-@]"  # how a spreadsheet's formula starts

_MAX_NUMBER_CHARACTERS = 400  # bounds the backtracking of the patterns
_FLAG_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0}
_FLAG_LETTERS = ({"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_INTEGER_WITH_FRACTION = re.compile(r"(-?\d+)\.0+")
_FORMULA_ESCAPE = re.compile(rf"^'(?={FORMULA_PREFIX})")
_PADDED_QUOTES = re.compile(r' +"(.*)" *')  # DuckDB reads a quotation mark after two spaces as text
_ASCII_SYMBOLS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_ACCOUNTING_NEGATIVE = re.compile(r"\((.+)\)|(.*\d)-")
_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?P<currency>[$€£¥₹]?) ?(?P<digits>[+-]?[.,]?\d[\d.,' ]*?(?:e[+-]?\d+)?)"
    r" ?(?P<unit>[%$€£¥₹]|°?[^\W\d_]{1,8}(?:/[^\W\d_]{1,3})?)?",
    re.IGNORECASE,
)
_DIGITS = {
    decimal: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}]\d\d)*([{group} ']\d{{3}})+)([{decimal}]\d*)?(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for decimal, group in THOUSANDS_SEPARATORS.items()
}
_SINGLE_DIGIT_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?([a-z]{1,4}|[+-]\d\d(:?\d\d)?)?"
_DATE = re.compile(
    rf"([a-z]{{3,9}},? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|(19|20)\d\d[-/][01]\d"
    rf"|({_DAY}\.?[- ]?)?{_MONTH}[- ]?({_DAY},? )?(\d\d){{1,2}})(,?[ t]{_TIME})?|{_TIME}",
    re.IGNORECASE,
)


class Quantity(NamedTuple):
    value: float
    unit: str = ""


def clean_cell(cell: str) -> str:
    """Return `cell` in NFC, without padding or the apostrophe that escapes a formula."""
    if match := _PADDED_QUOTES.fullmatch(cell):
        cell = match[1]
    return unicodedata.normalize("NFC", _FORMULA_ESCAPE.sub("", cell).strip())


def parse_quantity(cell: str, decimal_separator: str) -> Quantity | None:
    """Parse a `cell` such as "1,234.5", "(12)", "$3" or "4 kg". Return None if it is not a number."""
    if len(cell) > _MAX_NUMBER_CHARACTERS:
        return None
    if decimal_separator == "." and _PLAIN_NUMBER.fullmatch(cell):
        return Quantity(float(cell))
    cell = unicodedata.normalize("NFKC", cell).strip().translate(_ASCII_SYMBOLS)
    if _INFINITY.fullmatch(cell):
        return Quantity(float(cell))
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    parts = _QUANTITY.fullmatch(cell)
    if not parts or not _DIGITS[decimal_separator].fullmatch(digits := parts["sign"] + parts["digits"]):
        return None
    value = float(re.sub(f"[{THOUSANDS_SEPARATORS[decimal_separator]} ']", "", digits).replace(",", "."))
    return Quantity(value, parts["currency"] + (parts["unit"] or ""))


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either decimal separator. "3rd" and "2theta" are not."""
    quantity = parse_quantity(cell, ".") or parse_quantity(cell, ",")
    return quantity is not None and not (quantity.unit.isalpha() and " " not in cell.strip())


def is_missing_number(cell: str) -> bool:
    """Whether `cell` is a missing value in a numeric column."""
    return cell.strip().lower() in NUMERIC_MISSING_TOKENS


def is_missing_category(cell: str) -> bool:
    """Whether `cell` is a missing value in a categorical column."""
    return cell.lower() in MISSING_TOKENS


def is_text(cell: str) -> bool:
    return not is_missing_number(cell) and not is_number(cell)


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def detect_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the separator with which more of `cells` parse as numbers, or None for a tie."""
    point_margin = sum(
        (parse_quantity(cell, ".") is not None) - (parse_quantity(cell, ",") is not None)
        for cell in cells
        if "." in cell or "," in cell
    )
    return "." if point_margin > 0 else "," if point_margin < 0 else None


def has_ambiguous_grouping(cells: Iterable[str]) -> bool:
    """Whether `cells` mix values like 1.250 and 980, as grouped thousands do and rounded decimals do not."""
    magnitudes = [cell.strip().lstrip("+-") for cell in cells if not is_missing_number(cell)]
    grouped_count = sum(_SINGLE_DIGIT_GROUP.fullmatch(cell) is not None for cell in magnitudes)
    integer_count = sum(map(str.isdecimal, magnitudes))
    return grouped_count >= 3 and grouped_count + integer_count == len(magnitudes) > grouped_count


def parse_flags(cells: Collection[str], has_known_type: bool = False) -> dict[str, float]:
    """Return 0 or 1 for each of `cells` that is a flag, such as "Yes" or "false".

    "F" may mean female, so Y and N, or T and F, count only as a pair, unless the column `has_known_type`.
    """
    keys = {cell: strip_zero_fraction(cell.strip()).lower() for cell in cells}
    values = dict(_FLAG_WORDS)
    for letters in _FLAG_LETTERS:
        if has_known_type or letters.keys() <= set(keys.values()):
            values |= letters
    return {cell: values[key] for cell, key in keys.items() if key in values}


def strip_zero_fraction(text: str) -> str:
    """Return "3" for "3.0", and any other `text` unchanged."""
    match = _INTEGER_WITH_FRACTION.fullmatch(text)
    return match[1] if match else text


def normalize_category(text: str) -> str:
    """Return one key for "Male", "male." and "MALE". Short codes and mixed case ("Aa", "aB1") keep case."""
    text = strip_zero_fraction(unicodedata.normalize("NFKC", text).removesuffix("."))
    has_regular_case = text in (text.lower(), text.upper(), text.title(), text.capitalize())
    return text.casefold() if has_regular_case and len(text) > 2 else text
