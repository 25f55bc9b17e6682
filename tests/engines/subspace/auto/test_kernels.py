import numpy as np
import pytest
from scipy.stats import chi2_contingency, multivariate_normal, norm

from covey_service.engines.subspace.auto.binning import bin_table
from covey_service.engines.subspace.auto.boxes import (
    Box,
    compute_squared_radius,
    find_members,
    fit_other_columns,
)
from covey_service.engines.subspace.auto.cluster_set import ClusterSet, create_box_cluster
from covey_service.engines.subspace.auto.copula import (
    ANGLE_STEPS,
    GRID_STEPS,
    GaussianCopula,
    tabulate_copulas,
)
from covey_service.engines.subspace.auto.regions import Region, compute_region_mask
from covey_service.engines.subspace.auto.seeds import scan_pairs
from covey_service.engines.subspace.auto.splits import find_deepest_valley
from testkit import correlated, planted
from tests.reference import auto as reference


def bin_numeric_table(values, execution):
    return bin_table(values, np.zeros(values.shape[1], bool), 0, execution)


def make_random_box(rng, table, size):
    columns = np.sort(rng.choice(table.codes.shape[1], size, replace=False))
    counts = table.bins.counts[columns]
    lows, highs = rng.integers(counts // 4), counts - 1 - rng.integers(counts // 4)
    return Box(columns, lows, highs, rng.normal(0, 0.1, size), rng.uniform(0.05, 0.3, size))


@pytest.mark.parametrize("name", planted.NULLS)
def test_bins_hold_the_rows_between_their_edges(name, execution):
    scaled, table = bin_numeric_table(planted.NULLS[name](np.random.default_rng(1), (3000, 6)), execution)
    for column, positions in enumerate(scaled.get_positions(slice(None), np.arange(6))):
        count, codes = table.bins.counts[column], table.codes[:, column].astype(int)
        edges = table.bins.edges[column]
        assert ((edges[codes] <= positions) & (positions <= edges[codes + 1])).all()
        assert np.array_equal(np.bincount(codes), table.bins.row_counts[column, :count])
        assert table.bins.row_counts[column, :count].all()


def test_repeated_records_count_once_but_equal_counts_all_count(execution):
    rng = np.random.default_rng(0)
    assert len(bin_numeric_table(rng.random((200, 5)).repeat(3, axis=0), execution)[0].order) == 200
    assert len(bin_numeric_table(rng.integers(3, size=(600, 2)) * 1.0, execution)[0].order) == 600


@pytest.mark.parametrize("size", [1, 2, 5, 9])
def test_box_members_match_reference(size, execution):
    rng = np.random.default_rng(size)
    values = planted.make_planted_clusters(size)[0]
    values[rng.random(values.shape) < 0.1] = np.nan
    _, table = bin_numeric_table(values, execution)
    box = make_random_box(rng, table, size)
    rows, near_misses = find_members(table, box)
    expected = reference.find_box_rows(table.codes, table.bins.centers, box, compute_squared_radius(size))
    assert len(rows) > 0
    assert np.array_equal(rows, expected[0])
    assert np.array_equal(near_misses, expected[1])


@pytest.mark.parametrize("anchors", [1, 30])
def test_region_mask_matches_reference(anchors, execution):
    rng = np.random.default_rng(anchors)
    values = rng.random((2000, 5))
    values[rng.random(values.shape) < 0.1] = np.nan
    scale = bin_numeric_table(values, execution)[0].scale
    bound = np.full(3, 0.4)
    region = Region(
        np.array([0, 2, 3]), -bound, bound, rng.uniform(0.1, 0.3, 3), rng.normal(0, 0.2, (anchors, 3))
    )
    expected = reference.find_region_rows((values - scale.origins) / scale.spans, region)
    assert len(expected) > 0
    assert np.array_equal(np.flatnonzero(compute_region_mask(values, scale, region, execution)), expected)


def test_unexplained_histograms_match_reference(execution):
    rng = np.random.default_rng(0)
    _, table = bin_numeric_table(rng.random((500, 6)), execution)
    cluster_set = ClusterSet(table)
    for _ in range(5):
        cluster_set.add(create_box_cluster(table, make_random_box(rng, table, 3)))
    cluster_set.remove(cluster_set.clusters[1])
    assert np.array_equal(
        cluster_set.unexplained, reference.count_unexplained(table.codes, cluster_set.clusters)
    )


def test_the_best_window_scores_its_g_test(execution):
    values, [(columns, _)] = planted.make_planted_clusters(0, columns=6, clusters=1, dimensions=(2, 2))
    _, table = bin_numeric_table(values, execution)
    windows = scan_pairs(table, np.zeros_like(table.codes), np.eye(6), np.ones(6, bool), 1, 0, execution)

    def compute_g_statistic(box):
        selected = table.codes[:, box.columns]
        first, second = ((selected >= box.lows) & (selected <= box.highs)).T
        counts = np.bincount(2 * first + second, minlength=4).reshape(2, 2)
        return chi2_contingency(counts, correction=False, lambda_="log-likelihood").statistic / 2

    assert np.array_equal(windows[0].box.columns, columns)
    assert windows[0].excess - windows[-1].excess == pytest.approx(
        compute_g_statistic(windows[0].box) - compute_g_statistic(windows[-1].box)
    )


def test_fitted_intervals_match_planted_cluster(execution):
    values, [(columns, rows)] = planted.make_planted_clusters(3, clusters=1)
    scaled, table = bin_numeric_table(values, execution)
    fitted = fit_other_columns(
        table, np.flatnonzero(np.isin(scaled.order, rows)).astype(np.int32), columns[:1]
    )
    assert np.array_equal(np.flatnonzero(fitted.evidence > 10), columns[1:])
    spreads = (fitted.intervals.spreads * scaled.scale.spans)[columns[1:]]
    assert spreads == pytest.approx(values[np.ix_(rows, columns[1:])].std(axis=0), rel=0.2)


@pytest.mark.parametrize("angle_index", [5, 32, 50])
def test_tabulated_copulas_match_scipy(angle_index):
    correlation = np.sin((angle_index / ANGLE_STEPS - 1) * np.pi / 2)
    corners = np.array([[8, 20], [32, 32], [60, 11]])
    expected = multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf(
        norm.ppf(corners / GRID_STEPS)
    )
    assert tabulate_copulas()[angle_index][tuple(corners.T)] == pytest.approx(expected, abs=1e-3)


def test_copula_correlation_is_corrected_for_ties_and_missing_values(execution):
    rng = np.random.default_rng(0)
    values = np.round(np.exp(0.3 * correlated.draw_correlated_pair(rng, (2000, 3))) * 3)
    values[rng.random(values.shape) < 0.1] = np.nan
    _, table = bin_numeric_table(values, execution)
    correlations = GaussianCopula(table).estimate_correlations(np.arange(3), np.arange(len(table.codes)))
    assert correlations[0] == pytest.approx([1, 0.9, 0], abs=0.06)


def test_dependence_ratios_match_observed_counts(execution):
    values = correlated.draw_correlated_pair(np.random.default_rng(0), (20_000, 2))
    _, table = bin_numeric_table(values, execution)
    lows, highs = table.bins.counts * 2 // 3, table.bins.counts - 1
    is_inside = table.codes >= lows
    ratios = GaussianCopula(table).compute_dependence_ratios(np.arange(2), lows, highs, np.arange(20_000))
    assert ratios.prod() == pytest.approx(
        is_inside.all(axis=1).mean() / is_inside.mean(axis=0).prod(), rel=0.05
    )


def test_valley_is_at_the_density_minimum_of_a_mixture():
    quantiles = norm.ppf(np.arange(1, 1000) / 1000)
    valley = find_deepest_valley(np.concatenate([quantiles, quantiles + 4]), 0.0, 10)
    assert valley.position == pytest.approx(2, abs=0.1)
    assert valley.evidence > 20
    assert find_deepest_valley(np.exp(quantiles / 2), 0.0, 10).evidence == 0
