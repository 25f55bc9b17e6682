"""A fitted pipeline: the encoding, an engine's state, and the results of the fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from covey.errors import FailedPrecondition, InvalidArgument, Reason
from covey.tables.table import Column, Table
from covey_service.engines.base import ClusteringEngine, EnginePrediction, FitDetails, Predictor, State
from covey_service.engines.capabilities import HasCovariance, SupportsCut, ValidatingPredictor
from covey_service.engines.subspace.base import Assigner, SubspaceEngine
from covey_service.engines.subspace.clusters import RaggedArray
from covey_service.models.deferred_state import DeferredState
from covey_service.models.drift.detection import DriftReport
from covey_service.models.engine_factory import EngineSpec
from covey_service.models.provenance import ClusterChanges, SelectionRecord
from covey_service.models.resources import ResourceIdentity
from covey_service.preprocessing import alignment
from covey_service.preprocessing.column_statistics import ColumnStatistics
from covey_service.preprocessing.encoding import Encoding
from covey_service.preprocessing.encoding import estimate_memory as estimate_encoding_memory
from covey_service.preprocessing.outlier_scores import OutlierScorer, create_scorer, estimate_scoring_bytes
from covey_service.runtime.arrays import NOISE, Array, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

_OBJECT_OVERHEAD_BYTES = 32 * 1024  # the Python objects of even the smallest model
_STRING_OVERHEAD_BYTES = 64
_RESULT_BYTES_PER_ROW = 96  # a label, a distance and a score, and their temporaries
_PREDICTOR_BYTES_PER_FEATURE = 24  # a float64 copy of the rows, and a normalized or reordered one
_SCRATCH_BYTES_PER_MEMBERSHIP, _RESULT_BYTES_PER_MEMBERSHIP = 64, 24
_BLOCK_MEMBERSHIPS, _MIN_BLOCK_ROWS = 1 << 18, 256  # bound a block of rows that are all in every cluster

# Reserves a byte count until the request ends, or raises `ResourceExhausted`.
MemoryReserver = Callable[[int], None]


def _skip_reservation(byte_count: int) -> None:
    """The `MemoryReserver` of a caller whose memory is already limited, such as a Dask worker."""


def map_labels(labels: Ints, cluster_ids: Ints) -> Ints:
    """Return the id of each of the engine's `labels`. Noise stays -1."""
    return np.append(cluster_ids, NOISE)[labels]


def scatter_clusters(values: Array, cluster_ids: Ints, id_count: int, fill_value: float) -> Array:
    """Index `values` (cluster_count, ...) by cluster id. An id that is not in use gets `fill_value`."""
    scattered = np.full((id_count, *values.shape[1:]), fill_value, values.dtype)
    scattered[cluster_ids] = values
    return scattered


@dataclass(frozen=True)
class ExtraProfile:
    """The profile of the columns that were not clustered on."""

    columns: tuple[Column, ...]
    arrays: Mapping[str, Array]


@dataclass(frozen=True)
class ModelMetadata:
    """What a list of models shows. A damaged model has only its id."""

    kind: str
    row_count: int  # of the training table, and of every update since
    cluster_count: int
    identity: ResourceIdentity
    name: str = ""
    is_damaged: bool = False


