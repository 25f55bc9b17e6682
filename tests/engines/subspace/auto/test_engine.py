"""Invariance, limits and stored models of `AutoEngine`."""

import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import load_wine

from covey.errors import Cancelled, InvalidArgument, ResourceExhausted
from covey_service.engines.subspace.auto import AutoEngine
from covey_service.engines.subspace.base import SearchOptions
from covey_service.runtime.execution import ExecutionContext
from testkit import planted
from testkit.execution import PicklingContext

VARIED = [
    "nested clusters",
    "rounded to 10 levels",
    "duplicate rows",
    "one column each",
    "ring",
    "3 blobs, 2 columns",
]


def run_search(values, execution=None, **options):
    return AutoEngine().search(values, SearchOptions(**options), execution or ExecutionContext())


def convert_to_lists(clusters, numbers=None):
    rows = [sorted(selected if numbers is None else numbers[selected]) for selected in clusters.rows]
    return [columns.tolist() for columns in clusters.columns], rows, clusters.strengths.tolist()


@pytest.mark.parametrize("name", VARIED)
def test_row_order_and_units_change_nothing(name):
    values, _ = planted.CASES[name](1)
    rng = np.random.default_rng(0)
    order, width = rng.permutation(len(values)), values.shape[1]
    changed = (values[order] + rng.uniform(-40, 40, width)) * 10 ** rng.uniform(-9, 9, width)
    columns, rows, strengths = convert_to_lists(run_search(values).clusters)
    assert columns
    assert convert_to_lists(run_search(changed).clusters, order) == (columns, rows, pytest.approx(strengths))


@pytest.mark.parametrize("name", ["nested clusters", "ring"])
def test_threads_change_nothing_and_the_input_is_untouched(name):
    values, _ = planted.CASES[name](2)
    before = values.copy()
    one, two, eight = (
        convert_to_lists(run_search(values, ExecutionContext(thread_count=threads)).clusters)
        for threads in (1, 2, 8)
    )
    assert one == two == eight
    assert np.array_equal(values, before)


def test_seeds_can_be_grown_on_other_machines():
    execution = PicklingContext()
    values, _ = planted.make_planted_clusters(0)
    assert convert_to_lists(run_search(values, execution).clusters) == convert_to_lists(
        run_search(values).clusters
    )
    assert len({id(table) for table in execution.shared_values}) == 1


@pytest.mark.parametrize("name", VARIED)
def test_a_model_gives_the_training_rows_their_clusters(name, execution):
    values, _ = planted.CASES[name](3)
    output = run_search(values, builds_model=True)
    assigned = AutoEngine().create_assigner(output.state)(values, execution)
    assert [rows.tolist() for rows in assigned] == [rows.tolist() for rows in output.clusters.rows]


@pytest.mark.parametrize("name", ["Gaussian clusters", "helix", "5 blobs, 10 columns"])
def test_model_assigns_new_rows(name, execution):
    values, truth = planted.CASES[name](4)
    assigned = AutoEngine().create_assigner(run_search(values[::2], builds_model=True).state)(
        values[1::2], execution
    )
    for _, rows in truth:
        new = rows[rows % 2 == 1] // 2
        assert min(len(np.setxor1d(new, selected)) for selected in assigned) <= 0.2 * len(new)


def test_a_model_of_no_clusters_assigns_nothing(execution):
    values = np.random.default_rng(0).random((100, 3))
    assert (
        len(AutoEngine().create_assigner(run_search(values, builds_model=True).state)(values, execution)) == 0
    )


@pytest.mark.parametrize(
    ("name", "corrupt_array"),
    [
        ("region_columns", lambda array: array + 20),
        ("region_positions", lambda array: array[:-1]),
        ("region_shapes", lambda array: -array),
        ("scale", lambda array: array[:1]),
    ],
)
def test_corrupt_state_is_rejected(name, corrupt_array):
    state = run_search(planted.make_planted_clusters(0)[0], builds_model=True).state
    with pytest.raises(InvalidArgument, match=name):
        AutoEngine().create_assigner({**state, name: corrupt_array(state[name])})


@pytest.mark.parametrize(
    "key", ["path_lengths", "feature_parameters", "half_space_vectors", "half_space_thresholds"]
)
def test_truncated_half_spaces_are_rejected(key):
    state = run_search(np.ascontiguousarray(load_wine().data), builds_model=True).state
    with pytest.raises(InvalidArgument, match="the model's"):
        AutoEngine().create_assigner({**state, key: state[key][state[key].shape[0] // 2 + 1 :]})


def test_clusters_come_best_first_and_stream_as_they_are_found():
    streamed = []
    output = run_search(planted.make_planted_clusters(0)[0], on_provisional=streamed.append)
    assert (np.diff(output.clusters.strengths) <= 0).all()
    assert {tuple(columns) for columns in output.clusters.columns} <= {
        tuple(selected.columns[0]) for selected in streamed
    }
    assert not output.stop_reason


@pytest.mark.parametrize("max_dimensions", [1, 2, 3])
@pytest.mark.parametrize("name", ["8 blobs, 2 columns", "5 blobs, 10 columns"])
def test_max_dimensions(name, max_dimensions):
    output = run_search(planted.CASES[name](0)[0], max_dimensions=max_dimensions)
    assert 1 <= output.clusters.columns.sizes.max() <= max_dimensions
    assert not output.stop_reason


@pytest.mark.parametrize("max_dimensions", [1, 3, 30])
def test_max_subspaces_ends_the_search_and_says_so(max_dimensions):
    output = run_search(planted.make_planted_clusters(0)[0], max_subspaces=max_dimensions)
    assert output.subspaces == max_dimensions
    assert len(output.clusters) > 0
    assert "max_subspaces" in output.stop_reason


def test_cancelling_stops_the_search():
    execution = ExecutionContext()
    with pytest.raises(Cancelled):
        run_search(
            planted.make_planted_clusters(0)[0],
            execution,
            on_provisional=lambda _: execution.cancel(),
        )


@pytest.mark.parametrize(("rows", "columns"), [(100_000, 10), (100, 500)])
def test_the_memory_estimate_holds_and_is_enforced(rows, columns):
    values, required_bytes = (
        planted.make_planted_clusters(0, rows, columns, 3)[0],
        AutoEngine().estimate_memory(rows, columns),
    )
    run_search(values[:200, :10].copy())
    tracemalloc.start()
    run_search(values, ExecutionContext(memory_limit=required_bytes))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= required_bytes
    with pytest.raises(ResourceExhausted, match="memory"):
        run_search(values, ExecutionContext(memory_limit=required_bytes - 1))


@pytest.mark.parametrize("columns", [1, 2, 30])
@pytest.mark.parametrize("rows", [2, 3, 5, 10])
def test_tiny_tables_hold_no_cluster(rows, columns):
    assert len(run_search(np.random.default_rng(rows).random((rows, columns))).clusters) == 0


@pytest.mark.parametrize("unit", [1e-300, 1e99])
def test_extreme_magnitudes(unit):
    values, _ = planted.make_planted_clusters(0, rows=600)
    assert (
        convert_to_lists(run_search(values * unit).clusters)[:2]
        == convert_to_lists(run_search(values).clusters)[:2]
    )


@pytest.mark.parametrize("seed", [-1, 2**64])
def test_invalid_seed_is_rejected(seed):
    with pytest.raises(InvalidArgument, match="seed"):
        AutoEngine(seed)
