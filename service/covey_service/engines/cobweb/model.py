"""The COBWEB engine: fit, update and predict."""

from dataclasses import dataclass

import numpy as np

from covey.errors import InvalidArgument, Reason, ResourceExhausted
from covey_service.engines.base import ClusteringEngine, EnginePrediction, FitResult, Predictor, State
from covey_service.engines.cobweb.concepts import COUNT, update_precisions
from covey_service.engines.cobweb.descent import classify_rows, insert_rows
from covey_service.engines.cobweb.links import MAX_HEIGHT, ROOT
from covey_service.engines.cobweb.tree import ConceptTree, estimate_node_bytes
from covey_service.runtime.arrays import MAX_MAGNITUDE, Features, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require, require_range, require_width

_TASK_VALUES = 20_000
_ASSUMED_CARDINALITY = 8  # categories per column in `estimate_memory`, which receives only the shape


@dataclass(frozen=True)
class CobwebEngine(ClusteringEngine):
    """Fisher's incremental concept formation, with numeric columns as in CLASSIT.

    A row's insertion depends only on the earlier rows, even through the default acuity, so `fit` followed
    by `update` builds the same tree as one `fit` of all rows.
    """

    acuity: float | None = None
    cutoff: float = 0.1
    depth: int = 1

    def __post_init__(self) -> None:
        require(
            self.acuity is None or 1 / MAX_MAGNITUDE <= self.acuity <= MAX_MAGNITUDE,
            f"acuity must be positive, from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}, not {self.acuity}",
            parameter="acuity",
        )
        require_range("cutoff", self.cutoff, 0)
        require_range("depth", self.depth, 1, MAX_HEIGHT)

    @property
    def accepts_categories(self) -> bool:
        return True

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        """Valid up to `_ASSUMED_CARDINALITY` categories per column. `fit` also enforces the memory limit."""
        node_bytes = estimate_node_bytes(column_count, _ASSUMED_CARDINALITY * column_count)
        return (2 * row_count + 8) * node_bytes + 2**16

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        return self._fit_from_tree(ConceptTree.create_empty(data.values.shape[1]), data, execution)

    def update(self, state: State, data: Features, execution: ExecutionContext) -> FitResult:
        """Insert the rows of `data` into a copy of the tree in `state`, and label those rows."""
        return self._fit_from_tree(ConceptTree.from_state(state), data, execution)

    def create_predictor(self, state: State) -> Predictor:
        return self._create_tree_predictor(ConceptTree.from_state(state))

    def _fit_from_tree(self, tree: ConceptTree, data: Features, execution: ExecutionContext) -> FitResult:
        tree = self._grow_tree(tree, data, execution)
        execution.report_progress("labeling rows")
        labels = self._create_tree_predictor(tree)(data.values, execution).labels
        return FitResult(labels, tree.to_state(), tree.build_details(self.depth))

    def _grow_tree(self, tree: ConceptTree, data: Features, execution: ExecutionContext) -> ConceptTree:
        row_count, column_count = data.values.shape
        cardinalities = _merge_cardinalities(tree, data)
        total_category_count = int(cardinalities.sum())
        # A row adds at most one leaf, and there are fewer internal nodes than leaves.
        max_node_count = 2 * (len(tree.parents) + row_count) + 2
        node_bytes = estimate_node_bytes(column_count, total_category_count)
        capacity = min(max_node_count, execution.memory_limit // node_bytes)
        if capacity <= len(tree.parents):
            raise _create_memory_error(cardinalities, execution.memory_limit)
        concepts, links = tree.copy_statistics(capacity, cardinalities), tree.build_links(capacity)
        block_size = max(1, _TASK_VALUES // (column_count + total_category_count // 32))
        for start in range(0, row_count, block_size):
            execution.report_progress("growing the tree", start, row_count - start)
            block = as_float64(data.values[start : start + block_size])
            if not insert_rows(concepts, links, block, float(self.acuity or 0), float(self.cutoff)):
                raise _create_memory_error(cardinalities, execution.memory_limit)
        return ConceptTree.from_links(concepts, links)

    def _create_tree_predictor(self, tree: ConceptTree) -> Predictor:
        concepts, links = tree.view_statistics(), tree.build_links(len(tree.parents))
        node_labels, column_count = tree.compute_node_labels(self.depth), len(tree.cardinalities)
        update_precisions(concepts, np.full(column_count, np.nan), float(self.acuity or 0))

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            require_width(values, column_count)
            labels = np.empty(len(values), np.int64)

            def classify_block(start: int, stop: int) -> None:
                classify_rows(
                    concepts, links, node_labels, as_float64(values[start:stop]), labels[start:stop]
                )

            execution.map_blocks(classify_block, len(values), max(1, _TASK_VALUES // column_count))
            return EnginePrediction(labels)

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        cls().fit(Features.from_numeric(np.eye(2)), execution)


def _merge_cardinalities(tree: ConceptTree, data: Features) -> Ints:
    """Validate `data` against `tree`, and return each column's number of categories after the insertion."""
    require_width(data.values, len(tree.cardinalities))
    cardinalities = np.maximum(tree.cardinalities, data.categories)
    has_values = tree.moments[ROOT, :, COUNT] > 0
    has_type_mismatch = has_values & ((tree.cardinalities > 0) != (data.categories > 0))
    if has_type_mismatch.any():
        column = has_type_mismatch.argmax()
        message = f"column {column} is nominal in only one of the model and the data"
        raise InvalidArgument(message, reason=Reason.SCHEMA_MISMATCH, column=str(column))
    nominal_columns = np.flatnonzero(cardinalities)
    codes = data.values[:, nominal_columns]
    has_invalid_code = ((codes < 0) | (codes >= cardinalities[nominal_columns])).any(axis=0)
    if has_invalid_code.any():
        column = nominal_columns[has_invalid_code.argmax()]
        message = f"column {column} has a category code outside [0, {cardinalities[column]})"
        raise InvalidArgument(message, reason=Reason.INVALID_VALUE, column=str(column))
    return cardinalities


def _create_memory_error(cardinalities: Ints, memory_limit: int) -> ResourceExhausted:
    remedy, column = "raise cutoff or acuity, or fit fewer rows", None
    if cardinalities.max() > _ASSUMED_CARDINALITY:
        column = str(cardinalities.argmax())
        remedy = (
            f"every concept stores a count for all {cardinalities.max()} categories of column {column}, "
            f"so exclude that column, group its categories, {remedy}"
        )
    message = f"the concept tree exceeds the memory limit of {memory_limit / 1e6:.0f} MB: {remedy}"
    return ResourceExhausted(message, reason=Reason.MEMORY_LIMIT, parameter="cutoff", column=column)
