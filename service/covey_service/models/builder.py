"""Builds a fitted model from an engine's output."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np

from covey.tables.table import Table
from covey_service.engines.base import ClusteringEngine, FitDetails, FitResult, State
from covey_service.engines.capabilities import HasCovariance, SupportsInitialCenters
from covey_service.engines.subspace.base import SearchOutput, SubspaceEngine
from covey_service.models.concept_statistics import compute_concept_statistics
from covey_service.models.engine_factory import EngineSpec, create_clustering_engine
from covey_service.models.fitted_model import ClusteringModel, ExtraProfile, ModelMetadata, SubspaceModel
from covey_service.models.resources import ResourceIdentity
from covey_service.preprocessing.alignment import align_centers
from covey_service.preprocessing.cell_validation import validate_cells
from covey_service.preprocessing.column_statistics import ColumnStatistics, compute_statistics
from covey_service.preprocessing.encoding import EncodedTable, Encoding
from covey_service.preprocessing.inverse_scaling import unscale_details
from covey_service.preprocessing.moments import estimate_accumulator_bytes
from covey_service.preprocessing.profile import compute_profile
from covey_service.runtime.arrays import NOISE, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

Engine = TypeVar("Engine", bound=ClusteringEngine)

_UNSTORED = ResourceIdentity()
_SUMMARY_BYTES_PER_CELL = 256  # twelve float64 arrays, their copy in the stored file, and the response


def scale_initial_centers(engine: Engine, spec: EngineSpec, encoding: Encoding) -> Engine:
    """Return `engine` with its initial centers, which come in the table's units, in feature space."""
    if isinstance(centers := spec.parameters.get("centers"), np.ndarray):
        if spec.center_columns:
            centers = align_centers(Table(centers, spec.center_columns), encoding)
        # The engine rejects centers of another width.
        if encoding.feature_transform and centers.shape[1:] == (encoding.feature_count,):
            centers = encoding.feature_transform.transform_values(centers)
        parameters = {**spec.parameters, "centers": centers}
        engine = cast(Engine, create_clustering_engine(EngineSpec(spec.kind, parameters)))
    scaling = encoding.feature_scaling
    if scaling is not None and isinstance(engine, SupportsInitialCenters):
        return engine.scale_centers(scaling)
    return engine


def count_clusters(result: FitResult) -> int:
    if "centers" in result.details:
        return len(result.details["centers"])
    # The rows of an update may not reach every cluster of the tree.
    return int(np.max(result.details.get("tree_labels", result.labels))) + 1


def estimate_summary_bytes(result: FitResult, encoded: EncodedTable) -> int:
    """Return the bytes of the statistics and the profile, which grow with the clusters that a fit finds."""
    cluster_count = count_clusters(result)
    cell_count: int = (cluster_count + 1) * encoded.values.shape[1]
    return estimate_accumulator_bytes(encoded.values, cluster_count) + _SUMMARY_BYTES_PER_CELL * cell_count


