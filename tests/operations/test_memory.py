"""A call allocates no more than it has reserved, or is refused before it allocates."""

import tracemalloc

import numpy as np
import pytest

import covey
from covey_service.runtime import resource_limits
from covey_service.scheduling.admission import AdmissionController

WORK_BYTES = 96 << 20
UNTRACKED_BYTES = 1 << 20


@pytest.fixture
def small_client(monkeypatch):
    monkeypatch.setattr(resource_limits, "get_memory_limit", lambda: WORK_BYTES * 4 // 3)
    with covey.Client.local() as client:
        yield client


@pytest.fixture
def run_within_reservation(monkeypatch):
    """Return a function that runs a call, and asserts that its peak allocation was reserved."""
    reserved_bytes, release_memory = [], AdmissionController.release_memory

    def record_release(admission, claim):
        reserved_bytes.append(admission.memory.total)
        release_memory(admission, claim)

    monkeypatch.setattr(AdmissionController, "release_memory", record_release)

    def measure_call(call):
        reserved_bytes[:] = [0]
        tracemalloc.start()
        try:
            return call()
        finally:
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak_bytes <= max(reserved_bytes) + UNTRACKED_BYTES <= WORK_BYTES + UNTRACKED_BYTES

    return measure_call


def test_predict_of_a_search_with_many_clusters(small_client, run_within_reservation):
    rng = np.random.default_rng(0)
    search = small_client.search_subspaces(
        rng.random((30, 8)), covey.Subclu(5, 3), redundant=True, store=True
    )
    assert search.cluster_count == 255
    search.predict(rng.random((2, 8)))
    rows = rng.random((60_000, 8))
    prediction = run_within_reservation(lambda: search.predict(rows[:5000]))
    assert [len(clusters) for clusters in prediction.memberships] == [255] * 5000
    with pytest.raises(covey.ResourceExhausted) as raised:
        run_within_reservation(lambda: search.predict(rows))
    assert raised.value.reason == covey.Reason.MEMORY_LIMIT


@pytest.mark.parametrize("outlier_scores", [False, True])
@pytest.mark.parametrize(
    "algorithm",
    [
        covey.KMeans(3, metric="cosine"),
        covey.KMedoids(3, metric="cosine"),
        covey.Agglomerative("average", k=3, metric="cosine"),
        covey.GaussianMixture(3),
        covey.Dbscan(9, 3),
    ],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_predict_of_float32_rows(small_client, run_within_reservation, algorithm, outlier_scores):
    rows = np.random.default_rng(0).normal(size=(20_000, 64)).astype(np.float32)
    model = small_client.fit(rows[:200], algorithm)
    model.predict(rows[:200])
    prediction = run_within_reservation(lambda: model.predict(rows, outlier_scores=outlier_scores))
    assert len(prediction.labels) == len(rows)


def test_dbscan_where_every_row_is_a_cluster(small_client, run_within_reservation):
    rows, algorithm = np.random.default_rng(0).random((200_000, 2)), covey.Dbscan(1e-9, 1)
    small_client.fit(rows[:100], algorithm)
    model = run_within_reservation(lambda: small_client.fit(rows[:50_000], algorithm, name="stored"))
    assert model.info.clusters == 50_000
    with pytest.raises(covey.ResourceExhausted) as raised:
        run_within_reservation(lambda: small_client.fit(rows, algorithm))
    assert raised.value.reason == covey.Reason.MEMORY_LIMIT
