"""SearchSubspaces."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.table import Column, Table, is_named
from covey_service.engines.subspace.base import SearchOptions, SearchOutput, SubspaceEngine
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.evaluation.subspace import score_search
from covey_service.models.builder import build_subspace_model
from covey_service.models.engine_factory import EngineSpec, create_subspace_engine
from covey_service.models.fitted_model import FittedModel
from covey_service.models.model_registry import ModelRegistry
from covey_service.models.resources import PersistenceOptions
from covey_service.models.training_summary import compute_search_summary, estimate_training_summary_bytes
from covey_service.operations.context import RequestContext
from covey_service.operations.tables import PreprocessingOptions, TableLoader, TableSource, validate_labels
from covey_service.preprocessing.cell_validation import describe_column, get_column_label
from covey_service.preprocessing.conditions import ColumnCondition, build_conditions
from covey_service.preprocessing.encoding import EncodedTable
from covey_service.preprocessing.ranges import compute_ranges
from covey_service.runtime.arrays import Array, Floats, Ints, as_float64
from covey_service.runtime.validation import require
from covey_service.scheduling.job_repository import JobRepository

_COLUMN_WEIGHT = 8  # of a cluster's column and its range, relative to one of its rows


@dataclass(frozen=True)
class SearchCommand:
    table: TableSource
    method: EngineSpec
    preprocessing: PreprocessingOptions
    persistence: PersistenceOptions | None  # None if no model is to be stored
    truth: Array | None
    max_dimensions: int | None
    max_subspaces: int | None
    keeps_redundant: bool
    with_silhouette: bool
    with_provisional: bool
    batch_weight: int  # the approximate size of a batch, in rows


@dataclass(frozen=True)
class DescribedCluster:
    lift: float
    stability: float
    parent: int | None  # an index into the whole result
    conditions: Sequence[ColumnCondition]


@dataclass(frozen=True)
class SearchBatch:
    """Clusters in the whole table's row and column indices."""

    clusters: SubspaceClusters
    lows: Floats  # parallel to `clusters.columns.values`, in the table's units
    highs: Floats
    is_provisional: bool
    descriptions: Sequence[DescribedCluster]  # one per cluster, or none


@dataclass(frozen=True)
class SearchReport:
    stop_reason: str  # empty if the search is complete
    scores: Mapping[str, float]
    undefined_reasons: Mapping[str, str]  # by score name
    constant_columns: Sequence[int]
    correlated_columns: Sequence[Sequence[int]]
    subspace_count: int
    depth: int  # the most columns in any cluster
    total_cluster_count: int  # including the redundant ones
    row_count: int
    column_names: Sequence[str]
    model: FittedModel | None


class SearchOperation:
    def __init__(self, models: ModelRegistry, tables: TableLoader, memory_budget: int) -> None:
        """`memory_budget` is the bytes that any admitted request may use."""
        self._models, self._tables = models, tables
        # Half for the engine's results to grow into, and half for ranking and sending them.
        self._result_bytes = memory_budget // 2

    def validate_command(
        self, context: RequestContext, command: SearchCommand
    ) -> tuple[SubspaceEngine, Table]:
        """Raise the errors that need no computation, and return the command's engine and table."""
        engine = create_subspace_engine(command.method)
        for parameter, value in (
            ("max_dimensions", command.max_dimensions),
            ("max_subspaces", command.max_subspaces),
        ):
            require(value is None or value >= 1, f"{parameter} must be at least 1", parameter=parameter)
        if command.persistence is not None:
            self._models.ensure_storable(context.namespace, command.persistence.name)
        table = self._tables.load_table(context, command.table)
        for index, column in enumerate(table.columns):
            if column.categories and not engine.accepts_categories:
                description = describe_column(table.columns, index)
                raise InvalidArgument(
                    f"{description} holds categories, and method {command.method.kind} needs numeric columns",
                    column=get_column_label(table.columns, index),
                )
        return engine, table

    def search_subspaces(
        self, context: RequestContext, command: SearchCommand, on_batch: Callable[[SearchBatch], None]
    ) -> SearchReport:
        """Pass the clusters to `on_batch`, best first and after any provisional ones."""
        execution, preprocessing = context.execution, command.preprocessing
        engine, table = self.validate_command(context, command)
        truth = validate_labels(command.truth, "truth", len(table.values))
        encoding_bytes = preprocessing.estimate_encoding(table, engine.accepts_categories)[1]
        context.reservation.acquire_slot(
            execution,
            encoding_bytes + 16 * table.values.size + self._result_bytes,  # with two float64 copies
            engine.estimate_memory(*table.values.shape) + self._result_bytes,
        )

        encoding, encoded = preprocessing.fit_encoding(table, engine.accepts_categories, execution)
        encoded = replace(encoded, values=as_float64(encoded.values))
        is_varying = np.fmax.reduce(encoded.values) > np.fmin.reduce(encoded.values)
        searched_columns = np.flatnonzero(is_varying)
        features = encoded.features.values
        features = as_float64(features if is_varying.all() else features.take(searched_columns, axis=1))

        categorical_columns = np.flatnonzero(encoded.features.categories[searched_columns]).tolist()

        def emit_clusters(
            clusters: SubspaceClusters,
            is_provisional: bool = True,
            descriptions: Sequence[DescribedCluster] = (),
        ) -> None:
            pending = iter(descriptions)
            for batch in _split_clusters(clusters, command.batch_weight):
                execution.raise_if_stopped()
                batch_descriptions = list(itertools.islice(pending, len(batch)))
                on_batch(_build_batch(batch, searched_columns, encoded, is_provisional, batch_descriptions))

        if len(searched_columns):
            options = _build_options(command, context.job, emit_clusters)
            output = engine.search(
                features, replace(options, categorical_columns=categorical_columns), execution
            )
        else:
            no_clusters = SubspaceClusters.concatenate([])
            output = SearchOutput(no_clusters, no_clusters, 0)

        truth = None if truth is None else encoded.select_kept(truth)
        scores, undefined_reasons = score_search(
            features, output, truth, command.with_silhouette, execution, categorical_columns
        )
        scores["coverage"] *= len(features) / encoded.row_count  # skipped rows are in no cluster

        model: FittedModel | None = None
        if command.persistence is not None:
            unstored = build_subspace_model(
                command.method, engine, preprocessing.scale, encoding, encoded, searched_columns, output
            )
            context.reservation.reserve_memory(
                estimate_training_summary_bytes(unstored, len(table.values), execution)
            )
            rows = _map_to_table_rows(output.clusters.rows, encoded)
            columns = _map_indices(output.clusters.columns, searched_columns)
            summary = compute_search_summary(unstored, table.values, rows, columns, execution)
            model = self._models.add_model(
                context.namespace,
                replace(unstored, summary=summary),
                command.persistence,
                execution,
                context.job,
            )
        descriptions = _describe_clusters(output, searched_columns, encoded.values, table.columns)
        emit_clusters(output.clusters, False, descriptions)
        return SearchReport(
            stop_reason=output.stop_reason,
            scores=scores,
            undefined_reasons=undefined_reasons,
            constant_columns=np.flatnonzero(~is_varying).tolist(),
            correlated_columns=[searched_columns[group].tolist() for group in output.correlated_columns],
            subspace_count=output.subspaces,
            depth=int(output.all_clusters.columns.sizes.max(initial=0)),
            total_cluster_count=len(output.all_clusters),
            row_count=encoded.row_count,
            column_names=[column.name for column in table.columns] if is_named(table.columns) else [],
            model=model,
        )


