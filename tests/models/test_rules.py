"""Rules: their exact precision and recall, and their quality."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from sklearn.tree import DecisionTreeClassifier

import covey
from testkit.sql_cases import make_boxes, make_customers
from tests.reference.rules import match_rule


def assert_accuracy_is_exact(rules, table, memberships, weights=None):
    """`memberships` has a mask of the rows of each cluster, by id."""
    weights = np.ones(len(table)) if weights is None else weights
    assert len(rules) > 0
    for rule in rules:
        is_match, is_member = match_rule(rule, table), memberships[rule.cluster]
        hits = weights[is_match & is_member].sum()
        assert len({condition.column for condition in rule.conditions}) == len(rule.conditions) <= 4
        assert rule.precision == pytest.approx(hits / weights[is_match].sum(), rel=1e-9)
        assert rule.recall == pytest.approx(hits / weights[is_member].sum(), rel=1e-9)


def get_memberships(model):
    return {cluster: model.labels == cluster for cluster in model.cluster_ids}


def compute_mean_f1(rules):
    return np.mean([2 / (1 / rule.precision + 1 / rule.recall) for rule in rules])


@pytest.mark.parametrize("row_count", [200, 20_000])
@pytest.mark.parametrize("missing", ["impute", "skip"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_accuracy_is_exact_for_the_printed_rules(local, row_count, missing, is_weighted):
    table = make_customers(0, row_count).replace("n/a", None)
    weights = np.random.default_rng(0).poisson(2, row_count) / 4 if is_weighted else None
    model = local.fit(table, covey.KMeans(6), scale="auto", missing=missing, sample_weight=weights)
    rules = model.get_rules()
    assert [rule.cluster for rule in rules] == list(range(6)) and rules.row_count == row_count
    assert_accuracy_is_exact(rules, table, get_memberships(model), weights)
    assert compute_mean_f1(rules) > 0.7


def test_separated_clusters_get_one_round_threshold_each(client):
    random = np.random.default_rng(0)
    spend = np.concatenate([random.uniform(0, 80, 50), random.uniform(120, 300, 50)])
    model = client.fit(pd.DataFrame({"noise": random.random(100), "spend": spend}), covey.Dbscan(30, 3))
    rules = client.get_rules(client.rename_clusters(model, {1: "High"}).id)
    assert [(str(rule), rule.cluster_name, rule.precision, rule.recall) for rule in rules] == [
        ("spend < 100", None, 1, 1),
        ("spend >= 100", "High", 1, 1),
    ]
    assert "spend >= 100" in str(rules) and len(model.get_rules(cluster=1)) == 1


def test_many_categories_are_described_by_their_complement(local):
    countries = [f"country {index}" for index in range(30)] * 4 + ["home"] * 100
    model = local.fit(pd.DataFrame({"country": pd.Categorical(countries)}), covey.KMeans(2))
    assert {str(rule) for rule in model.get_rules()} == {"country = 'home'", "country != 'home'"}


@pytest.mark.parametrize("scale", [1e-40, 1e-3, 1e9, 1e60])
def test_thresholds_separate_values_of_any_magnitude(local, scale):
    values = scale * np.array([[1.0], [1.1], [1.2], [2.0], [2.1], [2.2]])
    rules = local.fit(values, covey.KMeans(2)).get_rules()
    assert [(rule.precision, rule.recall) for rule in rules] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("grid_width", [10, 20], ids=["searched", "bounding boxes"])
def test_hundreds_of_small_clusters_among_noise(local, grid_width):
    random = np.random.default_rng(0)
    centers = np.indices((grid_width, 15)).reshape(2, -1).T
    values = np.concatenate(
        [random.normal(centers.repeat(30, axis=0), 0.04), random.uniform(0, 15, (300, 2))]
    )
    values = random.permutation(values).astype(np.float32)
    model = local.fit(values, covey.Dbscan(0.1, 5))
    rules = model.get_rules()
    assert len(rules) == 15 * grid_width and compute_mean_f1(rules) > 0.95
    assert_accuracy_is_exact(list(rules)[::10], pd.DataFrame(values), get_memberships(model))


@pytest.mark.parametrize("scale", [1e-7, 0.1, 1e12])
def test_bounding_boxes_hold_single_values_and_ignore_rows_without_weight(local, scale):
    values = scale * np.arange(-150.0, 150).repeat(3)[:, None]
    values[::3] += scale * 0.4
    weights = np.tile([0, 1, 2], 300)
    model = local.fit(values, covey.Dbscan(scale * 0.45, 2), sample_weight=weights)
    assert [(rule.precision, rule.recall) for rule in model.get_rules()] == [(1, 1)] * 300


def test_rules_on_a_wide_table_rival_a_decision_tree_with_as_many_tests(local):
    random = np.random.default_rng(0)
    values = random.normal(size=(3000, 60))
    values[:, ::10] += random.normal(0, 2, (5, 6))[random.integers(0, 5, 3000)]
    model = local.fit(values, covey.KMeans(5))
    tree = DecisionTreeClassifier(max_leaf_nodes=5, random_state=0)
    tree_scores = [
        f1_score(mask, tree.fit(values, mask).predict(values)) for mask in get_memberships(model).values()
    ]
    assert compute_mean_f1(model.get_rules()) > np.mean(tree_scores) - 0.02
    assert_accuracy_is_exact(model.get_rules(), pd.DataFrame(values), get_memberships(model))


@pytest.mark.parametrize("missing", [None, "skip"])
def test_overlapping_subspace_clusters_use_their_own_columns(local, missing):
    table = make_boxes(0)[["constant", "kind", "x0", "x1", "x2", "x3", "x4", "x5"]]
    found = local.search_subspaces(table, missing=missing, store=True)
    rules = local.get_rules(found)
    assert len(rules) == len(found.clusters) >= 2
    memberships = [np.isin(np.arange(len(table)), cluster.rows) for cluster in found.clusters]
    assert_accuracy_is_exact(rules, table, memberships)
    for rule, cluster in zip(rules, found.clusters):
        assert {condition.column for condition in rule.conditions} <= set(cluster.columns)
    assert max(rule.precision * rule.recall for rule in rules) > 0.7


def test_a_search_without_clusters_has_no_rules(local):
    found = local.search_subspaces(np.ones((20, 2)), store=True)
    assert len(local.get_rules(found)) == 0
    assert not local.predict(found, np.ones((20, 2)), drift=True).drift.detected


def test_rules_follow_the_ids_of_a_refit(local):
    values = np.random.default_rng(0).normal(np.repeat([0, 20, 40], 30))[:, None]
    moved = values + 100 * (values < 10)
    model = local.refit(local.fit(values, covey.KMeans(3)), moved)
    assert tuple(rule.cluster for rule in model.get_rules()) == model.cluster_ids != (0, 1, 2)
    assert_accuracy_is_exact(model.get_rules(), pd.DataFrame(moved), get_memberships(model))


def test_rules_of_an_update_are_measured_on_its_rows(local):
    first, second = (make_customers(seed, 200, has_missing=False).drop(columns="region") for seed in (0, 1))
    model = local.fit(first, covey.Cobweb(), scale="standard").update(second[:150])
    assert model.get_rules().row_count == 150
    assert_accuracy_is_exact(model.get_rules(), second[:150], get_memberships(model))
