"""Rendering of results as text, HTML and data frames."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

NativeFrame = Any  # the class depends on the backend, which need not be installed

Summary = Mapping[str, Sequence[object]]  # a table, by column name
_MAX_DISPLAY_ROWS = 20
# No-break and ideographic spaces, and the joiners of Persian and emoji, which `isprintable` rejects.
_SAFE_CHARACTERS = "\u00a0\u202f\u3000\u200c\u200d"


def escape_unprintable(text: str) -> str:
    """Escape the control characters in a user's `text`, so that a terminal does not interpret them."""
    return "".join(
        character if character.isprintable() or character in _SAFE_CHARACTERS else repr(character)[1:-1]
        for character in text
    )


def format_number(value: float) -> str:
    """Format `value` with about four significant digits, and every digit of its integer part."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def format_range(low: float, high: float) -> str:
    """Format an interval with enough digits to distinguish `low` from `high`."""
    if low < high and format_number(low) == format_number(high):
        return f"{low:,.15g} to {high:,.15g}"
    return format_number(low) + (f" to {format_number(high)}" if low < high else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str], max_count: int = 12) -> str:
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix


def list_exclusion_notes(reasons: Mapping[str, str]) -> list[str]:
    """Return the note on the excluded columns, if there are any. `reasons` is by column name."""
    entries = [f"{name} ({reason})" for name, reason in reasons.items()]
    return [f"Left out: {format_list(entries)}."] if entries else []


def is_numeric_column(column: Sequence[object]) -> bool:
    return not any(isinstance(value, str | list) for value in column)


def format_value(value: object) -> str:
    """Like `format_cell`, with thousands separators in an integer."""
    return f"{value:,}" if type(value) is int else format_cell(value)


def format_cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return format_number(value) if isinstance(value, float) else escape_unprintable(str(value))


class Tabular(ABC):
    """A result that is displayed as a heading and a table."""

    @abstractmethod
    def heading(self) -> str: ...

    @abstractmethod
    def summary(self, limit: int | None = None) -> Summary:
        """Return the table, by column. With a `limit`, it may stop after that many rows."""

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> NativeFrame:
        """Return the table as a "pandas", "polars" or "pyarrow" data frame."""
        import narwhals

        return narwhals.from_dict(self.summary(), backend=backend).to_native()

    def _format_rows(self) -> list[list[str]]:
        table = self.summary(_MAX_DISPLAY_ROWS + 1)
        rows = [
            list(map(format_cell, row))
            for row in zip(*(column[: _MAX_DISPLAY_ROWS + 1] for column in table.values()))
        ]
        if len(rows) > _MAX_DISPLAY_ROWS:
            rows[-1] = ["..."] + [""] * (len(table) - 1)
        return [list(map(format_cell, table)), *rows] if rows else []

    def __repr__(self) -> str:
        lines = self._format_rows()
        widths = [max(map(len, column)) for column in zip(*lines)]
        body = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([escape_unprintable(self.heading()), *body])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>' for text in line)
            for index, line in enumerate(self._format_rows())
            for tag in ["td" if index else "th"]
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<p>{html.escape(self.heading())}</p><table>{body}</table>"
