"""Outlier scores rank planted outliers first, whatever the skew, the row order and the cluster sizes."""

import numpy as np
import pandas as pd
import pytest

import covey
from testkit import public_data

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "lognormal": lambda rng, shape: rng.lognormal(5, 1, shape),
    "negative lognormal": lambda rng, shape: -rng.lognormal(5, 1, shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "mostly zero": lambda rng, shape: rng.lognormal(5, 1, shape) * (rng.random(shape) < 0.2),
}


def make_two_blobs(row_count=200):
    offsets = np.resize([[10.0], [30.0]], (row_count, 1))
    return np.random.default_rng(1).normal(size=(row_count, 3)) + offsets


def score_rows(model, rows):
    return model.predict(rows, outlier_scores=True).outlier_scores


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_few_rows_score_over_3_and_a_planted_outlier_ranks_first(local, name):
    values = DISTRIBUTIONS[name](np.random.default_rng(2), (3000, 4))
    assert (score_rows(local.fit(values, covey.KMeans(3)), values) > 3).mean() < 0.02
    values[7, 0] = 10 * values[np.abs(values[:, 0]).argmax(), 0]
    for k in (1, 3):
        assert score_rows(local.fit(values, covey.KMeans(k)), values).argmax() == 7


def test_about_one_percent_of_wholesale_customers_score_over_3(local):
    spending = public_data.load_matrix("uci/wholesale.csv")[0][:, -6:]
    model = local.fit(spending, covey.KMeans(3), scale="standard")
    assert 0.002 < (score_rows(model, spending) > 3).mean() < 0.025


@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("algorithm", [covey.KMeans(3), covey.GaussianMixture(3), covey.KMedoids(3)])
def test_extreme_rows_in_their_own_cluster_score_highest(local, algorithm, copy_count):
    values = np.vstack([make_two_blobs(), [[10, 10, 5000]] * copy_count])
    model = local.fit(values, algorithm)
    assert model.profile.sizes[model.labels[-1]] == copy_count
    scores = score_rows(model, values)
    assert scores[:200].max() < 4
    assert scores[200:].min() > 1000


def test_scores_do_not_depend_on_row_order(local):
    values = np.vstack([[[1e13, 10, 10]], make_two_blobs()])
    algorithm = covey.KMeans(3, init=values[:3])
    first, last = (score_rows(local.fit(rows, algorithm), values) for rows in (values, values[::-1]))
    np.testing.assert_allclose(first, last, rtol=1e-9)
    expected = score_rows(local.fit(values[1:], covey.KMeans(2)), values[1:])
    np.testing.assert_allclose(first[1:], expected, rtol=1e-9)


def test_noise_between_two_clusters_scores_highest(local):
    values = np.vstack([make_two_blobs(), [[20, 20, 20]]])
    model = local.fit(values, covey.Dbscan(eps=3, min_points=5))
    scores = score_rows(model, values)
    assert (model.labels[-1], scores.argmax()) == (-1, 200)
    assert 7 < scores[-1] < 12


def test_rows_are_scored_against_the_table_if_each_is_a_cluster(local):
    values = np.vstack([make_two_blobs(), [[10, 10, 5000]]])
    scores = score_rows(local.fit(values, covey.Dbscan(eps=1e-6, min_points=1)), values)
    assert scores[:-1].max() < 3 < scores[-1]


def test_rare_flag_scores_like_a_rare_category(local):
    values, is_rare = make_two_blobs(), np.arange(200) < 4
    flag_scores, category_scores = (
        score_rows(local.fit(table, covey.KMeans(2)), table)
        for column in (is_rare.astype(float), np.where(is_rare, "rare", "common"))
        for table in [pd.DataFrame(values, columns=list("abc")).assign(d=column)]
    )
    np.testing.assert_allclose(flag_scores, category_scores)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_update_has_the_statistics_of_all_rows(local, scale):
    table = pd.DataFrame(make_two_blobs(), columns=list("abc")).assign(plan=np.resize(["basic", "pro"], 200))
    table.loc[5, "b"], table.loc[199, "plan"] = np.nan, "new"
    updated = local.fit(table[:-2], covey.Cobweb(), scale=scale).update(table[-2:])
    expected = local.fit(table, covey.Cobweb(), scale=scale)
    assert updated.profile.sizes.tolist() == [100, 100]
    np.testing.assert_allclose(updated.profile.effects, expected.profile.effects, atol=1e-9)
    np.testing.assert_allclose(score_rows(updated, table), score_rows(expected, table), rtol=1e-6)


def test_update_keeps_the_skew_of_earlier_rows(local):
    values = np.random.default_rng(4).lognormal(5, 1, (1000, 4))
    updated = local.fit(values[:-2], covey.Cobweb()).update(values[-2:])
    assert (score_rows(updated, values) > 3).mean() < 0.02
