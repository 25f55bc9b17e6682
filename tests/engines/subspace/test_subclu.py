"""SUBCLU, against scikit-learn's DBSCAN and a brute-force reference."""

import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from covey_service.engines.subspace.base import SearchOptions
from covey_service.engines.subspace.subclu import SubcluEngine
from testkit import public_data
from tests.reference import dbscan as reference_dbscan
from tests.reference import subspace as reference


def make_random_case(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.integers(20, 300), rng.integers(1, 5)
    grid_step = rng.choice([1, 0.1])
    values = rng.integers(0, rng.integers(4, 60, column_count), (row_count, column_count)) * grid_step
    return (
        values[rng.integers(row_count, size=row_count)],
        rng.integers(1, 4) * grid_step,
        int(rng.integers(1, 12)),
    )


@pytest.mark.parametrize("seed", range(25))
def test_core_rows_and_noise_match_scikit_learn_in_every_subspace(seed, execution):
    values, eps, min_points = make_random_case(seed)
    clusters = reference.list_clusters(
        SubcluEngine(eps, min_points).search(values, SearchOptions(redundant=True), execution).clusters
    )
    for columns in reference.list_subspaces(values.shape[1]):
        expected = DBSCAN(eps, min_samples=min_points, algorithm="kd_tree").fit(values[:, columns])
        actual = [set(rows) for cluster_columns, rows in clusters if cluster_columns == columns]
        core_rows = set(expected.core_sample_indices_)
        assert sorted(sorted(rows & core_rows) for rows in actual) == sorted(
            sorted(set(rows) & core_rows) for rows in reference.group_rows(expected.labels_)
        )
        assert set().union(*actual) == set(np.flatnonzero(expected.labels_ >= 0))


@pytest.mark.parametrize("seed", range(25, 50))
def test_clusters_redundancy_and_ranking_match_reference(seed, execution):
    values, eps, min_points = make_random_case(seed)
    output = SubcluEngine(eps, min_points).search(values, SearchOptions(), execution)
    all_clusters = reference.to_cluster_set(reference.run_subclu(values, eps, min_points))
    assert sorted(reference.list_clusters(output.all_clusters)) == sorted(all_clusters)
    returned = reference.list_clusters(output.clusters)
    assert sorted(returned) == sorted(reference.remove_redundant(all_clusters))
    strengths = [reference.compute_strength(values, columns, rows) for columns, rows in returned]
    np.testing.assert_allclose(output.clusters.strengths, strengths, atol=1e-9)
    assert (np.diff(output.clusters.strengths) <= 0).all()


@pytest.mark.parametrize("seed", range(50, 62))
def test_new_rows_are_assigned_to_nearest_core_row_per_subspace(seed, execution):
    values, eps, min_points = make_random_case(seed)
    engine = SubcluEngine(eps, min_points)
    output = engine.search(values, SearchOptions(redundant=seed % 2 == 0, builds_model=True), execution)
    new_rows = np.concatenate([values, values + eps / 2])
    returned = reference.list_clusters(output.clusters)
    expected = {}
    for columns in {columns for columns, _ in returned}:
        row_clusters = np.full(len(values), -1)
        for cluster, (cluster_columns, rows) in enumerate(returned):
            if cluster_columns == columns:
                row_clusters[list(rows)] = cluster
        is_stored_core = reference_dbscan.fit_dbscan(values[:, columns], eps, min_points)[1] & (
            row_clusters >= 0
        )
        labels = reference_dbscan.predict_dbscan(
            values[is_stored_core][:, columns], row_clusters[is_stored_core], eps, new_rows[:, columns]
        )[0]
        expected |= {
            cluster: np.flatnonzero(labels == cluster).tolist() for cluster in row_clusters[is_stored_core]
        }
    assigned = engine.create_assigner(output.state)(new_rows, execution)
    assert dict(enumerate(rows.tolist() for rows in assigned)) == expected


@pytest.mark.parametrize("scale", [1, 2.0**-700])
def test_shared_border_row_counts_for_both_parent_clusters(scale, execution):
    values = np.column_stack([[-2, -2, -1, 0, 1, 2, 2], [0, 0.001] * 3 + [0]]) * scale
    clusters = reference.list_clusters(
        SubcluEngine(1.01 * scale, 4).search(values, SearchOptions(), execution).clusters
    )
    assert sorted(rows for columns, rows in clusters if columns == (0, 1)) == [(0, 1, 2, 3), (4, 5, 6)]


def test_planted_cluster_ranks_above_its_projections(execution):
    values = public_data.load_matrix("elki/subspace-overlapping-3-4d.csv")[0]
    clusters = SubcluEngine(0.06, 100).search(values, SearchOptions(redundant=True), execution).clusters
    assert [columns for columns, _ in reference.list_clusters(clusters)[:3]] == [(0, 1), (0,), (1,)]


def test_extreme_outlier_does_not_inflate_strength(execution):
    values = np.random.default_rng(0).random((500, 2))
    values[0] = 1e6
    clusters = SubcluEngine(0.2, 5).search(values, SearchOptions(redundant=True), execution).clusters
    assert len(clusters) == 3
    assert clusters.strengths.max() < 1
