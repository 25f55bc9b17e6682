"""The same cells give the same labels through every container, file format and interface."""

import csv
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import covey
from covey.sklearn import Clusterer
from tests.cli.conftest import KMEANS

ROW_COUNT, CLUSTER_COUNT = 60, 3
FLAG_SPELLINGS = [(True, False), (1, 0), ("Yes", "No"), ("true", "false")]
CATEGORY_LEVELS = [("red", "green", "blue"), ("Åre", "São Paulo", "a, b"), ("1", "2", "studio")]


def generate_columns(generator):
    """Return {name: (kind, cells)} with missing values. No column is redundant: each has its own noise."""
    kinds = ["float", *generator.choice(["integer", "flag", "category", "quantity", "vector"], 4)]
    columns = {}
    for index, kind in enumerate(generator.permutation(kinds)):
        groups = generator.integers(3, size=ROW_COUNT)
        numbers = np.round(3 * groups + generator.normal(size=ROW_COUNT), 3)
        cells = {
            "float": numbers.tolist(),
            "quantity": numbers.tolist(),
            "integer": generator.integers(-50, 50, ROW_COUNT).tolist(),
            "flag": (groups == 0).tolist(),
            "category": np.array(CATEGORY_LEVELS[generator.integers(3)])[groups].tolist(),
            "vector": np.round(generator.normal(size=(ROW_COUNT, 2)), 3).tolist(),
        }[kind]
        is_missing = generator.random(ROW_COUNT) < generator.choice([0, 0.1])
        is_missing &= kind != "float"  # a file reader skips a row that has no values
        columns[f"{kind} {index}"] = (
            kind,
            [None if absent else cell for absent, cell in zip(is_missing, cells)],
        )
    return columns


def spell_columns(columns, generator):
    """Return {name: cells}, with a random spelling of each column."""
    true, false = FLAG_SPELLINGS[generator.integers(len(FLAG_SPELLINGS))]
    spellings = {
        "float": [float, lambda cell: Decimal(str(cell)), str],
        "integer": [int, float],
        "flag": [lambda cell: true if cell else false],
        "category": [str, str.upper],
        "quantity": ["{} kg".format, "{}kg".format],
        "vector": [list],
    }
    spelled = {}
    for name, (kind, cells) in columns.items():
        spell_cell = spellings[kind][generator.integers(len(spellings[kind]))]
        spelled[name] = [None if cell is None else spell_cell(cell) for cell in cells]
    return spelled


def create_object_array(columns):
    return np.column_stack([np.fromiter(cells, object) for cells in columns.values()])


def create_masked_array(columns):
    cells = create_object_array(columns)
    mask = np.equal(cells, None)
    return np.ma.MaskedArray(np.where(mask, 999, cells), mask)


def create_records(columns):
    rows = zip(*columns.values())
    return [dict(zip(columns, row)) for row in rows]


def write_csv(columns, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values())])


