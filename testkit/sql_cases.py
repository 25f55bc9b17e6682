"""Models and tables on which exported SQL must equal Predict, in any database."""

import functools

import numpy as np
import pandas as pd

import covey

CATEGORIES = ["it's", 'a "b"', "back\\slash\\", "two\nlines", "'); DROP TABLE t; --", "Zürich", "%s"]
SPEND, PLAN = 'spend "net"\\', "plan's\ntype"
NUMERIC_COLUMNS = [SPEND, "visits", "Left tail"]


def make_customers(seed, row_count=300, has_missing=True):
    """Three segments, in columns of every type. Any seed but 0 adds an unseen category and new spellings."""
    random = np.random.default_rng(seed)
    segment = random.integers(0, 3, row_count)
    table = pd.DataFrame(
        {
            SPEND: random.lognormal(2 + segment, 0.8),
            "visits": random.poisson(3 + 4 * segment) * 100_000,  # its square overflows a 32-bit integer
            "Left tail": -random.lognormal(segment * 0.5, 1),
            PLAN: np.array(CATEGORIES, object)[(2 * segment + random.integers(0, 3, row_count)) % 7],
            "region": np.array(["north", "South", "EAST"], object)[
                (segment + random.poisson(0.5, row_count)) % 3
            ],
            "active": random.random(row_count) < 0.2 + 0.3 * segment,
            "member": np.where(random.random(row_count) < 0.8 - 0.3 * segment, "Yes", "No").astype(object),
            "senior": random.integers(0, 2, row_count),
        }
    )
    if seed:
        table.loc[::7, PLAN] = "unseen"
        table.loc[1::5, "region"] = random.choice([" NORTH ", "south.", "East"], len(table[1::5]))
    for column in (SPEND, PLAN, "member", "region") * has_missing:
        table.loc[random.random(row_count) < 0.05, column] = "n/a" if column == "region" else None
    return table


def _make_customer_case(algorithm, scale, missing, columns=None):
    tables = [make_customers(seed) for seed in (0, 1)]
    return (
        algorithm,
        {"scale": scale, "missing": missing},
        *(table[columns or table.columns] for table in tables),
    )


def _make_table_case(algorithm, values):
    table = pd.DataFrame(values).add_prefix("x")
    return algorithm, {}, table[::2], table


def make_cases():
    """Return (algorithm, options of the fit, training table, new table), by name."""
    random = np.random.default_rng(0)
    grid = random.integers(0, 5, (300, 3))  # many rows are equally far from two centers
    coordinates = random.uniform([-90, -180], [90, 180], (300, 2))
    return {
        "kmeans": _make_customer_case(covey.KMeans(4), "standard", "impute"),
        "kmeans-auto": _make_customer_case(covey.KMeans(5), "auto", "impute"),
        "kmeans-skip": _make_customer_case(covey.KMeans(4), "robust", "skip"),
        "kmeans-one": _make_customer_case(covey.KMeans(1), None, "skip"),
        "kmeans-unscaled": _make_customer_case(covey.KMeans(3), None, "impute", NUMERIC_COLUMNS),
        "kmeans-cosine": _make_customer_case(covey.KMeans(4, metric="cosine"), "standard", "impute"),
        "kmeans-hamming": _make_customer_case(covey.KMeans(4, metric="hamming"), None, None),
        "kmeans-wide": _make_table_case(covey.KMeans(2), random.normal(size=(40, 130))),
        "bisecting": _make_customer_case(covey.BisectingKMeans(9), "minmax", "impute"),
        "kmedoids-ties": _make_table_case(covey.KMedoids(6), grid),
        "kmedoids-manhattan-ties": _make_table_case(covey.KMedoids(6, metric="manhattan"), grid),
        "kmedoids-cosine": _make_customer_case(covey.KMedoids(4, metric="cosine"), "auto", "skip"),
        "kmedoids-hamming": _make_customer_case(covey.KMedoids(4, metric="hamming"), None, "impute"),
        "kmedoids-gower": _make_customer_case(covey.KMedoids(4, metric="gower"), None, None),
        "kmedoids-haversine": _make_table_case(covey.KMedoids(5, metric="haversine"), coordinates),
        **{
            f"mixture-{covariance}": _make_customer_case(
                covey.GaussianMixture(3, covariance=covariance), "auto", "impute"
            )
            for covariance in ("full", "tied", "diag", "spherical")
        },
        "mixed": _make_customer_case(covey.MixedMixture(3), "auto", None),
        "mixed-discrete": _make_customer_case(covey.MixedMixture(3), None, None, [PLAN, "region", "active"]),
        "auto-boxes": (covey.Auto(), {}, make_boxes(0), make_boxes(1)),
        "auto-half-spaces": (covey.Auto(), {}, make_elongated_groups(0), make_elongated_groups(1)),
    }


def make_boxes(seed):
    """Two overlapping boxes, one with a category, and a line, among uniform rows with missing values."""
    random = np.random.default_rng(seed)
    values, kinds = random.random((1500, 6)), random.choice(CATEGORIES, 1500).astype(object)
    values[:300, :2] = random.normal(0.3, 0.02, (300, 2))
    values[200:500, 2:4] = random.normal(0.7, 0.02, (300, 2))
    values[600:1100, 4] = values[600:1100, 5] + random.normal(0, 0.005, 500)
    values[random.random(values.shape) < 0.02], kinds[:300] = np.nan, CATEGORIES[0]
    return pd.DataFrame(values).add_prefix("x").assign(constant=1.0, kind=kinds)


def make_elongated_groups(seed):
    """Two groups that only a combination of many columns separates."""
    random = np.random.default_rng(seed)
    group = random.integers(0, 2, (800, 1))
    values = np.exp(0.4 * (random.normal(size=(800, 16)) + 1.6 * group)) * np.resize([1, -1], 16)
    values[random.random(values.shape) < 0.02] = np.nan
    kinds = np.where(random.random(800) < 0.2 + 0.6 * group[:, 0], "left", "right")
    return pd.DataFrame(values).add_prefix("x").assign(kind=kinds)


CASES = make_cases()


@functools.cache
def _export_case(name):
    algorithm, options, training, _ = CASES[name]
    with covey.Client.local() as client:
        if isinstance(algorithm, covey.Auto):
            return client.export_model(client.search_subspaces(training, algorithm, store=True, **options))
        return client.export_model(client.fit(training, algorithm, **options))


def fit_case(client, name):
    """Return the case's stored model, and its training and new rows in one table."""
    return client.import_model(_export_case(name)), pd.concat(CASES[name][2:], ignore_index=True)
