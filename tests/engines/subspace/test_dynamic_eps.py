"""The dynamic epsilon search and MDC, against a brute-force reference."""

import numpy as np
import pytest

from covey.errors import InvalidArgument
from covey_service.engines.subspace import multi_density
from covey_service.engines.subspace.base import SearchOptions
from covey_service.engines.subspace.dynamic_eps import VARIANTS, DynamicEpsEngine
from covey_service.neighbors import kdtree, radius
from testkit import public_data
from tests.reference import subspace as reference

# At min_points=4, eps is 1 and spans the 0.85 between the clusters. MDC uses radii of 0.5 and 0.8.
TWO_DENSITIES = np.concatenate([np.linspace(0, 1, 60), 1.85 + 0.375 * np.arange(39), [25]])[:, None]


def list_all_clusters(engine, values, execution):
    return reference.list_clusters(engine.search(values, SearchOptions(), execution).all_clusters)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("seed", range(20))
def test_matches_reference(variant, seed, execution):
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.integers(10, 220), rng.integers(1, 5)
    blob_indices = rng.integers(3, size=row_count)
    values = (
        rng.normal(0, 4, (3, column_count))[blob_indices]
        + rng.normal(size=(row_count, column_count)) * 0.3 ** blob_indices[:, None]
    )
    if seed % 3 == 0:
        values = values.round(1)[rng.integers(row_count, size=row_count)]
    if seed % 5 == 0:
        values = rng.random(values.shape)
    parameters = int(rng.integers(1, 9)), variant, rng.choice([0.1, 0.03, 0.7]), rng.choice([2, 1, 5])
    output = DynamicEpsEngine(*parameters).search(values, SearchOptions(), execution)
    expected = reference.to_cluster_set(reference.run_dynamic_eps(values, *parameters))
    assert sorted(reference.list_clusters(output.all_clusters)) == sorted(expected)
    assert set(reference.list_clusters(output.clusters)) == reference.remove_redundant(expected)


@pytest.mark.parametrize("variant", VARIANTS)
def test_matches_reference_on_real_data(variant, execution):
    values = public_data.load_matrix("uci/seeds.csv")[0][:, :4].copy()
    assert set(
        list_all_clusters(DynamicEpsEngine(3, variant), values, execution)
    ) == reference.to_cluster_set(reference.run_dynamic_eps(values, 3, variant))


@pytest.mark.parametrize("seed", range(8))
def test_mdc_matches_reference_on_full_leaves(seed, execution):
    """The last row of a full leaf is the sign bit of its mask."""
    values = np.random.default_rng(seed).random((8 * radius.LEAF_ROWS, 2))
    tree = kdtree.build_tree(values, radius.LEAF_ROWS, execution)
    schedule = multi_density.EpsSchedule.from_max_growth(0.02, 1, 10)
    labeling = multi_density.run_mdc(tree, schedule, 8, execution)
    np.testing.assert_array_equal(labeling.labels, reference.run_mdc(values, 0.02, 8, 1, 10))
    assert set(labeling.labels[labeling.is_core]) >= set(range(len(labeling.eps)))


def test_stored_cluster_without_core_rows_is_assigned_no_rows(execution):
    state = {
        "eps": np.array([0.5, 0.5]),
        "column_counts": np.array([1, 1]),
        "columns": np.array([0, 1]),
        "core_counts": np.array([0, 1]),
        "core_rows": np.array([7]),
        "cells": np.array([3.0]),
    }
    assigned = DynamicEpsEngine().create_assigner(state)(np.array([[3.0, 0.0], [3.0, 3.2]]), execution)
    assert [rows.tolist() for rows in assigned] == [[], [1]]


def test_mdc_separates_densities_that_dd_merges(execution):
    values = TWO_DENSITIES
    assert list_all_clusters(DynamicEpsEngine(4, "dd"), values, execution) == [((0,), tuple(range(99)))]
    for variant in ("mdc", "by_spread"):
        clusters = list_all_clusters(DynamicEpsEngine(4, variant), values, execution)
        assert clusters == [((0,), tuple(range(60))), ((0,), tuple(range(60, 99)))]


