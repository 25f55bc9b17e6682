"""SearchSubspaces, in local mode and over gRPC."""

import time

import numpy as np
import pandas as pd
import pytest

import covey
from testkit.samples import make_long_search, make_planted_pair

METHODS = [covey.Auto(), covey.Subclu(eps=0.01, min_points=30), covey.DynamicEps(min_points=20, variant="dd")]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.kind)
def test_planted_cluster_ranks_first_and_predicts(client, method):
    values = make_planted_pair()
    result = client.search_subspaces(values, method, truth=np.arange(600) < 200, max_dimensions=2, store=True)
    best = result.clusters[0]
    assert result.complete
    assert best.columns == (1, 3)
    assert len(set(best.rows) ^ set(range(200))) <= 10
    assert best.ranges == tuple(
        (values[best.rows, column].min(), values[best.rows, column].max()) for column in (1, 3)
    )
    assert set(result.scores) == {"coverage", "purity"}
    prediction = result.predict([[0.9, 0.3, 0.9, 0.7, 0.9, 0.9], [9, 9, 9, 9, 9, 9]])
    assert prediction.labels.tolist() == [0, -1]
    assert [0 in clusters for clusters in prediction.memberships] == [True, False]


def test_preprocessing_preserves_row_and_column_indices(client):
    table = pd.DataFrame(make_planted_pair() * 1000, columns=list("abcdef"))
    table.insert(0, "constant", 4.0)
    table.loc[3, "a"] = np.nan
    result = client.search_subspaces(
        table, covey.Subclu(0.01, 30), scale="minmax", missing="skip", store=True
    )
    best = result.clusters[0]
    assert (result.constant_columns, best.columns, best.names) == ((0,), (2, 4), ("b", "d"))
    assert set(range(200)) - set(best.rows) == {3}
    assert 280 < best.ranges[0][0] < best.ranges[0][1] < 320
    assert result.predict(table[:5][table.columns[::-1]]).labels.tolist() == [0, 0, 0, -1, 0]


def test_mixed_table_is_described_and_predicts(client):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 100, (1500, 3)), columns=["tenure", "spending", "height"])
    table.insert(0, "constant", 1.0)
    table["weight"] = table["height"] + rng.normal(0, 15, 1500)
    table["contract"] = rng.choice(["monthly", "one year", "two years"], 1500)
    table.loc[:299, "contract"], table.loc[:299, "spending"] = "two years", 0.0
    table.loc[:299, "tenure"] = rng.uniform(60, 72, 300)
    table.loc[::50, "tenure"] = np.nan
    result = client.search_subspaces(table, store=True, silhouette=True)
    [cluster] = result.clusters
    tenure, spending, contract = cluster.conditions
    assert tenure.bounds == pytest.approx((60, 72), abs=1)
    assert (str(spending), str(contract)) == ("spending = 0", "contract = two years")
    assert cluster.lift > 5 and cluster.stability > 0.9 and cluster.parent is None
    assert result.correlated_columns == ((3, 4),)
    assert 50 in cluster.rows  # its tenure is missing
    assert np.array_equal(np.flatnonzero(result.predict(table).labels == 0), cluster.rows)
    assert result.predict(table[1:2].assign(contract="weekly")).labels.tolist() == [-1]


def test_constant_table_has_no_clusters(client):
    result = client.search_subspaces(np.ones((20, 2)), store=True)
    assert (result.clusters, result.complete, result.constant_columns) == ([], True, (0, 1))
    assert result.predict([[1, 1]]).labels.tolist() == [-1]


def test_progress_and_provisional_clusters_are_streamed(client):
    progress_events, provisional = [], []
    method = covey.Subclu(eps=0.01, min_points=30)
    result = client.search_subspaces(
        make_planted_pair(), method, progress=progress_events.append, on_provisional=provisional.extend
    )
    assert (progress_events[-1].level, progress_events[-1].pending) == (2, 0)
    assert progress_events[-1].done == result.subspaces
    assert len(provisional) == result.clusters_found == progress_events[-1].clusters > len(result.clusters)
    assert (
        len(client.search_subspaces(make_planted_pair(), method, redundant=True).clusters)
        == result.clusters_found
    )


def test_max_subspaces_returns_finished_levels(client):
    values = np.repeat(np.random.default_rng(0).random((30, 12)), 2, axis=0)
    method = covey.Subclu(eps=1e-9, min_points=2)
    result = client.search_subspaces(values, method, max_subspaces=100)
    assert (result.complete, result.depth) == (False, 2)
    assert "max_subspaces" in result.reason
    assert "Incomplete" in repr(result)
    assert client.search_subspaces(values, method, max_dimensions=2).complete


def test_result_over_message_limit_is_complete(client):
    values = np.repeat(np.random.default_rng(0).random((4, 11)), 700, axis=0)
    result = client.search_subspaces(values, covey.Subclu(eps=1e-9, min_points=2), redundant=True)
    assert len(result.clusters) == 4 * 2047
    assert {len(cluster.rows) for cluster in result.clusters} == {700}
    assert len({(cluster.columns, cluster.rows[0]) for cluster in result.clusters}) == 4 * 2047


def test_deadline_stops_search(client):
    with pytest.raises(covey.DeadlineExceeded):
        client.search_subspaces(**make_long_search(), timeout=0.5)


def test_callback_error_cancels_search(local):
    def raise_after_first_level(progress):
        if progress.level:
            raise KeyError("enough")

    with pytest.raises(KeyError, match="enough"):
        local.search_subspaces(**make_long_search(), progress=raise_after_first_level)
    cpu_seconds = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - cpu_seconds < 0.25


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": covey.Subclu(eps=-1)}, "eps"),
        ({"method": covey.DynamicEps(0)}, "min_points"),
        ({"method": covey.DynamicEps(3, variant="other")}, "variant"),
        ({"max_dimensions": 0}, "max_dimensions"),
        ({"truth": [0, 1]}, "truth has 2 entries for 600 rows"),
        ({"data": {"x": [1, 2], "kind": ["a", "b"]}, "method": METHODS[1]}, "column 'kind' holds categories"),
    ],
)
def test_invalid_input_error_names_cause(client, options, cause):
    with pytest.raises(covey.InvalidArgument, match=cause):
        client.search_subspaces(**{"data": make_planted_pair()} | options)


def test_unknown_keyword_is_rejected(local):
    with pytest.raises(TypeError, match="color"):
        local.search_subspaces(make_planted_pair(), color="red")
