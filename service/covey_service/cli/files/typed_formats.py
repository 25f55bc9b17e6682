"""Reads the formats that declare their columns: Parquet, JSON Lines of objects, ARFF, .npy and .npz."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.cells import CellColumn, DeclaredType, NumberFormat
from covey_service.cli.files.cell_grid import CellGrid, Workspace, make_names_unique

_NUMPY_SQL_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN|.*\]")
_ARFF_QUOTED = r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_ARFF_ATTRIBUTE = re.compile(rf"(@attribute +(?:{_ARFF_QUOTED}|\S+) +)(\w*)", re.IGNORECASE)
# liac-arff rejects dates, and truncates the fractions that Weka allows in an integer.
_ARFF_TYPE_REPLACEMENTS = {"date": "string", "integer": "numeric"}


def _read_relation(workspace: Workspace, source: str, declared_types: Mapping[str, DeclaredType]) -> CellGrid:
    """Read the SQL table expression `source`. A struct gives one column for each field."""
    fields = "unnest(struct_pack(*COLUMNS(*)), recursive := true, keep_parent_names := true)"
    relation = workspace.database.sql(f"SELECT {fields} FROM {source}")
    names, types = make_names_unique(relation.columns), [*map(str, relation.types)]
    # A key whose values mix numbers and text has the type JSON, and is parsed like a column of a CSV file.
    cells = (f"#{i} ->> '$'" if kind == "JSON" else f"#{i}" for i, kind in enumerate(types, 1))
    relation.select(", ".join(f"{sql} AS c{i}" for i, sql in enumerate(cells))).create_view("cells")
    casts = (f"c{i}" if _NUMPY_SQL_TYPE.fullmatch(kind) else f"c{i}::VARCHAR" for i, kind in enumerate(types))
    columns = []
    for name, array, kind in zip(names, workspace.fetch_columns(casts), types):
        declared_type = "date" if kind.startswith(("DATE", "TIME")) else declared_types.get(name)
        columns.append(CellColumn(name, array, declared_type, NumberFormat() if kind == "JSON" else None))
    return CellGrid(workspace, columns)


def read_parquet(content: bytes) -> CellGrid:
    workspace, declared_types = Workspace(), dict[str, DeclaredType]()
    source = workspace.write_source("input", content)
    query = "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
    for (text,) in workspace.database.execute(query, [str(workspace.directory / "input")]).fetchall():
        metadata = json.loads(text)
        categories = [each["name"] for each in metadata["columns"] if each["pandas_type"] == "categorical"]
        declared_types |= {str(name): "category" for name in categories}
        declared_types |= {str(name): "index" for name in metadata["index_columns"]}
    return _read_relation(workspace, f"read_parquet({source})", declared_types)


def read_json_lines(content: bytes) -> CellGrid:
    """Read one object from each line that is not blank or a comment."""
    lines = enumerate(content.splitlines(), 1)
    rows = {number: line for number, line in lines if not re.match(rb"\s*($|#|//|```)", line)}
    source = (workspace := Workspace()).write_source("input", b"\n".join(rows.values()))
    objects = workspace.database.sql(f"FROM read_ndjson_objects({source}, ignore_errors = true)")
    if not (is_valid := objects.select("coalesce(json LIKE '{%', false) AS ok").fetchnumpy()["ok"]).all():
        raise InvalidArgument(f"line {[*rows][is_valid.argmin()]} is not a valid JSON object")
    detection = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    grid, line_numbers = _read_relation(workspace, f"read_ndjson({source}, {detection})", {}), [*rows]
    return replace(grid, locate_row=lambda row: f"line {line_numbers[row]}")


def _register_columns(columns: Sequence[CellColumn]) -> CellGrid:
    arrays = [np.ascontiguousarray(each.values, each.values.dtype.newbyteorder("=")) for each in columns]
    (workspace := Workspace()).database.register("cells", {f"c{i}": array for i, array in enumerate(arrays)})
    names = make_names_unique([column.name for column in columns])
    return CellGrid(workspace, [*map(CellColumn, names, arrays, [each.declared_type for each in columns])])


def read_numpy(content: bytes) -> CellGrid:
    """Read an .npy array, or an .npz archive: its matrix, and its arrays that have one value for each row."""
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    if len(keys := [key for key, array in arrays.items() if array.squeeze().ndim > 1]) > 1:
        raise InvalidArgument(f"it holds several matrices, {keys}; save only one of them")
    matrix = arrays.pop(key := keys[0] if keys else max(arrays, key=lambda key: arrays[key].size))
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise InvalidArgument(f"the array must have rows and columns, but its shape is {matrix.shape}")
    columns = [CellColumn(field, matrix[field]) for field in matrix.dtype.names or ()] or [
        CellColumn(key if matrix.ndim == 1 else "", values) for values in matrix.reshape(len(matrix), -1).T
    ]
    # An array beside a matrix usually holds classes or ids, which would distort the clusters.
    columns += [
        CellColumn(key, array.ravel(), "annotation" if keys else None)
        for key, array in arrays.items()
        if array.size == len(matrix)
    ]
    if any(column.values.ndim != 1 or column.values.dtype.kind not in "biufU" for column in columns):
        raise InvalidArgument("each column of an array must hold real numbers or text")
    return _register_columns(columns)


def _replace_unquoted(pattern: str, replacement: str, line: str) -> str:
    return re.sub(f"{_ARFF_QUOTED}|{pattern}", lambda match: match[1] or replacement, line)


def read_arff(content: bytes) -> CellGrid:
    """Rewrite the syntax that Weka accepts and liac-arff does not, then parse with that library."""
    import arff  # type: ignore[import-untyped]

    lines, kinds, weights = [], [], {}  # `weights` is by line number
    for line_number, line in enumerate(map(bytes.decode, content.splitlines()), 1):
        line = _replace_unquoted(r"\t|(?<!\S)%.*", " ", line).strip()
        if match := _ARFF_ATTRIBUTE.match(line):
            kinds.append(kind := match[3].lower())  # empty for a nominal attribute
            line = match[1] + _ARFF_TYPE_REPLACEMENTS.get(kind, line[match.end(1) :])
        elif line and not line.startswith("@"):
            line, *weight = re.split(r"[ ,]+\{ *(\d*\.?\d+(?:[eE][+-]?\d+)?) *\}$", line)
            line = line if line.startswith("{") else _replace_unquoted(" *, *| +", ",", line)
            weights[line_number] = float(weight[0]) if weight else 1.0
        lines.append(line)
    try:
        relation = arff.load(lines)
    except arff.ArffException as error:  # str(error) itself fails on a value with a percent sign
        problem = re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()  # such as "bad nominal value"
        raise InvalidArgument(f"line {error.line} is not valid ARFF: {problem}") from None
    columns = []
    for index, ((name, _), kind) in enumerate(zip(relation["attributes"], kinds)):
        dtype = float if kind in ("numeric", "real", "integer") else object
        values = np.array([row[index] for row in relation["data"]], dtype)
        columns.append(CellColumn(name, values, "date" if kind == "date" else None if kind else "category"))
    if set(weights.values()) - {1}:
        columns.append(CellColumn("instance_weight", np.array([*weights.values()]), "weight"))
    return replace(_register_columns(columns), locate_row=lambda row: f"line {[*weights][row]}")
