"""Times a 1M x 20 CSV through Covey's reader and through DuckDB alone: `python -m benchmarks.reading`."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

from benchmarks.timing import time_in_new_process
from covey_service.cli.files import read

ROWS, COLUMNS, LIMIT = 1_000_000, 20, 1.5
CHECKED = slice(None, None, 997)


def read_with_covey(path):
    return read(path).select().table.values[CHECKED].copy()


def read_with_duckdb(path):
    columns = duckdb.connect().read_csv(path).fetchnumpy().values()
    return np.column_stack([column[CHECKED] for column in columns])


def main():
    columns = np.random.default_rng(0).normal(0, 100, (COLUMNS, ROWS)).round(4)
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory) / "table.csv")
        with duckdb.connect() as database:
            database.register("input", {f"x{index}": column for index, column in enumerate(columns)})
            database.table("input").write_csv(path)
        covey, alone = (
            time_in_new_process(partial(partial, reader, path))
            for reader in (read_with_covey, read_with_duckdb)
        )
    for timing in (covey, alone):
        np.testing.assert_array_equal(timing.answer, columns.T[CHECKED])
    ratio = covey.seconds / alone.seconds
    print(f"Covey {covey.seconds:.2f} s, DuckDB alone {alone.seconds:.2f} s: {ratio:.2f}x (at most {LIMIT}x)")
    return 0 if ratio <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
