"""Seeded tables with known subspace clusters, and tables with none.

A case takes a seed and returns the values and the truth: a list of (columns, rows).
"""

from functools import partial

import numpy as np


def make_planted_clusters(
    seed, rows=2000, columns=20, clusters=5, dimensions=(3, 8), sizes=(0.05, 0.12), spreads=(0.01, 0.025),
    uniform=False, overlap=0.0, background=None,
):  # fmt: skip
    """Clusters in noise on the unit cube. Each takes the fraction `overlap` of its rows from the last."""
    rng = np.random.default_rng(seed)
    values = background(rng, (rows, columns)) if background else rng.random((rows, columns))
    unused, truth = rng.permutation(rows), []
    for _ in range(clusters):
        size = round(rows * rng.uniform(*sizes))
        shared, free_columns = np.empty(0, int), np.arange(columns)
        if overlap and truth:
            shared = truth[-1][1][-round(overlap * min(size, len(truth[-1][1]))) :]
            free_columns = np.setdiff1d(free_columns, truth[-1][0])
        selected, unused = np.split(unused, [size - len(shared)])
        members = np.concatenate([shared, selected])
        subspace = np.sort(rng.choice(free_columns, rng.integers(dimensions[0], dimensions[1] + 1), False))
        shape = (len(members), len(subspace))
        offsets = rng.uniform(-(3**0.5), 3**0.5, shape) if uniform else rng.normal(size=shape)
        spread = rng.uniform(*spreads) * rng.uniform(0.8, 1.25, len(subspace))
        values[np.ix_(members, subspace)] = rng.uniform(0.1, 0.9, len(subspace)) + spread * offsets
        truth.append((subspace, members))
    return values, truth


