"""`sample_weight` through the service, in local mode and over gRPC."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import covey
from testkit.generators import make_labelled_blobs
from testkit.samples import is_same_partition

VALUES, TRUTH = make_labelled_blobs(240, 3, 3, separation=4)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(VALUES))
REPEATED_ROWS = np.repeat(np.arange(len(VALUES)), WEIGHTS)
WEIGHTED_ALGORITHMS = [
    covey.KMeans(3),
    covey.BisectingKMeans(3),
    covey.KMedoids(3),
    covey.GaussianMixture(3),
    covey.MixedMixture(3),
    covey.Dbscan(0.3, 6),
    covey.Hdbscan(15),
    covey.Agglomerative("ward", k=4),
]


@pytest.mark.parametrize("scale", [None, "standard", "robust"])
@pytest.mark.parametrize("algorithm", WEIGHTED_ALGORITHMS, ids=lambda algorithm: algorithm.kind)
def test_integer_weights_equal_repeated_rows(client, algorithm, scale):
    weighted = client.fit(VALUES, algorithm, scale=scale, sample_weight=WEIGHTS)
    repeated = client.fit(VALUES[REPEATED_ROWS], algorithm, scale=scale)
    assert is_same_partition(weighted.labels[REPEATED_ROWS], repeated.labels)
    weighted_order, repeated_order = (
        np.argsort(model.profile.inside[:, 0]) for model in (weighted, repeated)
    )
    assert_allclose(weighted.profile.sizes[weighted_order], repeated.profile.sizes[repeated_order])
    assert_allclose(weighted.profile.effects[weighted_order], repeated.profile.effects[repeated_order])
    for actual, expected in ((weighted.inertia, repeated.inertia), (weighted.bic, repeated.bic)):
        assert actual == (None if expected is None else pytest.approx(expected, rel=1e-4))


@pytest.mark.parametrize("algorithm", WEIGHTED_ALGORITHMS, ids=lambda algorithm: algorithm.kind)
def test_rows_of_weight_zero_get_predicted_labels(local, algorithm):
    model = local.fit(VALUES, algorithm, sample_weight=WEIGHTS)
    assert_array_equal(model.labels[WEIGHTS == 0], model.predict(VALUES[WEIGHTS == 0]).labels)
    imported = local.import_model(local.export_model(model))
    assert_array_equal(imported.predict(VALUES).labels, model.predict(VALUES).labels)


@pytest.mark.parametrize("has_table", [True, False])
def test_weighted_scores_equal_those_of_repeated_rows(client, has_table):
    labels = np.random.default_rng(2).integers(-1, 3, len(VALUES))
    weighted = client.evaluate(VALUES if has_table else None, labels, truth=TRUTH, sample_weight=WEIGHTS)
    repeated = client.evaluate(
        VALUES[REPEATED_ROWS] if has_table else None, labels[REPEATED_ROWS], truth=TRUTH[REPEATED_ROWS]
    )
    assert dict(weighted) == pytest.approx(dict(repeated))
    assert weighted.noise_share == pytest.approx(repeated.noise_share)


def test_select_k_and_jobs_use_weights(client):
    job = client.start_select_k(VALUES, covey.KMeans(), [2, 3], sample_weight=WEIGHTS)
    repeated = client.select_k(VALUES[REPEATED_ROWS], covey.KMeans(), [2, 3])
    assert dict(client.job_result(job).scores[3]) == pytest.approx(dict(repeated.scores[3]))


@pytest.mark.parametrize(
    ("weights", "message", "row"),
    [
        ([1, -1, 1], "not negative", 1),
        ([1, 1, np.inf], "finite", 2),
        ([None, 1, 1], "finite", 0),
        (np.ma.masked_equal([1, 2, 1], 2), "finite", 1),
        ([0, 0, 0], "0 in every row", None),
        ([1, 1], "each of the 3 rows", None),
        ([], "each of the 3 rows", None),
        (["a", "b", "c"], "one number a row", None),
    ],
)
def test_invalid_weights_are_rejected(client, weights, message, row):
    with pytest.raises(covey.InvalidArgument, match=message) as raised:
        client.fit(VALUES[:3], covey.KMeans(2), sample_weight=weights)
    assert (raised.value.parameter, raised.value.row) == ("sample_weight", row)


@pytest.mark.parametrize("algorithm", [covey.Cobweb(), covey.Spectral(3)])
def test_algorithm_without_weights_rejects_them(client, algorithm):
    with pytest.raises(covey.InvalidArgument, match="cannot use sample_weight"):
        client.fit(VALUES, algorithm, sample_weight=WEIGHTS)


def test_haversine_rejects_scaling(client):
    with pytest.raises(covey.InvalidArgument, match="haversine") as raised:
        client.fit(VALUES[:, :2], covey.KMedoids(2, metric="haversine"), scale="standard")
    assert raised.value.parameter == "scale"


def test_contingency_keeps_fractional_weights(client):
    scores = client.evaluate(None, [0, 0, 1], truth=[0, 1, 1], sample_weight=[0.5, 0.25, 1.5])
    assert scores.contingency.counts.tolist() == [[0.5, 0.25], [0, 1.5]]