def test_by_spread_equals_dd_for_uniform_density(execution):
    values = np.random.default_rng(0).random((2000, 1))
    dd, mdc, by_spread = (
        list_all_clusters(DynamicEpsEngine(3, variant), values, execution) for variant in VARIANTS
    )
    assert by_spread == dd != mdc


def test_mdc_resumes_correctly_after_cancellation_checks(execution, monkeypatch):
    """The table is large enough to interrupt the kernel. Translated copies must get the same clusters."""
    copy_count = 1500
    points = np.random.default_rng(0).integers(0, 2**20, (100, 2)) / 2**20
    values = (points + 8 * np.arange(copy_count)[:, None, None]).reshape(-1, 2)
    grow_clusters, calls = multi_density._grow_clusters, []
    monkeypatch.setattr(
        multi_density, "_grow_clusters", lambda *args: calls.append(1) or grow_clusters(*args)
    )
    tree = kdtree.build_tree(values, radius.LEAF_ROWS, execution)
    labels = multi_density.run_mdc(
        tree, multi_density.EpsSchedule.from_max_growth(0.1, 0.1, 2), 4, execution
    ).labels
    expected = reference.group_rows(reference.run_mdc(points, 0.1, 4, 0.1, 2))
    assert len(calls) > 2
    assert labels.max() + 1 == copy_count * len(expected)
    for rows in expected:
        by_copy = labels.reshape(copy_count, -1)[:, rows]
        assert (by_copy == by_copy[:, :1]).all() and by_copy.min() >= 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_invariant_to_scale(variant, execution):
    values = np.random.default_rng(0).normal(size=(200, 3))
    unscaled, *others = (
        list_all_clusters(DynamicEpsEngine(4, variant), values * 2.0**power, execution)
        for power in (0, -700, 300)
    )
    assert unscaled and others == [unscaled] * 2


def test_each_mdc_cluster_predicts_with_its_own_eps(execution):
    values = TWO_DENSITIES
    engine = DynamicEpsEngine(4, "mdc")
    output = engine.search(values, SearchOptions(builds_model=True), execution)
    assigned = engine.create_assigner(output.state)(np.array([[-0.45], [-0.55], [16.4], [16.6]]), execution)
    assert [rows.tolist() for rows in assigned] == [[0], [2]]


@pytest.mark.parametrize(
    ("name", "purities"),
    [
        ("vertebral_2c", (0.786, 0.729)),
        ("vertebral_3c", (0.755, 0.674)),
        ("seeds", (0.941, 0.896)),
        ("user_knowledge", (0.794, 0.737)),
        ("wholesale", (0.916, 0.895)),
        ("banknote", (0.900, 0.897)),
        ("yeast", (0.744, 0.612)),
    ],
)
def test_dd_has_the_purity_of_a_brute_force_search(name, purities, execution):
    values, classes = public_data.load_matrix(f"uci/{name}.csv")
    classes = np.unique(classes, return_inverse=True)[1]
    for min_points, expected in zip((2, 3), purities):
        clusters = DynamicEpsEngine(min_points, "dd").search(values, SearchOptions(), execution).all_clusters
        by_subspace = {}
        for columns, rows in zip(clusters.columns, clusters.rows):
            by_subspace.setdefault(columns.tobytes(), []).append(
                (np.bincount(classes[rows]).max(), len(rows))
            )
        purity = np.mean([np.divide(*np.sum(counts, axis=0)) for counts in by_subspace.values()])
        assert purity == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("min_points", 0),
        ("variant", "both"),
        ("delta", 0),
        ("delta", np.nan),
        ("max_growth", 0.2),
        ("max_growth", np.inf),
    ],
)
def test_invalid_parameter_is_named(field, value):
    with pytest.raises(InvalidArgument, match=field) as error:
        DynamicEpsEngine(**{field: value})
    assert error.value.parameter == field
