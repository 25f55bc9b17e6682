"""Rules and SQL of a search result and of its clusters."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest

import covey
from tests.report_page import ReportPage


@pytest.fixture
def table():
    """Two clusters in different columns, which share 50 rows."""
    generator = np.random.default_rng(0)
    values = generator.uniform(0, 100, (1000, 6))
    values[:250, :2] = generator.normal([20, 70], 1, (250, 2))
    values[200:400, 3:5] = generator.normal([80, 30], 1, (200, 2))
    return pd.DataFrame(values, columns=[*"abcdef"])


def test_each_cluster_has_its_own_rule_and_sql(client, table, tmp_path):
    found = client.search_subspaces(table, store=True)
    prediction = found.predict(table)
    assert duckdb.sql(found.to_sql("table")).df()["cluster"].tolist() == prediction.labels.tolist()
    assert max(map(len, prediction.memberships)) > 1
    for index, cluster in enumerate(found.clusters):
        assert list(cluster.get_rules()) == [found.get_rules()[index]]
        expected = [index if index in clusters else -1 for clusters in prediction.memberships]
        assert duckdb.sql(cluster.to_sql("table")).df()["cluster"].tolist() == expected
    found.save_report(tmp_path / "report.html")
    assert str(found.get_rules()[0].conditions[0]) in ReportPage(tmp_path / "report.html").text


def test_unstored_or_unpickled_cluster_says_why_it_has_no_rule(local, table):
    cluster = local.search_subspaces(table).clusters[0]
    with pytest.raises(covey.FailedPrecondition, match="store=True"):
        cluster.get_rules()
    restored = pickle.loads(pickle.dumps(cluster))
    assert restored.conditions == cluster.conditions
    with pytest.raises(covey.FailedPrecondition, match="unpickled"):
        restored.to_sql("table")
