"""AutoCluster's answers: its consensus, and how they hold up on imperfect tables."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.metrics import adjusted_rand_score

import covey
from covey_service.selection.autocluster.consensus import compute_agreements
from covey_service.selection.autocluster.sample import draw_sample
from testkit import public_data
from testkit.samples import is_same_partition, make_three_blobs


def make_spending(rows=240, seed=0):
    """Three overlapping segments in skewed columns of different units."""
    random, truth = np.random.default_rng(seed), np.arange(rows) % 3
    means = np.array([[0, 0, 0, 0], [1.6, 1.6, 0, 0], [0, 1.6, 1.6, 1.6]])[truth]
    return np.exp(means + random.normal(0, 0.45, means.shape)) * [1, 10, 1000, 0.01], truth


@pytest.mark.parametrize("seed", range(5))
def test_agreements_are_adjusted_rand_indices(seed):
    random = np.random.default_rng(seed)
    labelings = [random.integers(0, k, 30) for k in (1, 1, 2, 3, 3, 25)] + [np.arange(30)] * 2
    expected = [[adjusted_rand_score(a, b) for a in labelings] for b in labelings]
    np.testing.assert_allclose(compute_agreements(labelings), expected, atol=1e-12)


@pytest.mark.parametrize("row_count", [50, 3000])
def test_integer_weights_draw_sample_of_repeated_rows(row_count):
    random = np.random.default_rng(0)
    values, weights = random.normal(size=(row_count, 5)), random.integers(0, 5, row_count)
    weighted = draw_sample(covey.Table(values), weights * 1.0, False, None, None, 0)
    repeated = draw_sample(covey.Table(values.repeat(weights, 0)), None, False, None, None, 0)
    assert weighted.table.values.tolist() == repeated.table.values.tolist()


def test_skewed_segments_survive_corrupt_cell(local):
    values, truth = make_spending()
    clean = local.fit(values)
    assert clean.info.clusters == 3 and adjusted_rand_score(truth, clean.labels) > 0.9
    values[7, 1] = 1e9
    model = local.fit(values)
    assert model.info.clusters == 3 and adjusted_rand_score(clean.labels, model.labels) > 0.95
    assert any(reason.startswith("Isolated rows") for reason in model.reasons)


def test_flag_spelling_changes_nothing(local):
    values, truth = make_spending(rows=120)
    flags = np.random.default_rng(1).random(len(truth)) < 0.2 + 0.3 * truth
    frame = pd.DataFrame(values, columns=list("abcd"))
    models = [
        local.fit(frame.assign(flag=cells)) for cells in (flags, 1 * flags, np.where(flags, "Yes", "No"))
    ]
    assert models[0].labels.tolist() == models[1].labels.tolist() == models[2].labels.tolist()


def test_curved_shapes_are_separated(local):
    values, truth = make_moons(400, noise=0.05, random_state=0)
    assert is_same_partition(local.fit(values).labels, truth)


@pytest.mark.parametrize("sizes", [[30] * 11, [400, 40, 12]], ids=["eleven", "unbalanced"])
def test_separate_groups_in_many_columns_are_found_exactly(local, sizes):
    random, truth = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    values = random.normal(0, 6, (len(sizes), 8))[truth] + random.normal(size=(len(truth), 8))
    model = local.fit(values)
    assert is_same_partition(model.labels, truth) and model.kind == "kmeans"


def test_unimodal_table_gets_marked_partition(local):
    model = local.fit(np.random.default_rng(0).normal(size=(300, 4)))
    assert model.has_structure is False and "no clear structure" in repr(model)
    assert model.info.clusters > 1 and model.profile.sizes.min() >= 3


def test_min_cluster_size_is_kept_or_rejected(local):
    values, _ = make_three_blobs(rows=90)
    assert local.fit(values[:80], covey.AutoCluster(min_cluster_size=20)).info.clusters == 3
    with pytest.raises(covey.InvalidArgument) as raised:
        local.fit(values, covey.AutoCluster(k=3, min_cluster_size=31))
    assert raised.value.parameter == "min_cluster_size"


@pytest.mark.parametrize(
    ("data", "k", "cluster_count"),
    [
        ([[1.0, 2.0]], None, 1),
        ([[1.0], [2.0]], None, 2),
        ([[5.0, 5.0]] * 50, None, 1),
        ([[0.0, 7.0], [1.0, 7.0]] * 40, None, 2),
        ({"plan": ["a", "b", None, "a"] * 10}, None, 2),
        (np.arange(6.0)[:, None], 6, 6),
        (make_three_blobs()[0], 1, 1),
        (make_three_blobs(rows=300)[0], 120, 120),
    ],
)
def test_degenerate_tables(local, data, k, cluster_count):
    model = local.fit(data, covey.AutoCluster(k=k))
    assert model.info.clusters == len(set(model.labels)) == cluster_count
    assert 0 <= model.stability <= 1


def test_k_above_distinct_rows_is_rejected(local):
    with pytest.raises(covey.InvalidArgument, match="distinct"):
        local.fit([[0.0], [1.0]] * 20, covey.AutoCluster(k=3))


def test_breast_cancer_has_two_clusters(local):
    values, truth = load_breast_cancer(return_X_y=True)
    model = local.fit(values)
    assert model.has_structure and model.info.clusters == 2 and adjusted_rand_score(truth, model.labels) > 0.6


def test_samples_of_wholesale_agree(local):
    frame, _ = public_data.load_frame("uci/wholesale.csv")
    labelings = [
        local.fit(frame.sample(frac=0.85, random_state=seed)).predict(frame).labels for seed in range(3)
    ]
    assert min(itertools.starmap(adjusted_rand_score, itertools.combinations(labelings, 2))) >= 0.8
