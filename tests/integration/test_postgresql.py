"""Exported SQL on a real PostgreSQL on loopback, from conda-forge's `postgresql`."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg import sql

import covey
from testkit.minio import find_free_port
from testkit.servers import wait_until
from testkit.sql_cases import CASES, fit_case, make_customers

COLUMN_TYPES = {"f": "double precision", "i": "integer", "b": "boolean", "O": "text"}


@pytest.fixture(scope="module")
def database():
    assert shutil.which("initdb"), "initdb is not on PATH: run make tools"
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's temporary directory.
    user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    port, password = find_free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(password)
        if user:
            shutil.chown(directory, user["user"])
        options = ["-U", "covey", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale"]
        subprocess.run(["initdb", "-D", "data", "--no-sync", *options], cwd=directory, check=True, **user)
        command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]

        def connect_if_ready():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(
                    host="127.0.0.1", port=port, user="covey", password=password, dbname="postgres"
                )

        with subprocess.Popen(command, cwd=directory, **user) as process:
            try:
                with wait_until(connect_if_ready) as connection:
                    yield connection
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture
def run_query(database):
    """Runs a query on a table that is rolled back afterward, and returns its rows in the table's order."""

    def execute_query(query, table, column_types=None):
        types = {name: COLUMN_TYPES[dtype.kind] for name, dtype in table.dtypes.items()} | (
            column_types or {}
        )
        columns = [sql.Identifier(name) + sql.SQL(f" {kind}") for name, kind in types.items()]
        with database.transaction(force_rollback=True), database.cursor() as cursor:
            create = sql.SQL("CREATE SCHEMA sales; CREATE TABLE sales.customers ({}, row_index integer)")
            cursor.execute(create.format(sql.SQL(", ").join(columns)))
            with cursor.copy("COPY sales.customers FROM STDIN") as copy:
                for index, row in enumerate(table.astype(object).where(table.notna(), None).to_numpy()):
                    copy.write_row([*row, index])
            rows = cursor.execute(query).fetchall()
            result = pd.DataFrame(rows, columns=[column.name for column in cursor.description])
        return result.sort_values("row_index").drop(columns="row_index")

    return execute_query


@pytest.mark.parametrize("name", CASES)
def test_labels_equal_predict(local, run_query, name):
    model, table = fit_case(local, name)
    result = run_query(model.to_sql("Sales.Customers", dialect="postgres"), table)
    assert list(result.columns) == [*table.columns, "cluster"]
    assert result["cluster"].tolist() == model.predict(table).labels.tolist()


def test_names_and_rules_equal_their_stated_recall(local, run_query):
    table, name = make_customers(0), 'it\'s \\ "new"'
    model = local.rename_clusters(local.fit(table, covey.Cobweb(), scale="standard"), {0: name})
    for rule in model.get_rules():
        query = model.to_sql("sales.customers", dialect="postgresql", rules=True, cluster=rule.cluster)
        result = run_query(query, table)
        is_match = (result["cluster"] == rule.cluster).to_numpy()
        assert is_match[model.labels == rule.cluster].mean() == pytest.approx(rule.recall)
        assert (result["cluster_name"] == name).tolist() == (is_match & (rule.cluster == 0)).tolist()


def test_unnamed_columns_are_read_by_position(local, run_query):
    values = np.random.default_rng(0).normal(size=(50, 2))
    model = local.fit(values, covey.KMeans(3))
    result = run_query(
        model.to_sql("sales.customers", "postgres"), pd.DataFrame(values, columns=["source", "a"])
    )
    assert list(result.columns) == ["source", "a", "cluster"]
    assert result["cluster"].tolist() == model.labels.tolist()


def test_arrays_decimals_nan_and_numbers_stored_as_text(local, run_query):
    random = np.random.default_rng(0)
    texts = [" " if value < 1 else f"{value:.2f}" for value in random.uniform(0, 8, 60)]
    table = pd.DataFrame({"embedding": random.normal(size=(60, 3)).tolist(), "charges": texts})
    table["price"] = [text.strip() or "NaN" for text in texts[::-1]]
    model = local.fit(table, covey.KMeans(4), missing="impute")
    column_types = {"embedding": "double precision[]", "price": "numeric"}
    result = run_query(model.to_sql("sales.customers", "postgres"), table, column_types)
    assert result["cluster"].tolist() == model.labels.tolist()


def test_more_features_than_a_select_list_allows(local, run_query):
    codes = np.random.default_rng(0).integers(0, 100, (1000, 17))
    table = pd.DataFrame(codes).map("c{}".format).astype("category").add_prefix("x")
    model = local.fit(table, covey.KMeans(2))
    assert len(model.features) > 1664
    result = run_query(model.to_sql("sales.customers", "postgres"), table[:20])
    assert result["cluster"].tolist() == model.labels[:20].tolist()