def make_nested(seed):
    """Half of each cluster's rows are concentrated in one to three more columns."""
    values, truth = make_planted_clusters(seed, clusters=3, dimensions=(3, 6), sizes=(0.12, 0.2))
    rng = np.random.default_rng([seed, 1])
    for columns, rows in list(truth):
        extra_columns = rng.choice(np.setdiff1d(np.arange(20), columns), rng.integers(1, 4), False)
        inner = rows[: len(rows) // 2]
        values[np.ix_(inner, extra_columns)] = rng.normal(
            rng.uniform(0.1, 0.9, len(extra_columns)), 0.015, (len(inner), len(extra_columns))
        )
        truth.append((np.union1d(columns, extra_columns), inner))
    return values, truth


def make_warped(seed):
    """Every column, clusters and all, is stretched so that its top is 400 times as sparse as its bottom."""
    values, truth = make_planted_clusters(seed)
    return np.exp(6 * values), truth


def make_rounded(seed, levels):
    values, truth = make_planted_clusters(seed, dimensions=(4, 8))
    return np.round(values * levels), truth


def make_duplicated(seed):
    """A third of the rows are repeated up to six times."""
    values, truth = make_planted_clusters(seed, rows=1500)
    rng = np.random.default_rng([seed, 1])
    source_rows = np.repeat(np.arange(1500), np.where(rng.random(1500) < 1 / 3, rng.integers(2, 7, 1500), 1))
    return values[source_rows], [
        (columns, np.flatnonzero(np.isin(source_rows, rows))) for columns, rows in truth
    ]


def make_outliers(seed):
    """Twenty rows, and a cell in a thousand, are up to a million times out of range."""
    values, truth = make_planted_clusters(seed)
    rng = np.random.default_rng([seed, 1])
    is_outlier = rng.random(values.shape) < 0.001
    is_outlier[rng.choice(len(values), 20)] = True
    values[is_outlier] = rng.choice([-1, 1], is_outlier.sum()) * 10 ** rng.uniform(1, 6, is_outlier.sum())
    return values, [
        (columns, rows[~is_outlier[np.ix_(rows, columns)].any(axis=1)]) for columns, rows in truth
    ]


def make_separated_blobs(seed, rows, columns, clusters, min_distance=7.0):
    """Unit Gaussians in every column, at least `min_distance` from each other, and no noise."""
    rng = np.random.default_rng(seed)
    while True:
        centers = rng.uniform(-1, 1, (clusters, columns)) * max(10, 5 * clusters ** (1.4 / columns))
        distances = np.linalg.norm(centers[:, None] - centers, axis=2)[np.triu_indices(clusters, 1)]
        if distances.min() >= min_distance:
            break
    labels = rng.integers(clusters, size=rows)
    values = centers[labels] + rng.normal(size=(rows, columns))
    return values, [(np.arange(columns), np.flatnonzero(labels == label)) for label in range(clusters)]


CURVES = {
    "line": lambda t: [0.1 + 0.8 * t, 0.2 + 0.6 * t],
    "ring": lambda t: [0.5 + 0.3 * np.cos(2 * np.pi * t), 0.5 + 0.3 * np.sin(2 * np.pi * t)],
    "arc": lambda t: [0.5 + 0.35 * np.cos(np.pi * t), 0.3 + 0.35 * np.sin(np.pi * t)],
    "wave": lambda t: [0.05 + 0.9 * t, 0.5 + 0.25 * np.sin(2 * np.pi * t)],
    "helix": lambda t: [0.5 + 0.3 * np.cos(8 * t), 0.5 + 0.3 * np.sin(8 * t), 0.1 + 0.8 * t],
    "diagonal": lambda t: [0.1 + 0.8 * t, 0.9 - 0.7 * t, 0.3 + 0.5 * t, 0.8 - 0.5 * t, 0.2 + 0.6 * t],
}


def make_curve(seed, name, rows=2000, size=600, columns=8, thickness=0.012, background=None):
    rng = np.random.default_rng(seed)
    values = background(rng, (rows, columns)) if background else rng.random((rows, columns))
    points = np.column_stack(CURVES[name](rng.random(size)))
    subspace = np.sort(rng.choice(columns, points.shape[1], False))
    values[:size, subspace] = points + rng.normal(0, thickness, points.shape)
    return values, [(subspace, np.arange(size))]


def make_slanted(seed):
    """A Gaussian ten times as long as it is thick, at an angle to its three columns."""
    rng = np.random.default_rng(seed)
    values = rng.random((2000, 10))
    axis = rng.choice([-1, 1], 3) * rng.uniform(0.4, 0.7, 3)
    values[:400, :3] = 0.5 + rng.normal(0, 0.12, (400, 1)) * axis + rng.normal(0, 0.012, (400, 3))
    return values, [(np.arange(3), np.arange(400))]


def draw_log_normal(rng, shape):
    return rng.lognormal(-1.5, 0.9, shape)


CASES = {
    "Gaussian clusters": make_planted_clusters,
    "uniform clusters": partial(make_planted_clusters, uniform=True),
    "unequal sizes and spreads": partial(
        make_planted_clusters, rows=4000, clusters=4, sizes=(0.01, 0.24), spreads=(0.003, 0.05)
    ),
    "wide clusters": partial(make_planted_clusters, dimensions=(5, 10), spreads=(0.05, 0.08)),
    "two columns each": partial(make_planted_clusters, dimensions=(2, 2), columns=10),
    "one column each": partial(
        make_planted_clusters, dimensions=(1, 1), clusters=2, sizes=(0.2, 0.3), spreads=(0.002, 0.006)
    ),
    "one cluster in most rows": partial(make_planted_clusters, clusters=1, sizes=(0.6, 0.9)),
    "20 clusters in 12 columns": partial(
        make_planted_clusters, rows=5000, columns=12, clusters=20, sizes=(0.03, 0.05)
    ),
    "overlapping rows": partial(make_planted_clusters, overlap=0.4),
    "nested clusters": make_nested,
    "2 to 10 columns of 200": partial(make_planted_clusters, columns=200, dimensions=(2, 10)),
    "40 columns of 50": partial(
        make_planted_clusters, columns=50, clusters=3, dimensions=(40, 40), sizes=(0.02, 0.1)
    ),
    "100 rows in 50,000": partial(
        make_planted_clusters,
        rows=50_000,
        clusters=3,
        dimensions=(5, 8),
        sizes=(0.002, 0.002),
        spreads=(0.005, 0.012),
    ),
    "normal background": partial(
        make_planted_clusters, background=lambda rng, shape: rng.normal(0.5, 0.17, shape)
    ),
    "log-normal background": partial(make_planted_clusters, background=draw_log_normal),
    "exponential background": partial(
        make_planted_clusters, background=lambda rng, shape: rng.exponential(0.2, shape)
    ),
    "stretched columns": make_warped,
    "rounded to 50 levels": partial(make_rounded, levels=50),
    "rounded to 10 levels": partial(make_rounded, levels=10),
    "duplicate rows": make_duplicated,
    "wild outliers": make_outliers,
    "150 rows": partial(
        make_planted_clusters, rows=150, columns=8, clusters=2, dimensions=(2, 4), sizes=(0.15, 0.3)
    ),
    "200 rows": partial(
        make_planted_clusters, rows=200, columns=12, clusters=3, dimensions=(3, 5), sizes=(0.1, 0.2)
    ),
    "3 blobs, 2 columns": partial(make_separated_blobs, rows=300, columns=2, clusters=3),
    "8 blobs, 2 columns": partial(make_separated_blobs, rows=2000, columns=2, clusters=8),
    "5 blobs, 10 columns": partial(make_separated_blobs, rows=1000, columns=10, clusters=5),
    **{name: partial(make_curve, name=name) for name in CURVES},
    "line on a log-normal background": partial(make_curve, name="line", background=draw_log_normal),
    "slanted Gaussian": make_slanted,
}

# Independent columns with one mode each.
NULLS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "normal": lambda rng, shape: rng.normal(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(0, rng.uniform(0.5, 2, shape[1]), shape),
    "small counts": lambda rng, shape: rng.poisson(rng.uniform(0.5, 6, shape[1]), shape) * 1.0,
    "heavy tails": lambda rng, shape: rng.standard_t(2, shape),
    "rounded normal": lambda rng, shape: np.round(rng.normal(size=shape), 1),
    "duplicate rows": lambda rng, shape: rng.random(shape)[rng.integers(shape[0] // 4, size=shape[0])],
}
