"""Detects a file's format from its content, so that standard input and any extension work, and reads it."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from pathlib import Path

import charset_normalizer
import duckdb

from covey.errors import InvalidArgument
from covey_service.cli.files.cell_grid import CellGrid
from covey_service.cli.files.input_table import InputTable
from covey_service.cli.files.typed_formats import read_arff, read_json_lines, read_numpy, read_parquet
from covey_service.cli.files.untyped_formats import read_delimited, read_json_arrays, read_workbook
from covey_service.cli.options import split_values
from covey_service.cli.read_options import ReadOptions

_SUPPORTED_FORMATS = "Covey reads delimited text, JSON Lines, Parquet, xlsx, ARFF, .npy and .npz"
_DECOMPRESSORS = {"gzip": gzip.decompress, "bzip2": bz2.decompress, "xz": lzma.decompress}
_LIBRARY_ERRORS = (EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, duckdb.Error)
_BINARY_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ",
    "Parquet": rb"PAR1[^\0]*\0",
    "NumPy": rb"\x93NUMPY|PK\x03\x04(?s:.{26})[^\0]*\.npy",
    "a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Arrow IPC (Feather)": rb"ARROW1\0",
    "Zstandard data": rb"\x28\xb5\x2f\xfd",
    "HDF5": rb"\x89HDF",
    "an SQLite database": rb"SQLite format 3\0",
    "a Python pickle": rb"\x80[\x02-\x05]",
}
_TEXT_SIGNATURES = {
    "ARFF": rb"(?i)(\s*%.*\n)*\s*@relation\s",
    "JSON Lines": rb'\s*((#|//|```).*\n\s*)*\{\s*".*\}\s*?(\n|$)',
    "JSON Lines of arrays": rb'\s*\[ *(["\d-]|null|true|false)[^\]\n]*\][ \r]*(\n|$)',
    "a JSON document": rb'\s*(\[?\s*\{\s*"|\[\s*[\[\n])',
    "XML or HTML": rb"(?i)\s*<(\?xml|!doctype|html|table)",
    "delimited text": b"",
}
_UNTYPED_READERS = {
    "delimited text": read_delimited,
    "a workbook": read_workbook,
    "JSON Lines of arrays": read_json_arrays,
}
_TYPED_READERS = {
    "JSON Lines": read_json_lines,
    "ARFF": read_arff,
    "Parquet": read_parquet,
    "NumPy": read_numpy,
}


def read(file: str, options: ReadOptions | None = None) -> InputTable:
    """Read the table at the path `file`, or on standard input if it is "-"."""
    name, options = "standard input" if file == "-" else file, options or ReadOptions()
    try:
        grid = _read_grid(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes(), options)
        if not grid.columns[0].row_count:
            raise InvalidArgument("the file has no rows")
    except (OSError, *_LIBRARY_ERRORS) as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0]
        parameter = error.parameter if isinstance(error, InvalidArgument) else None
        raise InvalidArgument(f"cannot read {name}: {cause}", parameter=parameter) from error
    return InputTable(grid, split_values(options.categorical, [column.name for column in grid.columns]))


def _read_grid(content: bytes, options: ReadOptions) -> CellGrid:
    name = next((name for name, start in _BINARY_SIGNATURES.items() if re.match(start, content)), None)
    if name is None:
        content = _decode_text(content).encode()
        name = next(name for name, start in _TEXT_SIGNATURES.items() if re.match(start, content))
    if name in _DECOMPRESSORS:
        return _read_grid(_DECOMPRESSORS[name](content), options)
    options.validate_format(name)
    if name in _TYPED_READERS:
        return _TYPED_READERS[name](content)
    if name in _UNTYPED_READERS:
        return _UNTYPED_READERS[name](content, options)
    raise InvalidArgument(f"it is {name}; {_SUPPORTED_FORMATS}")


def _decode_text(content: bytes) -> str:
    # The library's heuristics for prose get a minimal sample, since on a table's symbols they can prefer
    # Windows-1252 to valid UTF-8. All of the bytes must still decode.
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=1e9, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InvalidArgument(f"it holds binary data, or text in an unknown encoding; {_SUPPORTED_FORMATS}")
    return text