@dataclass(frozen=True)
class ClusteringModelBuilder:
    """Summarizes a fit of `engine` on the features that `encoding` produced."""

    spec: EngineSpec
    engine: ClusteringEngine
    scale: str | None
    encoding: Encoding

    def build_from_table(
        self, result: FitResult, encoded: EncodedTable, execution: ExecutionContext, prior_row_count: int = 0
    ) -> ClusteringModel:
        """Return the model of a fit on `encoded`. An update passes its base model's `prior_row_count`."""
        result = FitResult(
            result.labels.astype(np.int64, copy=False),
            cast(State, _copy_views(result.state, encoded.values)),
            cast(FitDetails, _copy_views(result.details, encoded.values)),
        )
        if prior_row_count:
            statistics = compute_concept_statistics(result, self.encoding, execution)
        else:
            categories, weights = self.encoding.categories, encoded.features.weights
            statistics = compute_statistics(
                encoded.values, categories, result.labels, count_clusters(result), execution, weights
            )
        if encoded.kept_rows is not None:
            result = replace(result, labels=encoded.expand_to_all_rows(result.labels))
            for key in ("probabilities", "outlier_scores"):
                if key in result.details:
                    result.details[key] = encoded.expand_to_all_rows(result.details[key])
        row_count = prior_row_count + encoded.row_count
        return self._build_model(result, statistics, row_count, encoded)

    def build_from_statistics(
        self, result: FitResult, statistics: ColumnStatistics, row_count: int
    ) -> ClusteringModel:
        """Return the model of a partitioned fit. `statistics` are in the table's units."""
        return self._build_model(result, statistics, row_count, None)

    def _build_model(
        self,
        result: FitResult,
        statistics: ColumnStatistics,
        row_count: int,
        encoded: EncodedTable | None,
    ) -> ClusteringModel:
        details, cluster_count = result.details.copy(), count_clusters(result)
        kept_rows, features = (encoded.kept_rows, encoded.features) if encoded else (None, None)
        if self.encoding.scaling is not None:
            covariance = self.engine.covariance if isinstance(self.engine, HasCovariance) else ""
            total_weight = float(statistics.sizes[-1])
            details = unscale_details(details, self.encoding, features, total_weight, covariance)
        if kept_rows is not None and "medoids" in details:
            details["medoids"] = kept_rows[details["medoids"]]
        return ClusteringModel(
            metadata=ModelMetadata(self.spec.kind, row_count, cluster_count, _UNSTORED),
            spec=self.spec,
            scale=self.scale,
            encoding=self.encoding,
            state=result.state,
            labels=result.labels.astype(np.min_scalar_type(-cluster_count - 1)),
            engine=self.engine,
            details=details,
            kept_rows=kept_rows,
            statistics=statistics,
            profile=compute_profile(statistics, self.encoding.categories),
        )


def compute_extra_profile(
    model: ClusteringModel, table: Table, weights: Floats | None, execution: ExecutionContext
) -> ExtraProfile:
    """Describe the clusters of `model` in the columns of `table`, which has the model's training rows."""
    values, _ = validate_cells(table.values, table.columns, execution, fitting=False)
    labels = model.labels.astype(np.int64)
    if weights is not None:
        rows = np.flatnonzero(weights)
        values, labels, weights = values[rows], labels[rows], weights[rows]
    categories = np.array([len(column.categories) for column in table.columns], np.int64)
    statistics = compute_statistics(values, categories, labels, model.id_count, execution, weights)
    return ExtraProfile(table.columns, compute_profile(statistics, categories))


def _copy_views(entries: Mapping[str, object], table_values: Matrix) -> Mapping[str, object]:
    """Copy the arrays that alias `table_values`: in local mode that is the caller's mutable array."""
    return {
        key: value.copy()
        if isinstance(value, np.ndarray) and np.may_share_memory(value, table_values)
        else value
        for key, value in entries.items()
    }


def build_subspace_model(
    spec: EngineSpec,
    engine: SubspaceEngine,
    scale: str | None,
    encoding: Encoding,
    encoded: EncodedTable,
    searched_columns: Ints,
    output: SearchOutput,
) -> SubspaceModel:
    """Return the model of a search of `encoded`. A training row's label is its best cluster."""
    members = output.clusters.rows
    rows, first_offsets = np.unique(members.values, return_index=True)
    labels = np.full(len(encoded.values), NOISE, np.int32)
    labels[rows] = np.searchsorted(members.offsets, first_offsets, side="right") - 1
    return SubspaceModel(
        metadata=ModelMetadata(spec.kind, encoded.row_count, len(output.clusters), _UNSTORED),
        spec=spec,
        scale=scale,
        encoding=encoding,
        state={key: array.copy() for key, array in output.state.items()},
        labels=encoded.expand_to_all_rows(labels),
        engine=engine,
        searched_columns=searched_columns,
    )
