"""Predict, in local mode and over gRPC."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import covey
from testkit.samples import is_same_partition, make_customers, make_three_blobs


@pytest.mark.parametrize("convert_table", [lambda table: table, pl.from_pandas, pa.Table.from_pandas])
def test_columns_are_matched_by_name(client, convert_table):
    table, truth = make_customers()
    model = client.fit(convert_table(table), covey.KMeans(2), scale="standard")
    assert is_same_partition(model.labels, truth)
    assert model.features == ("income", "age", "plan=basic", "plan=gold")
    shuffled = table[["plan", "age", "income"]][::-1].assign(extra=1.0)
    np.testing.assert_array_equal(
        client.predict(model.id, convert_table(shuffled)).labels, model.labels[::-1]
    )
    with pytest.raises(covey.InvalidArgument, match="lacks the model's column 'age'"):
        model.predict(convert_table(table.drop(columns="age")))


@pytest.mark.parametrize("algorithm", [covey.KMeans(2), covey.KMedoids(2, metric="gower"), covey.Cobweb()])
def test_unseen_category_raises_outlier_score(client, algorithm):
    table, _ = make_customers()
    model = client.fit(table, algorithm, scale="standard")
    known, unseen = (
        model.predict(rows, outlier_scores=True) for rows in (table[:4], table[:4].assign(plan="new"))
    )
    np.testing.assert_array_equal(unseen.labels, model.labels[:4])
    assert (unseen.outlier_scores > known.outlier_scores).all()


def test_numeric_column_maps_to_model_categories(local):
    table, _ = make_customers()
    table["plan"] = table["plan"].map({"basic": 7, "gold": 3})
    model = local.fit(table[["plan"]].astype("category"), covey.KMeans(2, metric="hamming"))
    np.testing.assert_array_equal(model.predict(table[["plan"]][::-1]).labels, model.labels[::-1])


def test_invalid_row_error_names_cell(client):
    values, _ = make_three_blobs()
    model = client.fit(values, covey.KMeans(3))
    with pytest.raises(covey.InvalidArgument, match="has 3 columns, but the model was fitted on 4"):
        model.predict(values[:, :3])
    for invalid_value, cause in ((np.nan, "missing"), (np.inf, "infinite")):
        values[70, 2] = invalid_value
        with pytest.raises(covey.InvalidArgument, match=f"row 70, column 2 is {cause}"):
            model.predict(values)
    with pytest.raises(covey.InvalidArgument, match="holds text"):
        model.predict([["a", 1, 2, 3]])
    with pytest.raises(covey.NotFound, match="nowhere"):
        client.predict("nowhere", values)


def test_missing_value_is_rejected_unless_handled(client):
    table, truth = make_customers()
    table.loc[5, "age"] = np.nan
    table.loc[8, "plan"] = None
    with pytest.raises(covey.InvalidArgument, match=r"row 5, column 'age' is missing.*impute.*skip"):
        client.fit(table, covey.KMeans(2))
    assert is_same_partition(client.fit(table, covey.KMedoids(2, metric="gower")).labels, truth)

    imputed = client.fit(table, covey.KMeans(2), missing="impute")
    assert is_same_partition(imputed.labels, truth)
    filled = table[5:6].assign(age=table["age"].median())
    assert imputed.predict(table[5:6]).distances == imputed.predict(filled).distances


def test_skipped_rows_preserve_row_indices(client):
    values, truth = make_three_blobs()
    values[[0, 7], 1] = np.nan
    is_kept = ~np.isnan(values).any(axis=1)
    medoids = client.fit(values, covey.KMedoids(3), missing="skip")
    assert (medoids.labels[~is_kept] == -1).all()
    assert is_same_partition(medoids.labels[is_kept], truth[is_kept])
    np.testing.assert_array_equal(values[medoids.medoids], medoids.centers)
    prediction = medoids.predict(values)
    np.testing.assert_array_equal(prediction.labels, medoids.labels)
    np.testing.assert_array_equal(np.isnan(prediction.distances), ~is_kept)
    assert medoids.predict(values[:1]).labels.tolist() == [-1]
    tree = client.fit(values, covey.Agglomerative("ward", k=3), missing="skip")
    np.testing.assert_array_equal(tree.cut(k=3), tree.labels)


def test_outlier_score_is_in_standard_deviations(client):
    values, _ = make_three_blobs(3000)
    model = client.fit(values, covey.KMeans(3))
    cluster_rows = values[model.labels == 0]
    query_rows = cluster_rows.mean(axis=0) + np.array([[0, 0, 0, 0], [0, 0, 6, 0]]) * cluster_rows.std(axis=0)
    np.testing.assert_allclose(
        model.predict(query_rows, outlier_scores=True).outlier_scores, [0, 6], atol=0.01
    )


def test_dbscan_predicts_clusters_and_noise(client):
    model = client.fit([[0], [0.1], [0.2]], covey.Dbscan(eps=0.15, min_points=2))
    assert model.predict([[0.25], [5]]).labels.tolist() == [0, -1]
    all_noise = client.fit([[0], [5]], covey.Dbscan(eps=0.1, min_points=2))
    assert all_noise.predict([[0]], outlier_scores=True).labels.tolist() == [-1]


def test_hdbscan_returns_strengths(client):
    values, _ = make_three_blobs()
    model = client.fit(values, covey.Hdbscan(min_cluster_size=20))
    center, distant = model.predict([values[::3].mean(axis=0), [1e3] * 4]).strengths
    assert center > 0.9 and distant == 0
