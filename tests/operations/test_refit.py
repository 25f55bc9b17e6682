"""Refit keeps cluster ids and names, and reports what changed."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array

import covey
from covey_service.models.lineage import _match_clusters
from testkit.samples import ALGORITHMS, make_customers, make_planted_pair, make_three_blobs

A, B, C, D = (0, 0), (30, 0), (0, 30), (30, 30)


def make_blobs(centers, seed, size=200, deviation=1.0):
    values = np.repeat(np.array(centers, float), size, axis=0)
    return values + np.random.default_rng(seed).normal(0, deviation, values.shape)


def get_ids(model, centers):
    return model.predict(np.array(centers, float)).labels.tolist()


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.kind)
def test_overlapping_samples_keep_ids_and_names(local, algorithm):
    values, _ = make_three_blobs(rows=300)
    base = local.rename_clusters(local.fit(values[:240], algorithm), {0: "first"})
    rows = np.random.default_rng(0).permutation(np.arange(61, 300))
    model = local.refit(base, values[rows])
    previous = base.predict(values[rows]).labels
    assert np.mean(model.labels == previous) >= 0.9
    assert model.changes.moved_rows == np.count_nonzero(model.labels != previous)
    assert (model.changes.base_model_id, model.cluster_names) == (base.id, {0: "first"})
    assert model.algorithm == base.algorithm
    assert np.mean(model.predict(values[rows]).labels == model.labels) >= 0.98
    counts = np.bincount(model.labels[model.labels >= 0], minlength=len(model.profile.sizes))
    assert model.profile.sizes.tolist() == counts.tolist()


@pytest.mark.parametrize(
    "algorithm",
    [covey.KMeans(6), covey.GaussianMixture(6, covariance="diag"), covey.MixedMixture(6)],
    ids=repr,
)
def test_warm_start_keeps_arbitrary_boundaries(local, algorithm):
    values = np.random.default_rng(0).normal(size=(6000, 6))
    base = local.fit(values[:5000], algorithm)
    model = local.refit(base, values[500:5500])
    assert np.mean(model.labels[:4500] == base.labels[500:]) >= 0.9


def test_replaced_cluster_gets_unused_id_and_no_name(client):
    base = client.fit(make_blobs([A, B, C], 0), covey.GaussianMixture(3))
    a, b, c = get_ids(base, [A, B, C])
    base = client.rename_clusters(base, {a: "a", c: "c"})
    values = make_blobs([(0, 70), B, A], 1)  # the base model assigns the first blob to c
    model = client.get_model(client.refit(base, values))
    assert (model.changes.new, model.changes.gone, model.changes.moved_rows) == ((3,), (c,), 200)
    assert (model.cluster_ids, model.cluster_names) == (tuple(sorted([a, b, 3])), {a: "a"})
    np.testing.assert_allclose(model.centers[[a, b, 3]], [A, B, (0, 70)], atol=0.3)
    assert np.isnan(model.centers[c]).all() and model.weights[c] == model.profile.sizes[c] == 0
    prediction = client.import_model(client.export_model(model)).predict(values, outlier_scores=True)
    assert (
        prediction.labels.tolist()
        == prediction.probabilities.argmax(axis=1).tolist()
        == model.labels.tolist()
    )
    assert prediction.outlier_scores.max() < 5
    assert model.summary()["cluster"] == list(model.cluster_ids)
    assert client.refit(model, make_blobs([A, B, (-40, -40)], 2)).changes.new == (4,)


def test_split_and_merge_are_reported(local):
    whole = np.column_stack([np.linspace(0, 10, 400), np.zeros(400)])
    parts = whole[np.abs(whole[:, 0] - 6) > 1]
    other = make_blobs([D], 0, deviation=0.1)
    base = local.fit(np.vstack([whole, other]), covey.Dbscan(eps=0.5))
    split = local.refit(base, np.vstack([other, parts]))
    assert (split.changes.split, split.changes.new, split.changes.gone) == ({0: (0, 2)}, (), ())
    assert get_ids(split, [(1, 0), (9, 0), D]) == [0, 2, 1]
    merged = local.refit(split, np.vstack([other, whole]))
    assert (merged.changes.merged, merged.changes.new, merged.changes.gone) == ({0: (0, 2)}, (), ())
    assert "0, 2 merged into 0" in repr(merged)


@pytest.mark.parametrize(("factors", "shift"), [(1, 5), (1, 500), ([100, 1], 0)])
def test_shift_or_new_unit_of_whole_table_keeps_ids(local, factors, shift):
    base = local.fit(make_blobs([A, B, C], 0) + 50, covey.KMeans(3), scale="standard")
    model = local.refit(base, (make_blobs([A, B, C], 1) + 50) * factors + shift)
    assert model.labels.tolist() == base.labels.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_matching_has_largest_total_overlap(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 6, 2)
    overlaps = random.integers(1, 50, shape) * (random.random(shape) < 0.6) * 1.0
    sparse = coo_array(overlaps)
    ids = _match_clusters(sparse, np.ones(sparse.nnz, bool))
    matched = np.flatnonzero(ids >= 0)
    padded = np.pad(overlaps, [(0, max(shape) - length) for length in shape])
    best = max(padded[order, range(len(order))].sum() for order in itertools.permutations(range(len(padded))))
    assert len(set(ids[matched])) == len(matched) and overlaps[ids[matched], matched].all()
    assert (
        overlaps[ids[matched], matched].sum() == best == overlaps[linear_sum_assignment(overlaps, True)].sum()
    )


def test_refit_keeps_schema_and_optional_profile_columns(client):
    frame, segments = make_customers()
    frame["churn"] = np.where(segments, "Yes", "No")
    base = client.fit(frame, covey.KMeans(2), scale="standard", missing="impute", profile_columns=["churn"])
    assert [column.name for column in base.columns] == ["income", "age", "plan"]
    assert base.extra_profile.inside[base.labels[:2], 0].tolist() == [0, 1]
    later = frame[::-1].assign(day=pd.Timestamp("2026-01-01"))[["day", "plan", "churn", "age", "income"]]
    later.loc[0, ["plan", "age"]] = "platinum", np.nan
    model = client.refit(base, later)
    assert model.labels.tolist() == base.labels[::-1].tolist()
    assert (model.scale, model.missing, model.features[-1]) == ("standard", "impute", "plan=platinum")
    assert model.extra_profile.inside.tolist() == base.extra_profile.inside.tolist()
    assert client.refit(base, later.drop(columns="churn")).extra_profile is None
    with pytest.raises(covey.InvalidArgument, match="lacks the model's column 'age'"):
        client.refit(base, later.drop(columns="age"))


def test_unknown_profile_column_is_named(local):
    with pytest.raises(covey.InvalidArgument, match="'revenue', which is not a column"):
        local.fit(make_customers()[0], covey.KMeans(2), profile_columns="revenue")


def test_stored_search_cannot_be_refitted(local):
    found = local.search_subspaces(make_planted_pair(), covey.Subclu(eps=0.01, min_points=50), store=True)
    with pytest.raises(covey.FailedPrecondition, match="stored search cannot be refitted"):
        local.refit(found, make_planted_pair())


def test_typical_rows_are_nearest_to_their_cluster_mean(client):
    values = np.array([[0.0], [1], [2], [3], [5], [100], [104], [101], [102], [107]])
    model = client.fit(values, covey.KMeans(2))
    rows = model.get_typical_rows(values, 2)
    assert rows[model.labels[0]].tolist() == [2, 3] and rows[model.labels[-1]].tolist() == [8, 6]