@dataclass(frozen=True)
class ModelPrediction:
    """The output of a model for a table. A skipped row has -1 or NaN."""

    model_id: str
    labels: Ints  # (row_count,), int64
    distances: Floats | None = None  # (row_count,)
    probabilities: Floats | None = None  # (row_count, cluster_count)
    outlier_scores: Floats | None = None  # (row_count,)
    memberships: tuple[Ints, Ints] | None = None  # each row's cluster count, and those clusters, best first
    strengths: Floats | None = None  # (row_count,)
    cluster_names: Mapping[int, str] | None = None  # the model's, by cluster id
    drift: DriftReport | None = None

    def get_arrays(self) -> dict[str, Array]:
        """Return the arrays that are present, by their public names."""
        arrays: dict[str, Array] = {"labels": self.labels}
        if self.distances is not None:
            arrays["distances"] = self.distances
        if self.probabilities is not None:
            arrays["probabilities"] = self.probabilities
        if self.outlier_scores is not None:
            arrays["outlier_scores"] = self.outlier_scores
        if self.strengths is not None:
            arrays["strengths"] = self.strengths
        if self.memberships is not None:
            arrays["member_counts"], arrays["member_clusters"] = self.memberships
        return arrays


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel(ABC):
    """A model is immutable, and any thread may use it.

    The engine validates `state` when it is first used: an imported file is untrusted.
    """

    metadata: ModelMetadata
    spec: EngineSpec
    scale: str | None  # the mode that the caller chose; `encoding` has its parameters
    encoding: Encoding
    state: State
    labels: Ints  # of the training rows; empty after a partitioned fit
    cluster_names: Mapping[int, str] = field(default_factory=dict)  # by cluster id
    summary: State = field(default_factory=dict)  # rules and the drift baseline; empty in store format 1

    def list_cluster_ids(self) -> list[int]:
        """Return the id of each of the engine's clusters."""
        return list(range(self.metadata.cluster_count))

    def copy_without_caches(self) -> Self:
        """A model that has predicted holds a predictor, which cannot be pickled for a Dask worker."""
        return replace(self)

    @abstractmethod
    def predict(
        self,
        table: Table,
        missing: str | None,
        with_outlier_scores: bool,
        execution: ExecutionContext,
        reserve_memory: MemoryReserver = _skip_reservation,
    ) -> ModelPrediction:
        """Label the rows of `table`. `missing` overrides the mode of the fit.

        `reserve_memory` is called before each allocation that `prediction_bytes_per_row` does not cover.
        """

    @abstractmethod
    def run_smoke_test(self, execution: ExecutionContext) -> None:
        """Use every part of the model on one row, and raise if the parts are inconsistent."""

    @cached_property
    def memory_bytes(self) -> int:
        """An estimate of the resident size. A predictor may keep its own layout of the state."""
        text_bytes = sum(
            _STRING_OVERHEAD_BYTES + 4 * (len(column.name) + len(category))
            for column in self.encoding.columns
            for category in ("", *column.categories)
        )
        summary, array_bytes = self.summary, 3 * sum(array.nbytes for array in self._list_arrays())
        if isinstance(summary, DeferredState):
            array_bytes += summary.input_bytes
        else:
            array_bytes += 3 * sum(array.nbytes for array in summary.values())
        return _OBJECT_OVERHEAD_BYTES + array_bytes + text_bytes

    @cached_property
    def prediction_bytes_per_row(self) -> int:
        encoding = self.encoding
        changes_values = bool(encoding.columns) or not encoding.is_identity
        encoding_bytes = estimate_encoding_memory(1, encoding.width, encoding.feature_count, changes_values)
        return encoding_bytes + _RESULT_BYTES_PER_ROW + self._estimate_engine_bytes_per_row()

    @abstractmethod
    def _estimate_engine_bytes_per_row(self) -> int: ...

    def _list_arrays(self) -> list[Array]:
        return [self.labels, *self.state.values(), *self.encoding.to_state().values()]

    def _align_values(self, table: Table) -> Matrix:
        return alignment.align_table(table, self.encoding.columns, self.encoding.width).values

    def _require_cluster_count(self, cluster_count: int) -> None:
        expected_count = self.metadata.cluster_count
        require(
            cluster_count == expected_count,
            f"invalid model: clusters={expected_count}, but its arrays have {cluster_count} clusters",
            reason=Reason.INVALID_MODEL,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusteringModel(FittedModel):
    """The result of a fit: each row belongs to at most one cluster.

    `state`, `statistics` and `summary` are in the engine's order of clusters. All else is by cluster id.
    """

    engine: ClusteringEngine
    details: FitDetails  # in the table's units and row indices
    kept_rows: Ints | None  # the indices of the rows that were fitted, if some were skipped
    statistics: ColumnStatistics
    profile: Mapping[str, Array]
    extra_profile: ExtraProfile | None = None
    ignored_columns: Mapping[str, str] = field(default_factory=dict)  # the reason, by name
    selection: SelectionRecord | None = None
    cluster_ids: Ints | None = None  # (cluster_count,) after a refit; otherwise an id is the engine's index
    changes: ClusterChanges | None = None

    @property
    def id_count(self) -> int:
        """One more than the highest id that this model, or one that it continues, has used."""
        return len(self.profile["sizes"])

    def list_cluster_ids(self) -> list[int]:
        return super().list_cluster_ids() if self.cluster_ids is None else self.cluster_ids.tolist()

    @cached_property
    def _predictor(self) -> Predictor:
        return self.engine.create_predictor(self.state)

    @cached_property
    def _outlier_scorer(self) -> OutlierScorer:
        return create_scorer(self.statistics, self.encoding.categories)

    @cached_property
    def _validates_values(self) -> bool:
        """Cached, because `isinstance` with a protocol is slow compared with a one-row prediction."""
        predictor = self._predictor
        return isinstance(predictor, ValidatingPredictor) and predictor.checks_values

    def predict(
        self,
        table: Table,
        missing: str | None,
        with_outlier_scores: bool,
        execution: ExecutionContext,
        reserve_memory: MemoryReserver = _skip_reservation,
    ) -> ModelPrediction:
        values = self._align_values(table)
        if not with_outlier_scores and self._validates_values and self.encoding.is_identity:
            try:
                output = self._predictor(values, execution)
            except InvalidArgument:
                pass  # the encoding names the invalid cell, or imputes it
            else:
                labels = output.labels.astype(np.int64, copy=False)
                return self._create_prediction(
                    labels, output.distances, output.probabilities, None, output.strengths
                )
        encoded = self.encoding.transform(values, missing, execution)
        output = EnginePrediction(np.empty(0, np.int64))
        if len(encoded.values):
            output = self._predictor(encoded.features.values, execution)
        labels, outlier_scores = output.labels.astype(np.int64, copy=False), None
        if with_outlier_scores:
            reserve_memory(estimate_scoring_bytes(self.statistics, len(labels), execution.thread_count))
            outlier_scores = self._outlier_scorer.score_rows(encoded.values, labels, execution)

        def expand_rows(row_values: Floats | None) -> Floats | None:
            return None if row_values is None else encoded.expand_to_all_rows(row_values)

        return self._create_prediction(
            encoded.expand_to_all_rows(labels),
            expand_rows(output.distances),
            expand_rows(output.probabilities),
            expand_rows(outlier_scores),
            expand_rows(output.strengths),
        )

    def _create_prediction(
        self,
        labels: Ints,
        distances: Floats | None,
        probabilities: Floats | None,
        outlier_scores: Floats | None,
        strengths: Floats | None,
    ) -> ModelPrediction:
        """`labels` and `probabilities` are in the engine's order of clusters."""
        if self.cluster_ids is not None:
            labels = map_labels(labels, self.cluster_ids)
            if probabilities is not None:
                probabilities = scatter_clusters(
                    probabilities.T, self.cluster_ids, self.id_count, 0.0
                ).T.copy()
        model_id = self.metadata.identity.id
        return ModelPrediction(
            model_id, labels, distances, probabilities, outlier_scores, None, strengths, self.cluster_names
        )

    def cut_tree(self, k: int | None, threshold: float | None) -> Ints:
        """Return the training rows' labels at `k` clusters, or at the height `threshold`."""
        if not isinstance(self.engine, SupportsCut):
            raise create_no_dendrogram_error(self)
        require((k is None) != (threshold is None), "give one of k and threshold", parameter="k")
        kept_labels = self.engine.cut_tree(self.state, k, threshold)
        if self.kept_rows is None:
            return kept_labels.astype(np.int64)
        require(
            len(self.kept_rows) == len(kept_labels),
            f"invalid model: {len(self.kept_rows)} kept rows, but its dendrogram has {len(kept_labels)}",
            reason=Reason.INVALID_MODEL,
        )
        labels = np.full(len(self.labels), NOISE, np.int64)
        labels[self.kept_rows] = kept_labels
        return labels

    def run_smoke_test(self, execution: ExecutionContext) -> None:
        self._predictor(np.ones((1, self.encoding.feature_count)), execution)
        self._require_cluster_count(len(self.statistics.sizes) - 1)
        if isinstance(self.engine, SupportsCut):
            self.cut_tree(1, None)

    def _estimate_engine_bytes_per_row(self) -> int:
        # A validating predictor and a mixture read the rows in place. Any other may convert all of them.
        reads_in_place = self._validates_values or isinstance(self.engine, HasCovariance)
        copy_bytes = 0 if reads_in_place else _PREDICTOR_BYTES_PER_FEATURE * self.encoding.feature_count
        # After a refit, the probabilities are copied twice into the order of the ids.
        entry_count = self.metadata.cluster_count + (0 if self.cluster_ids is None else 2 * self.id_count)
        return copy_bytes + self.engine.estimate_prediction_bytes(entry_count)

    def _list_arrays(self) -> list[Array]:
        return [
            *super()._list_arrays(),
            *self.statistics.to_state().values(),
            *self.profile.values(),
            *(self.extra_profile.arrays.values() if self.extra_profile else ()),
            *[value for value in (self.kept_rows, *self.details.values()) if isinstance(value, np.ndarray)],
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class SubspaceModel(FittedModel):
    """A stored subspace search: a row can belong to several clusters, and its label is the best of them."""

    engine: SubspaceEngine
    searched_columns: Ints  # the ascending indices of the columns that are not constant

    @cached_property
    def _assigner(self) -> Assigner:
        return self.engine.create_assigner(self.state)

    def _assign_rows(self, features: Matrix, execution: ExecutionContext) -> RaggedArray:
        """Return each cluster's rows among `features`."""
        if not self.metadata.cluster_count:
            return RaggedArray.from_lists([])
        return self._assigner(features.take(self.searched_columns, axis=1).astype(np.float64), execution)

    def _list_memberships(
        self, features: Matrix, execution: ExecutionContext, reserve_memory: MemoryReserver
    ) -> tuple[Ints, Ints]:
        """Return each row's cluster count, and those clusters, best first.

        The total is not known in advance, so memory is reserved for one block of rows at a time.
        """
        cluster_count = max(self.metadata.cluster_count, 1)
        block_size = min(max(_BLOCK_MEMBERSHIPS // cluster_count, _MIN_BLOCK_ROWS), len(features))
        block_result_bytes = _RESULT_BYTES_PER_MEMBERSHIP * block_size * cluster_count
        reserve_memory(_SCRATCH_BYTES_PER_MEMBERSHIP * block_size * cluster_count)
        counts, clusters, available_bytes = [], [], 0
        for start in range(0, len(features), block_size):
            block = features[start : start + block_size]
            members = self._assign_rows(block, execution)
            available_bytes -= _RESULT_BYTES_PER_MEMBERSHIP * len(members.values)
            if available_bytes < 0:
                reserve_memory(block_result_bytes)
                available_bytes += block_result_bytes
            order = np.argsort(members.values, kind="stable")  # a row's clusters stay best first
            counts.append(np.bincount(members.values, minlength=len(block)))
            clusters.append(np.repeat(np.arange(len(members)), members.sizes)[order])
        return np.concatenate(counts), np.concatenate(clusters)

    def _estimate_engine_bytes_per_row(self) -> int:
        return _PREDICTOR_BYTES_PER_FEATURE * len(self.searched_columns)

    def predict(
        self,
        table: Table,
        missing: str | None,
        with_outlier_scores: bool,
        execution: ExecutionContext,
        reserve_memory: MemoryReserver = _skip_reservation,
    ) -> ModelPrediction:
        values = self._align_values(table)
        require(
            not with_outlier_scores,
            "outlier_scores are not defined for a stored search",
            parameter="outlier_scores",
        )
        encoded = self.encoding.transform(values, missing, execution)
        counts, clusters = np.zeros(encoded.row_count, np.int64), np.empty(0, np.int64)
        if len(encoded.values):
            kept_rows = slice(None) if encoded.kept_rows is None else encoded.kept_rows
            counts[kept_rows], clusters = self._list_memberships(
                encoded.features.values, execution, reserve_memory
            )
        labels = np.full(encoded.row_count, NOISE)
        labels[counts > 0] = clusters[(np.cumsum(counts) - counts)[counts > 0]]
        return ModelPrediction(
            self.metadata.identity.id,
            labels,
            memberships=(counts, clusters),
            cluster_names=self.cluster_names,
        )

    def run_smoke_test(self, execution: ExecutionContext) -> None:
        members = self._assign_rows(np.ones((1, self.encoding.feature_count)), execution)
        self._require_cluster_count(len(members))


def create_no_dendrogram_error(model: FittedModel) -> FailedPrecondition:
    kind = model.metadata.kind
    return FailedPrecondition(f"only an agglomerative model has a tree to cut, and this one is {kind}")