def write_xlsx(columns, path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, (name, cells) in enumerate(columns.items()):
            sheet.write_column(
                0, index, [name, *[str(cell) if isinstance(cell, list) else cell for cell in cells]]
            )


NAMED_CONTAINERS = {
    "dictionary": dict,
    "records": create_records,
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "Arrow": pa.table,
    "record batch": pa.record_batch,
}
UNNAMED_CONTAINERS = {
    "NumPy": create_object_array,
    "masked": create_masked_array,
    "rows": lambda columns: list(zip(*columns.values())),
}
FILE_WRITERS = {
    "csv": write_csv,
    "parquet": lambda columns, path: pq.write_table(pa.table(columns), path),
    "xlsx": write_xlsx,
}


@pytest.mark.parametrize("seed", range(8))
def test_every_container_gives_the_same_labels(local_cli, tmp_path, seed):
    generator = np.random.default_rng(seed)
    columns = generate_columns(generator)
    algorithm, flags = [
        (covey.KMeans(CLUSTER_COUNT), ["--algorithm", "kmeans", "--metric", "euclidean"]),
        (covey.KMedoids(CLUSTER_COUNT, metric="gower"), ["--algorithm", "kmedoids", "--metric", "gower"]),
    ][seed % 2]
    options, store = {"scale": "standard", "missing": "impute"}, tmp_path / "default-store"
    flags += ["-k", CLUSTER_COUNT, "--scale", "standard", "--missing", "impute"]
    containers = NAMED_CONTAINERS | UNNAMED_CONTAINERS

    def write_file(extension):
        path = tmp_path / f"table.{extension}"
        FILE_WRITERS[extension](spell_columns(columns, generator), path)
        return path

    with covey.Client.local(store=store) as client:
        reference = client.fit(spell_columns(columns, generator), algorithm, **options, name="sdk")
        expected = reference.labels.tolist()
        expected_distances = reference.predict(spell_columns(columns, generator)).distances
        assert len(set(expected)) == CLUSTER_COUNT
        models = {}
        for name, create_container in containers.items():
            data = create_container(spell_columns(columns, generator))
            models[name] = client.fit(data, algorithm, **options)
            assert models[name].labels.tolist() == expected, name
            assert Clusterer(algorithm, **options).fit(data).labels_.tolist() == expected, name
        for extension in FILE_WRITERS:
            result = local_cli.run_json("fit", write_file(extension), *KMEANS, *flags, "--name", extension)
            assert result["labels"] == expected, extension
            models[extension] = client.get_model(extension)
        for model_name, model in models.items():
            for name, create_container in containers.items():
                spelled = spell_columns(columns, generator)
                if name in NAMED_CONTAINERS and model_name not in UNNAMED_CONTAINERS:
                    spelled = dict(reversed(spelled.items())) | {
                        "unused": [f"T-{row}" for row in range(ROW_COUNT)]
                    }
                prediction = client.predict(model.id, create_container(spelled))
                assert prediction.labels.tolist() == expected, (model_name, name)
                np.testing.assert_allclose(prediction.distances, expected_distances, atol=1e-6)
    for model_name in ("sdk", *FILE_WRITERS):
        for extension in FILE_WRITERS:
            result = local_cli.run_json("predict", model_name, write_file(extension))
            assert result["labels"] == expected, (model_name, extension)


def test_flag_fitted_by_the_command_line_is_predicted_from_pandas(local_cli, tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"member": generator.random(80) < 0.5, "spend": generator.normal(size=80)})
    results = []
    for true, false in FLAG_SPELLINGS:
        frame.assign(member=frame["member"].map({True: true, False: false})).to_csv("table.csv", index=False)
        results.append(local_cli.run_json("fit", "table.csv", *KMEANS, "-k", 3, "--name", "flags")["labels"])
        with covey.Client.local(store=tmp_path / "default-store") as client:
            assert client.predict("flags", frame).labels.tolist() == results[0] == results[-1]


def test_command_line_predict_obeys_the_model_s_units_and_categories(local_cli, tmp_path):
    write_csv({"mass": ["1 kg", "2 kg", "9 kg"] * 10, "rooms": ["1", "2", "studio"] * 10}, tmp_path / "a.csv")
    labels = local_cli.run_json("fit", "a.csv", *KMEANS, "-k", 3, "--name", "homes")["labels"]
    write_csv({"rooms": [1.0, 2.0], "mass": ["1 kg", "2"]}, tmp_path / "b.csv")
    result = local_cli.run_json("predict", "homes", "b.csv")
    assert (result["labels"], result["distances"]) == (labels[:2], [0, 0])
    write_csv({"rooms": [1, 2], "mass": ["1000 g", "2000 g"]}, tmp_path / "c.csv")
    message = local_cli.expect_error("predict", "homes", "c.csv")
    assert all(part in message for part in ("line 2", "'mass'", "'g'", "'kg'"))
