"""Weighted scores, against repeated rows and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from covey.errors import InvalidArgument
from covey_service.evaluation.internal import CENTROID_SCORES
from covey_service.evaluation.scores import compute_scores
from covey_service.neighbors.metrics import METRIC_CODES
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext

RANDOM = np.random.default_rng(0)
LABELS, TRUTH, WEIGHTS = RANDOM.integers(-1, 4, 900), RANDOM.integers(0, 3, 900), RANDOM.integers(0, 4, 900)
LABELS[:3], WEIGHTS[:3] = [7, 8, 9], [0, 1, 3]  # single-row clusters
VALUES = (RANDOM.normal(size=(900, 2)) + LABELS[:, None]).round(1) + 0.05
REPEATED_ROWS = np.repeat(np.arange(900), WEIGHTS)


def score_rows(rows=slice(None), weights=None, metric="euclidean"):
    data = Features.from_numeric(VALUES[rows])
    return compute_scores(data, LABELS[rows], TRUTH[rows], (), metric, ExecutionContext(), weights=weights)


@pytest.mark.parametrize("metric", METRIC_CODES)
def test_integer_weights_equal_repeated_rows(metric):
    actual, expected = score_rows(weights=WEIGHTS, metric=metric), score_rows(REPEATED_ROWS, metric=metric)
    assert actual.values == pytest.approx(expected.values)
    assert actual.undefined == expected.undefined
    assert set(actual.undefined) == set(
        CENTROID_SCORES if metric in ("hamming", "gower", "haversine") else ()
    )
    assert actual.noise_share == pytest.approx(expected.noise_share)
    assert np.isnan(actual.details["row_silhouettes"][WEIGHTS == 0]).all()
    for name, expected_detail in expected.details.items():
        rows = REPEATED_ROWS if name == "row_silhouettes" else slice(None)
        assert_allclose(actual.details[name][rows], expected_detail, atol=1e-9)


def test_integer_weights_match_scikit_learn():
    actual, rows = score_rows(weights=WEIGHTS).values, REPEATED_ROWS
    assert actual["ari"] == pytest.approx(metrics.adjusted_rand_score(TRUTH[rows], LABELS[rows]))
    assert actual["ami"] == pytest.approx(metrics.adjusted_mutual_info_score(TRUTH[rows], LABELS[rows]))
    rows = rows[LABELS[rows] >= 0]
    for name in ("silhouette", "davies_bouldin", "calinski_harabasz"):
        assert actual[name] == pytest.approx(getattr(metrics, f"{name}_score")(VALUES[rows], LABELS[rows]))


@pytest.mark.parametrize(
    ("factor", "undefined_names"), [(0.5, ()), (1e20, ()), (1e-6, ("silhouette", "calinski_harabasz"))]
)
def test_scaled_weights_keep_scale_invariant_scores(factor, undefined_names):
    actual, expected = score_rows(weights=WEIGHTS * factor), score_rows(weights=WEIGHTS)
    assert set(actual.undefined) == {"ari", "ami", "pair_f1", *undefined_names}
    for name in ("dunn", "davies_bouldin", "purity", "nmi"):
        assert actual.values[name] == pytest.approx(expected.values[name])
    assert actual.values["inertia"] == pytest.approx(expected.values["inertia"] * factor)


@pytest.mark.parametrize("weights", [np.zeros(900), np.ones(3), -np.ones(900), np.full(900, np.nan)])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(InvalidArgument, match="weights"):
        score_rows(weights=weights)
