"""The options that say how to read a file, where its content does not."""

from dataclasses import dataclass
from typing import Annotated

import typer

from covey.errors import InvalidArgument
from covey_service.cli.options import create_option, reject_options

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """An option that is None is detected from the file."""

    delimiter: Annotated[
        str | None, create_option("CHAR", "One character, tab, or space for any run of spaces and tabs.")
    ] = None
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the first row holds names.", show_default=False),
    ] = None
    skip_rows: Annotated[
        int | None, create_option("N", "The table starts after this many lines.", minimum=0)
    ] = None
    decimal: Annotated[str | None, create_option("CHAR", "The decimal separator: . or ,")] = None
    sheet: Annotated[str | None, create_option("NAME", "The worksheet to read.")] = None
    categorical: Annotated[list[str] | None, create_option("A,B", "Read these columns as categories.")] = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InvalidArgument(f"--decimal must be . or , not {self.decimal!r}", parameter="decimal")
        delimiter = self.delimiter_character
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            message = f"--delimiter must be tab, space or one character other than a quote, not {delimiter!r}"
            raise InvalidArgument(message, parameter="delimiter")

    @property
    def delimiter_character(self) -> str | None:
        return _DELIMITER_NAMES.get(self.delimiter or "", self.delimiter)

    def validate_format(self, format_name: str) -> None:
        """Reject the options that would have no effect on a file of the format `format_name`."""
        problem = f"does not apply to {format_name}"
        if format_name != "delimited text":
            reject_options(problem, delimiter=self.delimiter)
        if format_name != "a workbook":
            reject_options(problem, sheet=self.sheet)
        if format_name not in ("delimited text", "a workbook", "JSON Lines of arrays"):
            reject_options(
                problem, header=self.header is not None, skip_rows=self.skip_rows, decimal=self.decimal
            )
