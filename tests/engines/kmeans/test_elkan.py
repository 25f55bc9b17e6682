"""`ElkanSolver` and its quantized bounds against brute force, `HamerlySolver` and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from sklearn import cluster

from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.kmeans.elkan import ElkanSolver
from covey_service.engines.kmeans.hamerly import HamerlySolver
from covey_service.engines.kmeans.lloyd import IterationOptions
from covey_service.engines.kmeans.row_view import create_row_view, take_rows
from covey_service.engines.kmeans.solver_choice import estimate_elkan_bytes
from covey_service.engines.kmeans.unit_rows import create_metric_view
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit.embeddings import load_clip_embeddings, make_embeddings
from tests.reference import kmeans as reference

TRANSFORMS = {
    "identity": lambda values: values,
    "float32": lambda values: values.astype(np.float32),
    "ties": lambda values: np.round(values * np.sqrt(values.shape[1])),
    "far from the origin": lambda values: values + 1.7e9,
    "tiny": lambda values: values * 1e-90,
    "huge": lambda values: values * 1e90,
    "two distant groups": lambda values: values + 1e4 * (np.arange(len(values)) % 2)[:, None],
    "mixed magnitudes": lambda values: values * 10.0 ** (np.arange(len(values)) % 61 - 30)[:, None],
    "mostly zeros": lambda values: values * (np.arange(len(values)) % 4 == 0)[:, None],
    "one dominant column": lambda values: values * np.r_[1e3, np.ones(values.shape[1] - 1)],
}


def assert_solvers_agree(view, initializations, is_spherical, execution):
    """Run both solvers from each of `initializations` in turn, so that Elkan's bounds carry over."""
    k = len(initializations[0])
    elkan, hamerly = (solver(view, k, is_spherical, execution) for solver in (ElkanSolver, HamerlySolver))
    for centers, max_iterations in zip(initializations, (40, 0, 3)):
        options = IterationOptions(0.0, max_iterations)
        np.testing.assert_equal(
            elkan.solve_from(centers, options, None), hamerly.solve_from(centers, options, None)
        )
        np.testing.assert_array_equal(elkan.labels, hamerly.labels)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("column_count", "k"), [(7, 2), (64, 32), (77, 13), (150, 70)])
def test_gives_the_same_bits_as_hamerly(transform, column_count, k, execution):
    values = TRANSFORMS[transform](make_embeddings(701, column_count, k, seed=k).astype(float))
    centers = values[:k].astype(float)
    initializations = [centers, np.vstack([values[-1:], centers[1:]]), centers[::-1] * 1.01]
    assert_solvers_agree(create_row_view(values), initializations, False, execution)


@pytest.mark.parametrize("is_spherical", [False, True])
def test_gives_the_same_bits_on_a_weighted_subset(is_spherical, execution):
    rng = np.random.default_rng(0)
    values = make_embeddings(6000, 300, 9) * rng.uniform(0.5, 2, (6000, 1)).astype(np.float32)
    view = create_metric_view(values, is_spherical, execution)._replace(
        row_indices=np.arange(0, 6000, 2), row_count=3000, weights=rng.uniform(0.1, 3, 3000)
    )
    assert_solvers_agree(view, [take_rows(view, slice(9))], is_spherical, execution)


@pytest.mark.parametrize("seed", range(3))
def test_labels_are_exact_within_quantization_error_of_a_boundary(seed, execution):
    rng = np.random.default_rng(seed)
    centers, values = rng.normal(size=(2, 90)), rng.normal(size=(4000, 90))
    normal = reference.normalize_rows(centers[1:] - centers[:1])
    offsets = rng.normal(size=(4000, 1)) * 10.0 ** rng.uniform(-9, -2, (4000, 1))
    values += normal * (offsets - (values - centers.mean(axis=0)) @ normal.T)
    solver = ElkanSolver(create_row_view(values), 2, False, execution)
    for step in range(30):  # each shift is below the resolution of the lower bounds
        shifted_centers = centers + normal * step * 2e-4
        solver.solve_from(shifted_centers, IterationOptions(0.0, 0), None)
        np.testing.assert_array_equal(
            solver.labels, reference.find_nearest_centers(values, shifted_centers)[0]
        )


def test_labels_are_exact_when_every_column_rounds_the_same_way(execution):
    """Rows near a diagonal have equal rounding errors in all columns, the worst case of the error bound."""
    rng, signs = np.random.default_rng(0), np.repeat([[1.0, 1.0], [1.0, -1.0]], 200, axis=1)
    values = np.vstack([np.zeros((3000, 400)), rng.uniform(-1, 1, (2500, 2)) @ signs])
    centers = rng.uniform(-1, 1, (12, 2)) @ signs
    solver = ElkanSolver(create_row_view(values), 12, False, execution)
    centers = solver.solve_from(centers, IterationOptions(0.0, 2), None).centers
    np.testing.assert_array_equal(
        solver.labels[2999:], reference.find_nearest_centers(values[2999:], centers)[0]
    )


def test_matches_scikit_learn_on_real_embeddings(execution):
    values = load_clip_embeddings()
    assert estimate_elkan_bytes(*values.shape, 20)
    centers = values[:20].astype(float)
    result = KMeansEngine(centers=centers, tolerance=0).fit(Features.from_numeric(values), execution)
    expected = cluster.KMeans(20, init=centers, n_init=1, tol=0).fit(values.astype(float))
    np.testing.assert_array_equal(result.labels, expected.labels_)
    np.testing.assert_allclose(result.details["centers"], expected.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_result_is_independent_of_the_thread_count_and_reproduced_by_predict(metric, execution):
    values, engine = make_embeddings(17_000, 140, 16), KMeansEngine(16, metric=metric, max_iterations=8)
    assert estimate_elkan_bytes(*values.shape, 16)
    expected, result = (
        engine.fit(Features.from_numeric(values), ExecutionContext(thread_count=count)) for count in (1, 5)
    )
    np.testing.assert_equal(result.details, expected.details)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(
        engine.create_predictor(result.state)(values, execution).labels, result.labels
    )


@pytest.mark.parametrize(("column_count", "k", "max_table_copies"), [(256, 10, 1), (64, 600, 8)])
def test_cosine_memory_is_within_the_estimate(column_count, k, max_table_copies, execution):
    values = make_embeddings(12_000, column_count, k)
    engine = KMeansEngine(centers=values[:k].astype(float), metric="cosine", max_iterations=2)
    engine.create_predictor(engine.fit(Features.from_numeric(values), execution).state)(values, execution)
    tracemalloc.start()  # after the kernels are loaded
    engine.create_predictor(engine.fit(Features.from_numeric(values), execution).state)(values, execution)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= min(max_table_copies * values.nbytes, engine.estimate_memory(*values.shape))