def _build_options(
    command: SearchCommand, job: JobRepository | None, on_provisional: Callable[[SubspaceClusters], None]
) -> SearchOptions:
    """Return the engine's options. A `job` resumes from its checkpoints, and saves one for each level."""
    options = SearchOptions(
        redundant=command.keeps_redundant,
        max_dimensions=command.max_dimensions,
        max_subspaces=command.max_subspaces,
        builds_model=command.persistence is not None,
        on_provisional=on_provisional if command.with_provisional else None,
    )
    if job is None:
        return options
    checkpoints = job.read_checkpoints()
    indices = itertools.count(len(checkpoints))
    return replace(
        options, finished_levels=checkpoints, on_level=lambda state: job.save_checkpoint(next(indices), state)
    )


def _split_clusters(clusters: SubspaceClusters, batch_weight: int) -> Iterator[SubspaceClusters]:
    if len(clusters):
        cumulative_weights = clusters.rows.offsets[1:] + _COLUMN_WEIGHT * clusters.columns.offsets[1:]
        boundaries = np.flatnonzero(np.diff(cumulative_weights // batch_weight)) + 1
        yield from map(clusters.take, np.split(np.arange(len(clusters)), boundaries))


def _describe_clusters(
    output: SearchOutput, searched_columns: Ints, values: Floats, table_columns: Sequence[Column]
) -> list[DescribedCluster]:
    if (diagnostics := output.diagnostics) is None:
        return []
    return [
        DescribedCluster(
            float(diagnostics.lifts[index]),
            float(diagnostics.stabilities[index]),
            None if diagnostics.parents[index] < 0 else int(diagnostics.parents[index]),
            build_conditions(values, table_columns, searched_columns[columns], rows),
        )
        for index, (columns, rows) in enumerate(zip(output.clusters.columns, output.clusters.rows))
    ]


def _map_indices(lists: RaggedArray, indices: Ints) -> RaggedArray:
    return RaggedArray(lists.offsets, indices[lists.values].astype(np.int32))


def _map_to_table_rows(rows: RaggedArray, encoded: EncodedTable) -> RaggedArray:
    return rows if encoded.kept_rows is None else _map_indices(rows, encoded.kept_rows)


def _build_batch(
    clusters: SubspaceClusters,
    searched_columns: Ints,
    encoded: EncodedTable,
    is_provisional: bool,
    descriptions: Sequence[DescribedCluster],
) -> SearchBatch:
    """Map `clusters` from the searched columns and kept rows to the whole table's, and add their ranges."""
    clusters = replace(clusters, columns=_map_indices(clusters.columns, searched_columns))
    lows, highs = compute_ranges(encoded.values, clusters)
    clusters = replace(clusters, rows=_map_to_table_rows(clusters.rows, encoded))
    return SearchBatch(clusters, lows, highs, is_provisional, descriptions)
