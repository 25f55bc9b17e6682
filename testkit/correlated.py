"""Seeded tables with correlated columns: unimodal ones, and backgrounds with planted clusters."""

import numpy as np


def draw_factor_model(rng, shape, factor_count=3, noise=0.5):
    """Draw Gaussian columns that are random combinations of `factor_count` factors, plus noise."""
    loadings = rng.normal(size=(factor_count, shape[1]))
    values = rng.normal(size=(shape[0], factor_count)) @ loadings + noise * rng.normal(size=shape)
    return values / values.std(axis=0)


def draw_correlated_pair(rng, shape):
    """Draw independent Gaussian columns, except that the first two have a correlation of 0.9."""
    values = rng.normal(size=shape)
    values[:, 1] = 0.9 * values[:, 0] + 0.19**0.5 * values[:, 1]
    return values


def draw_multivariate_t(rng, shape):
    """Draw a factor model with 3 degrees of freedom, so that columns have outliers in the same rows."""
    return draw_factor_model(rng, shape) / np.sqrt(rng.chisquare(3, (shape[0], 1)) / 3)


UNIMODAL = {
    "correlated pair": draw_correlated_pair,
    "3 factors": draw_factor_model,
    "3 factors, exponentiated": lambda rng, shape: np.exp(draw_factor_model(rng, shape)),
    "3 factors, rounded": lambda rng, shape: np.round(1.5 * draw_factor_model(rng, shape)),
    "3 factors, heavy tails": draw_multivariate_t,
}


def plant_at_quantiles(rng, background, cluster_count):
    """Return a copy of `background` with clusters, and the truth as a list of (columns, rows).

    A cluster has 4 to 8% of the rows and 3 to 5 columns. In each of them its cells are the column's own
    values, at quantiles drawn around one point with a deviation of 0.02.
    """
    values, truth = background.copy(), []
    unused_rows = rng.permutation(len(values))
    for _ in range(cluster_count):
        rows, unused_rows = np.split(unused_rows, [round(len(values) * rng.uniform(0.04, 0.08))])
        columns = np.sort(rng.choice(values.shape[1], rng.integers(3, 6), replace=False))
        for column in columns:
            quantiles = rng.normal(rng.uniform(0.1, 0.9), 0.02, len(rows)).clip(0, 1)
            values[rows, column] = np.quantile(background[:, column], quantiles, method="nearest")
        truth.append((columns, rows))
    return values, truth


def make_factor_clusters(seed, shape=(2000, 20), cluster_count=3):
    rng = np.random.default_rng(seed)
    return plant_at_quantiles(rng, draw_factor_model(rng, shape), cluster_count)


def select_continuous_columns(values):
    """Return the columns in which no value fills over 5% of the rows."""
    max_counts = np.array([np.unique(column, return_counts=True)[1].max() for column in values.T])
    return values[:, max_counts <= 0.05 * len(values)]
