"""Splits the formats that declare no columns into records: delimited text, worksheets and JSON arrays."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, dropwhile, islice, tee

from covey.errors import InvalidArgument
from covey.tables.cell_parsing import is_number, is_text
from covey_service.cli.files.cell_grid import CellGrid, Workspace
from covey_service.cli.files.layout import TextRecord, is_comment
from covey_service.cli.files.records import HEAD_RECORDS, MAX_LINE_BYTES, RecordReader
from covey_service.cli.read_options import ReadOptions

_SNIFF_CHARACTERS = 2**13
_DECIMAL_COMMA = re.compile(r"(?<![^;\t| ])([^\w\s,;|]?[\d.]+),(\d+(?:e[+-]?\d+)?%?)(?![^;\t| \n])", re.I)
_DELIMITER = re.compile(r"[,;\t|]")
_NOT_COMMA_SEPARATED = r".*[;\t|]|\s*(-?\d+(,\d+)?\s+){2,}$"


def _iter_records(content: bytes, delimiter: str) -> Iterator[TextRecord]:
    csv.field_size_limit(MAX_LINE_BYTES)
    create_reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    file = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    spaced_lines = (line.replace("\t", " ").strip() + "\n" for line in file)
    lines, lines_copy = tee(spaced_lines if delimiter == " " else file)
    reader, line_number = create_reader(lines), 1
    try:
        for cells in reader:
            if len(record_lines := list(islice(lines_copy, reader.line_num + 1 - line_number))) > 1:
                list(create_reader(record_lines, strict=True))  # an unclosed quote would consume rows
            yield TextRecord(line_number, cells)
            line_number += len(record_lines)
    except csv.Error as error:
        raise InvalidArgument(f"line {line_number} opens a quotation mark that is not closed") from error


def _read_sample(content: bytes, options: ReadOptions) -> list[str]:
    """Return the first lines, without what only looks like a delimiter: quoted text, and decimal commas."""
    file = islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), options.skip_rows, None)
    lines = [line for line in islice(file, HEAD_RECORDS) if line.strip() and not is_comment([line])] or ["_"]
    text = io.StringIO(re.sub('"[^"]*"', "q", "".join(lines[: 10 + _SNIFF_CHARACTERS // len(lines[-1])])))
    pattern = "" if options.decimal == "," else _NOT_COMMA_SEPARATED
    return [_DECIMAL_COMMA.sub(r"\1.\2", line) if re.match(pattern, line) else line for line in text]


def _sniff_delimiter(workspace: Workspace, lines: list[str], decimal: str | None) -> str:
    """Return the delimiter that DuckDB detects in `lines`. A space stands for any run of spaces and tabs."""
    rows = sorted(lines[len(lines) // 2 :], key=lambda line: len(_DELIMITER.findall(line)))
    row = rows[len(rows) // 2]
    if not (candidates := set(_DELIMITER.findall(row))):
        units = {line.split()[-1] for line in rows}  # "30 kg" is one cell if each row has that unit
        has_unit = is_number(row) and len(units) == 1 and is_text(*units)
        return " " if len(row.split()) > 1 and not has_unit else ";" if decimal == "," else ","
    # The sniffer goes by the first line, so it gets no title, and only the delimiters of a typical row.
    lines = list(dropwhile(candidates.isdisjoint, lines))
    if all(re.search(r"[^,;|]\t", line) for line in lines):  # cells often hold the others, but not tabs
        candidates = {"\t"}
    sample = _DELIMITER.sub(lambda match: match[0] if match[0] in candidates else "_", "".join(lines))
    source = workspace.write_source("sample", sample.encode())
    query = f"SELECT Delimiter FROM sniff_csv({source}, all_varchar = true, ignore_errors = true, quote = '')"
    [(delimiter,)] = workspace.database.execute(query).fetchall()
    if delimiter == "\t":  # a tab among the spaces that separate numbers is whitespace
        cells = [cell.split() for cell in row.split("\t") if not is_number(cell)]
        return " " if any(len(parts) > 1 and not any(map(is_text, parts)) for parts in cells) else "\t"
    if delimiter != ";" and all(";" in line for line in lines):
        raise InvalidArgument(f"each line has {delimiter!r} and ';'; set --delimiter", parameter="delimiter")
    return str(delimiter)


def read_delimited(content: bytes, options: ReadOptions) -> CellGrid:
    workspace, sample = Workspace(), _read_sample(content, options)
    delimiter = options.delimiter_character or _sniff_delimiter(workspace, sample, options.decimal)
    reader = RecordReader(partial(_iter_records, content, delimiter), options, delimiter)
    return reader.read_grid(workspace, content if delimiter != " " else None)


def _create_record(line_number: int, values: Iterable[object]) -> TextRecord:
    texts = (str(value).removesuffix(".0") if isinstance(value, float) else value for value in values)
    return TextRecord(line_number, ["" if text is None else str(text) for text in texts])


def read_json_arrays(content: bytes, options: ReadOptions) -> CellGrid:
    records = []
    for line_number, line in enumerate(content.splitlines(), 1):
        try:
            records.append(_create_record(line_number, list.copy(json.loads(line.strip() or "[]"))))
        except (ValueError, TypeError, RecursionError):
            raise InvalidArgument(f"line {line_number} is not a valid JSON array") from None
    return RecordReader(records.__iter__, options).read_grid(Workspace())


def read_workbook(content: bytes, options: ReadOptions) -> CellGrid:
    """Read `options.sheet`, or else the first visible worksheet that holds a table rather than a note."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        names = [name for name in book.sheet_names if name == options.sheet] if options.sheet else visible
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise InvalidArgument(f"it is not a readable xlsx workbook ({error}); unzip an archive") from error
    if not sheets:
        raise InvalidArgument(f"--sheet must be one of {book.sheet_names}", parameter="sheet")
    sheet = max(sheets, key=lambda sheet: (sheet.height > 1 and sheet.width > 1, sheet.height > 1))
    records = [*map(_create_record, count(1 + (sheet.start or (0, 0))[0]), sheet.to_python())]
    return RecordReader(records.__iter__, options, "", f"sheet {sheet.name!r}, row").read_grid(Workspace())
