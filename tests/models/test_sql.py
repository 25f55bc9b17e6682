"""Exported SQL on DuckDB, and its syntax in the other dialects."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
from sqlglot import exp

import covey
from covey_service.rpc.converters import explain
from testkit.sql_cases import CASES, CATEGORIES, PLAN, SPEND, fit_case, make_customers


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield connection


@pytest.fixture
def run_query(database):
    def execute_query(sql, table):
        database.register("customers", table)
        return database.sql(sql).df()

    return execute_query


@pytest.mark.parametrize("name", CASES)
def test_labels_equal_predict(local, run_query, name):
    model, table = fit_case(local, name)
    result, expected = run_query(model.to_sql("customers"), table), model.predict(table).labels
    assert list(result.columns) == [*table.columns, "cluster"]
    assert result["cluster"].tolist() == expected.tolist()
    assert len(set(expected)) > 1


def test_one_cluster_of_a_search_includes_rows_that_a_better_one_holds(local, run_query):
    model, table = fit_case(local, "auto-boxes")
    prediction, shared_count = model.predict(table), 0
    for cluster in model.cluster_ids:
        is_member = np.array([cluster in clusters for clusters in prediction.memberships])
        labels = run_query(model.to_sql("customers", cluster=cluster), table)["cluster"]
        assert labels.tolist() == np.where(is_member, cluster, -1).tolist()
        shared_count += np.count_nonzero(is_member & (prediction.labels != cluster))
    assert shared_count > 0


def test_refit_ids_and_names_replace_an_earlier_result(client, run_query):
    values = np.random.default_rng(0).normal(np.repeat([0, 20, 40], 30))
    base = client.fit(pd.DataFrame({"x": values}), covey.KMeans(3))
    table = pd.DataFrame({"x": values[::-1] + 100 * (values[::-1] < 10)})
    model = client.refit(base, table)
    assert model.cluster_ids != (0, 1, 2)
    model = client.rename_clusters(model, {model.cluster_ids[-1]: 'it\'s \\ "new"'})
    result = run_query(model.to_sql("customers"), table.assign(Cluster="old", cluster_name="old"))
    assert list(result.columns) == ["x", "cluster", "cluster_name"]
    assert result["cluster"].tolist() == model.labels.tolist()
    names = model.predict(table).names
    assert result["cluster_name"].fillna("").tolist() == [name or "" for name in names]
    result = run_query(model.to_sql("customers", cluster_column="segment"), table.assign(cluster="kept"))
    assert list(result.columns) == ["x", "cluster", "segment", "segment_name"]


def test_unnamed_columns_are_read_by_position_or_by_given_names(local, run_query):
    values = np.random.default_rng(0).normal(size=(50, 2))
    model, table = local.fit(values, covey.KMeans(3)), pd.DataFrame(values, columns=["a", "b"])
    assert run_query(model.to_sql("customers"), table)["cluster"].tolist() == model.labels.tolist()
    sql = model.to_sql("customers", columns=["a", "b"])
    assert run_query(sql, table[["b", "a"]])["cluster"].tolist() == model.labels.tolist()
    assert "$2" in model.to_sql("customers", dialect="snowflake")
    with pytest.raises(covey.FailedPrecondition) as raised:
        model.to_sql("customers", dialect="bigquery")
    assert raised.value.parameter == "columns"


def test_list_columns_and_numbers_stored_as_text(local, run_query):
    random = np.random.default_rng(0)
    charges = [" " if value < 1 else f"{value:.2f}" for value in random.uniform(0, 8, 60)]
    table = pd.DataFrame({"embedding": random.normal(size=(60, 3)).tolist(), "charges": charges})
    model = local.fit(table, covey.KMeans(4), missing="impute")
    assert run_query(model.to_sql("customers"), table)["cluster"].tolist() == model.labels.tolist()


def test_a_row_that_predict_rejects_gets_null(local, run_query):
    model = local.fit(pd.DataFrame({"x": [0.0, 1, 10, 11], "y": 1.0}), covey.KMeans(2))
    table = pd.DataFrame({"x": ["0", None, "NaN"], "y": 1.0})
    assert run_query(model.to_sql("customers"), table)["cluster"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("table_name", "quoted"),
    [
        ("memory.sales.order", 'sales."order"'),
        ("sales.my table; --", 'sales."my table; --"'),
        ('sales."a.""b"', 'sales."a.""b"'),
    ],
)
def test_table_names_are_qualified_and_quoted(local, database, table_name, quoted):
    model = local.fit(pd.DataFrame({"x": [0.0, 1, 10, 11]}), covey.KMeans(2))
    database.execute(f"CREATE SCHEMA IF NOT EXISTS sales; CREATE TABLE {quoted} AS SELECT 12 AS x")
    assert database.sql(model.to_sql(table_name)).fetchall() == [(12, model.labels[-1])]


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
@pytest.mark.parametrize("name", ["kmeans-auto", "kmedoids-gower", "mixed", "auto-boxes"])
def test_other_dialects_keep_text_and_labels_when_translated_to_duckdb(local, run_query, dialect, name):
    model, table = fit_case(local, name)
    expected, table = model.predict(table).labels, table.rename(columns={SPEND: "spend", PLAN: "plan's"})
    sql = model.to_sql("customers", dialect=dialect, columns=list(table.columns))
    [statement] = sqlglot.parse(sql, dialect)
    assert {literal.this for literal in statement.find_all(exp.Literal)} >= set(CATEGORIES)
    result = run_query(statement.sql("duckdb"), table)
    assert list(result.columns) == [*table.columns, "cluster"]
    assert result["cluster"].tolist() == expected.tolist()


def test_size_is_linear_in_the_clusters_and_columns(local):
    values = np.random.default_rng(0).lognormal(size=(200, 16))
    for algorithm in (covey.KMeans, covey.BisectingKMeans):
        base, more_clusters, more_columns = (
            len(local.fit(values[:, :width], algorithm(k), scale="auto").to_sql("t"))
            for k, width in ((8, 4), (32, 4), (8, 16))
        )
        assert max(more_clusters, more_columns) < 4.5 * base


def test_other_models_point_to_their_rules_which_state_their_accuracy(client, run_query):
    table = make_customers(0)
    model = client.fit(table, covey.Cobweb(), scale="standard")
    with pytest.raises(covey.FailedPrecondition, match="get_rules") as raised:
        model.to_sql("customers")
    assert raised.value.parameter == "rules"
    rules = model.get_rules()
    for rule in rules:
        sql = model.to_sql("customers", rules=True, cluster=rule.cluster)
        assert f"precision {rule.precision:.3f}, recall {rule.recall:.3f}" in sql
        is_match, is_member = run_query(sql, table)["cluster"] == rule.cluster, model.labels == rule.cluster
        assert is_member[is_match].mean() == pytest.approx(rule.precision)
        assert is_match[is_member].mean() == pytest.approx(rule.recall)
    labels = run_query(model.to_sql("customers", rules=True), table)["cluster"]
    best = max(rules, key=lambda rule: rule.precision)
    assert (labels[model.labels == best.cluster] == best.cluster).mean() == pytest.approx(best.recall)


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"table_name": ""}, "table_name"),
        ({"table_name": "a.b.c.d"}, "table_name"),
        ({"table_name": 'a"b'}, "table_name"),
        ({"dialect": "oracle"}, "dialect"),
        ({"columns": ["a", "b"]}, "columns"),
        ({"columns": ["_covey_cost_0"]}, "columns"),
        ({"columns": ["a\\"], "dialect": "bigquery"}, "columns"),
        ({"cluster_column": "X"}, "cluster_column"),
        ({"cluster": 2}, "cluster"),
    ],
)
def test_invalid_options_are_named(local, options, parameter):
    model = local.fit(pd.DataFrame({"x": [0.0, 1, 10, 11]}), covey.KMeans(2))
    with pytest.raises(covey.InvalidArgument) as raised:
        model.to_sql(**{"table_name": "t"} | options)
    assert raised.value.parameter == parameter


def test_a_query_that_no_database_would_take_is_refused(local):
    model = local.fit(np.random.default_rng(0).normal(size=(60, 2000)), covey.KMeans(60))
    with pytest.raises(covey.FailedPrecondition, match="terms") as raised:
        model.to_sql("t")
    assert raised.value.parameter == "rules"


def test_long_results_take_several_responses(local, monkeypatch):
    model = local.fit(make_customers(0), covey.KMeans(4), missing="impute")
    expected = model.to_sql("t"), list(model.get_rules())
    monkeypatch.setattr(explain, "_RESPONSE_CHARACTERS", 100)
    monkeypatch.setattr(explain, "_RESPONSE_BYTES", 1)
    assert (model.to_sql("t"), list(model.get_rules())) == expected
