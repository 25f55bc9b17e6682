"""Behavior common to the lattice searches: determinism, checkpoints, progress and limits."""

import tracemalloc

import numpy as np
import pytest

from covey.errors import Cancelled, InvalidArgument, Reason
from covey_service.engines.subspace.base import SearchOptions
from covey_service.engines.subspace.clusters import SubspaceClusters
from covey_service.engines.subspace.dynamic_eps import DynamicEpsEngine
from covey_service.engines.subspace.subclu import SubcluEngine
from covey_service.runtime.execution import ExecutionContext
from testkit.execution import PicklingContext
from tests.reference.subspace import list_clusters

ENGINES = [SubcluEngine(0.02, 2), DynamicEpsEngine(2, "dd"), DynamicEpsEngine(2, "mdc")]
# Every row has a duplicate, so each of the 63 subspaces contains a cluster.
DUPLICATED_ROWS = np.tile(np.random.default_rng(0).random((300, 6)), (2, 1))


def summarize_output(output):
    return (
        list_clusters(output.clusters),
        output.clusters.strengths.tolist(),
        output.subspaces,
        output.stop_reason,
        {name: array.tolist() for name, array in output.state.items()},
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_result_is_independent_of_threads_and_serialization(engine):
    original_values = DUPLICATED_ROWS.copy()
    contexts = [
        ExecutionContext(thread_count=1),
        ExecutionContext(thread_count=2),
        ExecutionContext(thread_count=8),
        PicklingContext(),
    ]
    first, *others = (
        summarize_output(engine.search(DUPLICATED_ROWS, SearchOptions(builds_model=True), execution))
        for execution in contexts
    )
    assert first[2:4] == (63, "")
    assert others == [first] * 3
    np.testing.assert_array_equal(DUPLICATED_ROWS, original_values)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("max_subspaces", [None, 45])
def test_resumed_search_matches_uninterrupted_search(engine, max_subspaces, execution):
    levels = []
    expected = engine.search(
        DUPLICATED_ROWS,
        SearchOptions(max_subspaces=max_subspaces, builds_model=True, on_level=levels.append),
        execution,
    )
    for finished_count in (1, len(levels)):
        resumed_levels = []
        options = SearchOptions(
            max_subspaces=max_subspaces,
            builds_model=True,
            finished_levels=levels[:finished_count],
            on_level=resumed_levels.append,
        )
        assert summarize_output(engine.search(DUPLICATED_ROWS, options, execution)) == summarize_output(
            expected
        )
        assert len(resumed_levels) == len(levels) - finished_count


def test_checkpoint_keys_are_those_of_the_store_format(execution):
    levels = []
    ENGINES[0].search(DUPLICATED_ROWS, SearchOptions(max_dimensions=1, on_level=levels.append), execution)
    assert list(levels[0]) == ["columns", "parents", "counts", "sizes", "strengths", "eps", "rows", "is_core"]


def test_streams_every_level_and_reports_progress(execution):
    levels, progress = [], []

    def record_level(clusters):
        levels.append(clusters)
        progress.append(execution.progress)

    output = ENGINES[0].search(DUPLICATED_ROWS, SearchOptions(on_provisional=record_level), execution)
    assert list_clusters(SubspaceClusters.concatenate(levels)) == list_clusters(output.all_clusters)
    assert [(step.level, step.done) for step in progress] == list(enumerate([6, 21, 41, 56, 62, 63], 1))
    assert progress[-1].clusters == len(output.all_clusters)


@pytest.mark.parametrize(
    ("max_subspaces", "examined_count", "level_count"), [(5, 0, 0), (40, 21, 2), (41, 41, 3)]
)
def test_max_subspaces_keeps_finished_levels(max_subspaces, examined_count, level_count, execution):
    output = ENGINES[0].search(
        DUPLICATED_ROWS, SearchOptions(max_subspaces=max_subspaces, builds_model=True), execution
    )
    assert output.subspaces == examined_count
    assert output.all_clusters.columns.sizes.max(initial=0) == level_count
    assert "max_subspaces" in output.stop_reason


def test_stopping_at_max_dimensions_is_complete(execution):
    output = ENGINES[0].search(DUPLICATED_ROWS, SearchOptions(max_dimensions=2, max_subspaces=21), execution)
    assert (output.subspaces, output.stop_reason) == (21, "")


@pytest.mark.parametrize("engine", ENGINES)
def test_memory_limit_is_enforced_independently_of_thread_count(engine):
    values = np.tile(np.random.default_rng(0).random((1000, 12)), (2, 1))
    memory_limit = 16_000_000
    engine.search(DUPLICATED_ROWS, SearchOptions(), ExecutionContext())
    tracemalloc.start()
    output = engine.search(
        values, SearchOptions(redundant=True), ExecutionContext(thread_count=8, memory_limit=memory_limit)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "memory" in output.stop_reason
    assert output.subspaces >= 12
    assert peak <= memory_limit
    assert summarize_output(
        engine.search(
            values, SearchOptions(redundant=True), ExecutionContext(thread_count=1, memory_limit=memory_limit)
        )
    ) == summarize_output(output)


def test_wide_dense_table_stops_at_default_max_subspaces(execution):
    output = SubcluEngine(0.5, 2).search(
        np.random.default_rng(0).random((20, 1000)), SearchOptions(), execution
    )
    assert output.subspaces == 1000
    assert "max_subspaces" in output.stop_reason


def test_finds_cluster_in_column_indices_above_64(execution):
    values = np.random.default_rng(0).random((100, 300))
    values[:30, [3, 70, 299]] = 0.5
    clusters = SubcluEngine(1e-4, 20).search(values, SearchOptions(), execution).clusters
    assert list_clusters(clusters) == [((3, 70, 299), tuple(range(30)))]


@pytest.mark.parametrize("engine", [SubcluEngine(1e-9, 2), DynamicEpsEngine(500)])
def test_table_without_clusters_gives_empty_model(engine, execution):
    output = engine.search(DUPLICATED_ROWS[:300], SearchOptions(builds_model=True), execution)
    assert (len(output.clusters), output.stop_reason) == (0, "")
    assert len(engine.create_assigner(output.state)(DUPLICATED_ROWS, execution)) == 0


def test_stops_when_cancelled(execution):
    with pytest.raises(Cancelled):
        ENGINES[0].search(DUPLICATED_ROWS, SearchOptions(on_level=lambda _: execution.cancel()), execution)
    assert execution.progress.level == 1


@pytest.mark.parametrize("name", ["eps", "column_counts", "columns", "core_counts", "core_rows", "cells"])
def test_inconsistent_state_is_rejected(name, execution):
    state = (
        ENGINES[0].search(DUPLICATED_ROWS[:, :2].copy(), SearchOptions(builds_model=True), execution).state
    )
    with pytest.raises(InvalidArgument) as error:
        ENGINES[0].create_assigner({**state, name: state[name][1:]})
    assert error.value.reason == Reason.INVALID_MODEL
