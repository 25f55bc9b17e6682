"""Complete and average linkage in linear memory, against the linkages' definitions and SciPy."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

from covey.errors import Cancelled
from covey_service.engines.agglomerative import AgglomerativeEngine, bounded_search, matrix, pair_distances
from covey_service.runtime.execution import ExecutionContext
from testkit import generators, public_data
from tests.engines.agglomerative.test_agglomerative import assert_merges_closest_pairs, fit_linkage_matrix

pytestmark = pytest.mark.parametrize("linkage", ["complete", "average"])


@pytest.fixture
def without_matrix(monkeypatch):
    monkeypatch.setattr(AgglomerativeEngine, "_should_use_matrix", lambda *_: False)


def assert_matches_scipy(values, linkage, **options):
    np.testing.assert_allclose(
        fit_linkage_matrix(values, linkage, **options), hierarchy.linkage(values, linkage), rtol=1e-10
    )


@pytest.mark.usefixtures("without_matrix")
@pytest.mark.parametrize(("column_count", "value_count"), [(1, 40), (2, 7), (3, 4), (3, 10**6), (30, 2)])
def test_every_merge_is_a_closest_pair(linkage, column_count, value_count):
    rng = np.random.default_rng(column_count)
    values = rng.integers(value_count, size=(60, column_count))[rng.integers(60, size=80)] / value_count
    assert_merges_closest_pairs(linkage, values, cdist(values, values), fit_linkage_matrix(values, linkage))


@pytest.mark.usefixtures("without_matrix")
@pytest.mark.parametrize(
    ("row_count", "column_count"), [(2, 1), (3, 2), (33, 3), (1500, 1), (1500, 3), (1000, 9), (500, 43)]
)
@pytest.mark.parametrize("degrees_of_freedom", [1, 100])
def test_agrees_with_scipy(linkage, row_count, column_count, degrees_of_freedom):
    rng = np.random.default_rng(row_count)
    assert_matches_scipy(rng.standard_t(degrees_of_freedom, (row_count, column_count)), linkage)


@pytest.mark.usefixtures("without_matrix")
def test_agrees_with_scipy_on_real_data_with_duplicates(linkage):
    values, _ = public_data.load_matrix("uci/banknote.csv")
    np.testing.assert_allclose(
        fit_linkage_matrix(values, linkage)[:, 2], hierarchy.linkage(values, linkage)[:, 2], atol=1e-9
    )


@pytest.mark.usefixtures("without_matrix")
@pytest.mark.parametrize(("scale", "shift"), [(2.0**-330, 0), (2.0**300, 0), (1, 2.0**36)])
def test_is_exact_at_extreme_magnitudes(linkage, scale, shift):
    values = generators.make_blobs(300, 3, 4) * scale
    values[1:] += shift  # the first row prevents translation to the origin
    assert_matches_scipy(values, linkage)


@pytest.mark.usefixtures("without_matrix")
def test_cache_collisions_do_not_change_the_result(linkage, monkeypatch):
    create_cache = pair_distances.create_cache
    monkeypatch.setattr(pair_distances, "create_cache", lambda _: create_cache(0))
    assert_matches_scipy(generators.make_blobs(1500, 3, 4), linkage)


@pytest.mark.usefixtures("without_matrix")
@pytest.mark.parametrize("column_count", [2, 12])
def test_large_clusters_give_one_result_on_any_thread_count(linkage, column_count, monkeypatch):
    values = generators.make_uniform_noise(2600, column_count, 1)
    values[::2] += 10 * np.ptp(values)
    filled_entries = []

    def record_entry(*arguments, fill_entry=pair_distances.fill_entry):
        filled_entries.append(arguments[3])
        fill_entry(*arguments)

    monkeypatch.setattr(pair_distances, "fill_entry", record_entry)
    serial, parallel = (
        fit_linkage_matrix(values, linkage, execution=ExecutionContext(thread_count))
        for thread_count in (1, 8)
    )
    assert filled_entries
    np.testing.assert_array_equal(serial, parallel)
    np.testing.assert_allclose(serial, hierarchy.linkage(values, linkage), rtol=1e-10)


@pytest.mark.parametrize(
    ("row_count", "column_count", "memory_limit", "expected_module"),
    [
        (1000, 3, 10**9, matrix),
        (4000, 3, 10**9, bounded_search),
        (4000, 7, 10**9, matrix),
        (4000, 7, 5 * 10**7, bounded_search),
    ],
)
def test_method_follows_shape_and_memory_limit(
    linkage, row_count, column_count, memory_limit, expected_module, monkeypatch
):
    def raise_cancelled(*_):
        raise Cancelled("compute_merges was called")

    monkeypatch.setattr(expected_module, "compute_merges", raise_cancelled)
    values = generators.make_blobs(row_count, column_count, 3)
    with pytest.raises(Cancelled, match="compute_merges"):
        fit_linkage_matrix(values, linkage, execution=ExecutionContext(memory_limit=memory_limit))


def test_memory_estimate_is_linear_for_large_tables(linkage):
    engine = AgglomerativeEngine(linkage)
    assert engine.estimate_memory(200_000, 3) < 10**9
    assert engine.estimate_memory(2_000_000, 20) <= 2 * engine.estimate_memory(1_000_000, 20)


def test_stops_when_cancelled_while_merging(linkage):
    class CancelOnMerge(ExecutionContext):
        def raise_if_stopped(self):
            self.cancelled = self.progress.stage == "merging"
            super().raise_if_stopped()

    execution = CancelOnMerge()
    with pytest.raises(Cancelled):
        fit_linkage_matrix(generators.make_blobs(5000, 2, 3), linkage, execution=execution)
    assert execution.progress.pending > 4000
