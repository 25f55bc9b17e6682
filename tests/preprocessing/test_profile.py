import numpy as np
import pandas as pd
import pytest

from covey_service.preprocessing import column_statistics, moments, profile


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"), [(50, 3, np.float64), (70_000, 8, np.float64), (90, 17, np.float32)]
)
def test_statistics_match_pandas(rows, columns, dtype, execution):
    random = np.random.default_rng(rows)
    values = (random.normal(size=(rows, columns)) + 1e4).astype(dtype)
    values[1:][random.random((rows - 1, columns)) < 0.1] = np.nan
    labels = random.integers(-1, 3, rows)
    categories = np.zeros(columns, np.int64)
    unpartitioned = column_statistics.compute_statistics(values, categories, labels, 3, execution)
    partitions = [
        column_statistics.compute_statistics(values[part], categories, labels[part], 3, execution)
        for part in (slice(20), slice(20, None))
    ]
    frame = pd.DataFrame(values.astype(float))
    groups = [*(frame[labels == label] for label in range(3)), frame]
    for actual in (unpartitioned, column_statistics.merge_statistics(partitions)):
        assert actual.sizes.tolist() == [len(group) for group in groups]
        np.testing.assert_allclose(actual.means, [group.mean() for group in groups])
        np.testing.assert_allclose(actual.variances, [group.var(ddof=0) for group in groups], rtol=1e-6)


def test_profile_selects_the_most_overrepresented_category(execution):
    values = np.array([[0, 0, 0, 1, 0, 1, 1, 2], [1, 1, 1, 1, 3, 3, 3, 3]], float).T.copy()
    labels, categories = np.repeat([0, 1], 4), np.array([3, 0])
    actual = profile.compute_profile(
        column_statistics.compute_statistics(values, categories, labels, 2, execution), categories
    )
    np.testing.assert_allclose(actual["values"], [[0, 1], [1, 3]])
    np.testing.assert_allclose(actual["inside"], [[0.75, 1], [0.5, 3]])
    np.testing.assert_allclose(actual["overall"], [[0.5, 2], [0.375, 2]])
    np.testing.assert_allclose(actual["effects"], [[0.5, -1], [0.125 / np.sqrt(0.375 * 0.625), 1]])


def test_integer_weight_equals_repeating_the_row(execution):
    rng = np.random.default_rng(3)
    values = np.column_stack([rng.lognormal(size=90), rng.integers(0, 3, 90)])
    values[rng.random(values.shape) < 0.1] = np.nan
    categories, labels, repeats = np.array([0, 3]), rng.integers(-1, 3, 90), rng.integers(1, 5, 90)
    weighted = column_statistics.compute_statistics(
        values, categories, labels, 3, execution, weights=repeats.astype(np.float64)
    )
    repeated = column_statistics.compute_statistics(
        values.repeat(repeats, axis=0), categories, labels.repeat(repeats), 3, execution
    )
    restored = column_statistics.ColumnStatistics.from_state(weighted.to_state(), 2)
    for name, expected in repeated.to_state().items():
        np.testing.assert_allclose(restored.to_state()[name], expected, err_msg=name)
    for name, expected in profile.compute_profile(repeated, categories).items():
        np.testing.assert_allclose(
            profile.compute_profile(weighted, categories)[name], expected, err_msg=name
        )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_log_sums_match_brute_force_and_merge_across_partitions(dtype, execution):
    rng = np.random.default_rng(5)
    values = rng.lognormal(2, 3, (400, 9)) * rng.choice([-1, 0, 1, 1, np.nan], (400, 9))
    values, labels, categories = values.astype(dtype), rng.integers(-1, 2, 400), np.zeros(9, np.int64)
    is_nonzero = np.abs(values) > 0
    logs = np.where(is_nonzero, moments.approximate_log(values), 0)
    assert np.abs(logs[is_nonzero] - np.log(np.abs(values[is_nonzero]))).max() < 0.06
    terms = np.array([is_nonzero, np.sign(np.nan_to_num(values)), logs, logs**2, logs**3], np.float64)
    expected = np.stack([terms[:, rows].sum(axis=1) for rows in (labels == 0, labels == 1, labels < 2)], 1)
    whole, *partitions = (
        column_statistics.compute_statistics(values[rows], categories, labels[rows], 2, execution)
        for rows in (slice(None), slice(150), slice(150, None))
    )
    for actual in (whole, column_statistics.merge_statistics(partitions)):
        np.testing.assert_allclose(actual.log_sums, expected)


def test_extreme_first_row_does_not_round_away_other_clusters_variance(execution):
    values = np.append(1e15, np.random.default_rng(0).normal(size=99))[:, None]
    labels = np.append(1, np.zeros(99, np.int64))
    statistics = column_statistics.compute_statistics(values, np.zeros(1, np.int64), labels, 2, execution)
    np.testing.assert_allclose(statistics.variances[:, 0], [values[1:].var(), 0, values.var()])
