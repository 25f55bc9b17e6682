"""Seeded synthetic tables of shape (rows, columns)."""

import numpy as np

DTYPES = {"f64": np.float64, "f32": np.float32}


def make_labelled_blobs(rows, columns, clusters, dtype=np.float64, seed=0, separation=2.0):
    """Unit Gaussians around centers whose deviation is `separation`, which shrinks in wide tables so that
    the blobs still overlap."""
    random = np.random.default_rng(seed)
    centers = random.normal(0, separation * min(1.0, (8 / columns) ** 0.25), (clusters, columns))
    labels = random.integers(clusters, size=rows)
    return (centers[labels] + random.normal(size=(rows, columns))).astype(dtype), labels


def make_blobs(rows, columns, clusters, dtype=np.float64, seed=0):
    return make_labelled_blobs(rows, columns, clusters, dtype, seed)[0]


def make_separated_blobs(rows, columns, clusters, dtype=np.float64, seed=0):
    return make_labelled_blobs(rows, columns, clusters, dtype, seed, separation=30.0)[0]


def make_uniform_noise(rows, columns, clusters, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).uniform(-3, 3, (rows, columns)).astype(dtype)


def make_duplicated_rows(rows, columns, clusters, dtype=np.float64, seed=0):
    """Blobs in which a row occurs ten times on average."""
    distinct = make_blobs(rows // 10, columns, clusters, dtype, seed)
    return distinct[np.random.default_rng(seed).integers(len(distinct), size=rows)]


def make_latent_classes(rows, numeric_columns, level_counts, clusters, missing_fraction=0.0, seed=0):
    """Return a table of Gaussian columns followed by category codes, and each row's class."""
    random = np.random.default_rng(seed)
    labels = random.integers(clusters, size=rows)
    shape = (clusters, numeric_columns)
    means, deviations = random.normal(size=shape), random.uniform(0.7, 1.3, shape)
    columns = list(random.normal(means[labels], deviations[labels]).T)
    for level_count in level_counts:
        cumulative = random.dirichlet(np.ones(level_count), clusters).cumsum(axis=1)[:, :-1]
        columns.append((random.random((rows, 1)) > cumulative[labels]).sum(axis=1))
    values = np.column_stack(columns).astype(float, order="C")
    values[random.random(values.shape) < missing_fraction] = np.nan
    return values, labels
