"""The COBWEB engine, against a brute-force reference and labeled data."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.metrics import adjusted_rand_score

from covey.errors import Cancelled, InvalidArgument, Reason, ResourceExhausted
from covey_service.engines.cobweb import CobwebEngine
from covey_service.engines.cobweb.descent import MAX_CHILDREN
from covey_service.engines.cobweb.links import MAX_HEIGHT
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import generators, public_data
from tests.reference import cobweb as reference


def encode_table(table):
    """Convert a data frame to `Features`. Category codes are in order of first appearance."""
    values, categories = np.empty(table.shape), np.zeros(table.shape[1], np.int64)
    for index, (_, column) in enumerate(table.items()):
        if pd.api.types.is_numeric_dtype(column):
            values[:, index] = column
        else:
            codes, names = pd.factorize(column)
            values[:, index], categories[index] = np.where(codes < 0, np.nan, codes), len(names)
    return Features(values, categories)


def make_mixed_table(row_count, seed, nominal_count=3, numeric_count=2, missing_fraction=0.1):
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, size=(row_count, 1))
    nominal_columns = pd.DataFrame(groups + rng.integers(3, size=(row_count, nominal_count))).astype(str)
    numeric_columns = pd.DataFrame(3 * groups + rng.normal(size=(row_count, numeric_count)))
    table = pd.concat([nominal_columns, numeric_columns], axis=1, ignore_index=True)
    return table.mask(rng.random(table.shape) < missing_fraction)


def fit_engine(data, **parameters):
    return CobwebEngine(**parameters).fit(data, ExecutionContext())


def compute_node_depths(fitted):
    depths = [0]
    for parent in fitted.details["tree_parents"][1:]:
        depths.append(depths[parent] + 1)
    return np.array(depths)


def assert_matches_reference(data, depth, **parameters):
    fitted = fit_engine(data, depth=depth, **parameters)
    reference_tree = reference.ReferenceCobweb(data.values, data.categories > 0, **parameters)
    nodes, parents = reference_tree.list_nodes()
    assert fitted.details["tree_parents"].tolist() == parents
    assert fitted.details["tree_sizes"].tolist() == [len(node.rows) for node in nodes]
    cluster_nodes = [nodes.index(reference_tree.classify_row(row, depth)) for row in range(len(data.values))]
    assert_array_equal(fitted.labels, fitted.details["tree_labels"][cluster_nodes])
    for node, centers, spreads in zip(nodes, fitted.details["tree_centers"], fitted.details["tree_spreads"]):
        for column, cardinality, *actual in zip(data.values[node.rows].T, data.categories, centers, spreads):
            observed = column[~np.isnan(column)]
            if not len(observed):
                assert np.isnan(actual).all()
            elif cardinality:
                category_counts = np.bincount(observed.astype(int))
                assert actual == [category_counts.argmax(), category_counts.max() / len(observed)]
            else:
                assert actual == pytest.approx([observed.mean(), observed.std()], abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("nominal_count", "numeric_count", "parameters"),
    [(4, 0, {}), (0, 2, {}), (3, 2, {}), (1, 2, {"acuity": 0.7, "cutoff": 0}), (3, 1, {"cutoff": 0.8})],
)
def test_matches_reference(seed, nominal_count, numeric_count, parameters):
    assert_matches_reference(
        encode_table(make_mixed_table(50, seed, nominal_count, numeric_count)), depth=seed + 1, **parameters
    )


def test_matches_reference_on_real_data():
    assert_matches_reference(
        encode_table(public_data.load_frame("categorical/penguins.csv")[0][::7]), depth=1
    )


def test_recovers_the_four_soybean_diseases_as_concepts():
    """Two diseases are similar, and category utility is highest when they share one child of the root."""
    table, diseases = public_data.load_frame("categorical/soybean_small.csv")
    recovered_count = 0
    for seed in range(20):
        order = np.random.default_rng(seed).permutation(len(table))
        data = encode_table(table.iloc[order].astype(str))
        labelings = [fit_engine(data, depth=depth).labels for depth in (1, 2)]
        concepts = [(labels == label).tolist() for labels in labelings for label in set(labels)]
        recovered_count += all((diseases[order] == disease).tolist() in concepts for disease in set(diseases))
    assert recovered_count > 10


@pytest.mark.parametrize("parameters", [{}, {"acuity": 0.5, "depth": 2}])
@pytest.mark.parametrize("split_row", [1, 7, 300])
def test_fit_then_update_equals_single_fit(parameters, split_row, execution):
    table = make_mixed_table(600, seed=split_row)
    table.iloc[400:450, 0] = "late"
    table.iloc[:split_row, 1] = np.nan
    table.iloc[500:, 3] *= 50
    data, engine = encode_table(table), CobwebEngine(**parameters)
    first = engine.fit(encode_table(table[:split_row]), execution)
    before = copy.deepcopy(first.state)
    updated = engine.update(first.state, Features(data.values[split_row:], data.categories), execution)
    expected = engine.fit(data, execution)
    assert_equal(updated.state, expected.state)
    assert_equal(updated.details, expected.details)
    assert_array_equal(updated.labels, expected.labels[split_row:])
    assert_equal(first.state, before)


def test_fit_then_update_equals_single_fit_at_max_height(execution):
    values, engine = np.random.default_rng(0).normal(size=(8000, 1)), CobwebEngine(acuity=1e-9)
    first = engine.fit(Features.from_numeric(values[:7000]), execution)
    assert compute_node_depths(first).max() == MAX_HEIGHT
    updated = engine.update(first.state, Features.from_numeric(values[7000:]), execution)
    assert_equal(updated.state, engine.fit(Features.from_numeric(values), execution).state)


@pytest.mark.parametrize(("scales", "shift"), [(1, 0), (1e-90, 0), ([1e90, 1, 1e-3, 7, 1], 0), (1, 1.7e9)])
def test_default_acuity_is_invariant_to_scale_and_translation(scales, shift):
    values, truth = generators.make_labelled_blobs(600, 5, 4, separation=10)
    values = np.column_stack([values * scales + shift, np.full(600, 0.1)])
    assert adjusted_rand_score(truth, fit_engine(Features.from_numeric(values)).labels) == 1


@pytest.mark.parametrize("depth", [1, 3])
def test_predict_reproduces_fit_labels_for_any_thread_count(depth):
    data, engine = encode_table(make_mixed_table(9000, seed=0)), CobwebEngine(depth=depth)
    data = Features(data.values.astype(np.float32), data.categories)
    fitted = engine.fit(data, ExecutionContext(thread_count=1))
    before = copy.deepcopy((fitted.state, data.values))
    for thread_count in (2, 8):
        actual = engine.create_predictor(fitted.state)(
            data.values.astype(float), ExecutionContext(thread_count=thread_count)
        )
        assert_array_equal(actual.labels, fitted.labels)
    assert_equal((fitted.state, data.values), before)


def test_predict_accepts_unseen_categories_and_missing_values(execution):
    fitted = fit_engine(Features(np.array([[0.0, 0]] * 3 + [[1, 1]] * 5), np.array([2, 2])))
    rows = np.array([[0, 2], [1e18, 1], [np.nan, 0], [-1, 0], [np.nan, np.nan]])
    assert CobwebEngine().create_predictor(fitted.state)(rows, execution).labels.tolist() == [1, 0, 1, 1, 0]


def test_long_runs_of_duplicates_give_one_leaf_each():
    fitted = fit_engine(
        Features(np.repeat([[0.0, 0], [1, 1], [2, 2]], 5000, axis=0), np.array([3, 3])), cutoff=0
    )
    assert fitted.details["tree_sizes"].tolist() == [15_000, 5000, 5000, 5000]


@pytest.mark.parametrize("values", [[[1.0]], [[np.nan]] * 3, [[0.1, 1e100]] * 100])
def test_one_distinct_row_is_one_cluster(values):
    fitted = fit_engine(Features.from_numeric(np.array(values)), cutoff=0)
    assert fitted.labels.tolist() == [0] * len(values)
    assert_allclose(fitted.details["tree_centers"], values[:1])


@pytest.mark.parametrize(
    ("values", "categories", "parameters"),
    [
        (np.arange(20_000.0), 0, {}),
        (np.arange(10_000.0), 0, {"cutoff": 0}),
        (np.arange(2000.0), 2000, {}),
        (np.random.default_rng(0).normal(size=4000), 0, {"acuity": 1e-9}),
    ],
)
def test_height_and_child_count_are_bounded_for_degenerate_input(values, categories, parameters):
    fitted = fit_engine(Features(values[:, None], np.array([categories])), **parameters)
    parents, sizes = fitted.details["tree_parents"][1:], fitted.details["tree_sizes"]
    assert compute_node_depths(fitted).max() <= MAX_HEIGHT
    assert np.bincount(parents).max() <= MAX_CHILDREN
    assert_array_equal(np.bincount(parents, sizes[1:])[parents], sizes[parents])


def test_high_cardinality_column_exceeds_memory_limit():
    data = Features(np.column_stack([np.zeros(5000), np.arange(5000.0)]), np.array([1, 5000]))
    with pytest.raises(ResourceExhausted, match="5000 categories of column 1") as error:
        CobwebEngine().fit(data, ExecutionContext(memory_limit=20_000_000))
    assert (error.value.reason, error.value.column) == (Reason.MEMORY_LIMIT, "1")


@pytest.mark.parametrize("column_count", [1, 12])
def test_memory_estimate_is_upper_bound(column_count):
    values = np.random.default_rng(0).integers(8, size=(3000, column_count)).astype(float)
    data, estimate = (
        Features(values, np.full(column_count, 8)),
        CobwebEngine().estimate_memory(3000, column_count),
    )
    fit_engine(data)
    tracemalloc.start()
    CobwebEngine().fit(data, ExecutionContext(memory_limit=estimate))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= estimate


@pytest.mark.parametrize(
    ("name", "value"),
    [("acuity", 0), ("acuity", np.nan), ("cutoff", -1), ("cutoff", np.nan), ("depth", 0), ("depth", 10**9)],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(InvalidArgument, match=name) as error:
        CobwebEngine(**{name: value})
    assert error.value.parameter == name


def test_invalid_input_cancellation_and_corrupt_state_raise(execution):
    data = encode_table(make_mixed_table(30, seed=0))
    state = fit_engine(data).state
    with pytest.raises(Cancelled):
        CobwebEngine().fit(data, ExecutionContext(cancelled=True))
    with pytest.raises(InvalidArgument, match="5 columns"):
        CobwebEngine().update(state, Features.from_numeric(np.ones((1, 2))), execution)
    with pytest.raises(InvalidArgument, match="column 0 is nominal"):
        CobwebEngine().update(state, Features.from_numeric(data.values), execution)
    with pytest.raises(InvalidArgument, match="column 0 has a category code"):
        CobwebEngine().update(state, Features(data.values + 9, data.categories), execution)
    for name, array in state.items():
        with pytest.raises(InvalidArgument, match="the model's"):
            CobwebEngine().create_predictor({**state, name: array[:-1]})
    with pytest.raises(InvalidArgument, match="parents"):
        CobwebEngine().create_predictor({**state, "parents": np.arange(len(state["parents"]))})
