"""The engines' `Partitions` protocol, implemented with Parquet partitions on Dask workers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey.sampling import sample_rows
from covey_service.distributed import parquet, worker
from covey_service.distributed.execution import DistributedContext
from covey_service.distributed.parquet import ParquetPartition
from covey_service.distributed.session import ClusterStatus, WorkerInputs, split_round_robin
from covey_service.engines.capabilities import Argument, Result
from covey_service.preprocessing import cell_validation
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

_MAX_RESIDENT_FRACTION = 0.3  # of the workers' memory; a larger table is read again in each step
# A shard is one Dask task per step. With two per thread, two workers can share a lost worker's load.
_SHARDS_PER_THREAD = 2

_PartitionFunction = Callable[[Matrix, Argument, ExecutionContext], Result]


class _EncodedPartition(NamedTuple):
    partition: ParquetPartition
    encoding: Encoding


def _read_features(_: None, source: _EncodedPartition, execution: ExecutionContext) -> Matrix:
    values = parquet.read_partition(source.partition, execution)
    with parquet.locate_errors(source.partition):
        try:
            return source.encoding.transform(values, None, execution).features.values
        except InvalidArgument as error:
            if error.reason != Reason.MISSING_VALUE:
                raise
            # Replace the advice to set `missing`, which a fit on Parquet does not support.
            problem = "is missing, and a fit on Parquet does not accept missing values"
            raise cell_validation.create_cell_error(
                np.isnan(values), source.encoding.columns, problem, Reason.MISSING_VALUE
            ) from None


def _apply_to_partition(
    shard: list[Matrix] | None,
    task: tuple[_PartitionFunction[Argument, Result], _EncodedPartition | int, Argument],
    execution: ExecutionContext,
) -> Result:
    """Run `task` on its source: a partition to read, or an index into the resident `shard`."""
    function, source, argument = task
    if isinstance(source, _EncodedPartition):
        return function(_read_features(None, source, execution), argument, execution)
    assert shard is not None
    return function(shard[source], argument, execution)


def _take_rows(values: Matrix, row_indices: Ints, execution: ExecutionContext) -> Matrix:
    return values[row_indices]


class ParquetPartitions:
    """Partitions grouped into shards. With `allow_resident`, they stay in the workers' memory if they fit.

    Results are returned per partition, so they do not depend on the number of workers.
    """

    def __init__(
        self,
        partitions: Sequence[ParquetPartition],
        encoding: Encoding,
        execution: DistributedContext,
        allow_resident: bool = True,
    ) -> None:
        self._execution = execution
        self._sources = [_EncodedPartition(partition, encoding) for partition in partitions]
        self._row_offsets = np.cumsum([0, *(partition.row_count for partition in partitions)])
        self.row_count = int(self._row_offsets[-1])
        status = execution.session.wait_for_workers()
        self._shard_count = _SHARDS_PER_THREAD * status.thread_count
        table_bytes = 8 * self.row_count * encoding.width
        self._is_resident = allow_resident and table_bytes <= _MAX_RESIDENT_FRACTION * status.memory_bytes

    def map_partitions(
        self, function: _PartitionFunction[Argument, Result], argument: Argument
    ) -> list[Result]:
        return self._map_with_arguments(function, [argument] * len(self._sources))

    def sample_rows(self, count: int, seed: int) -> Matrix:
        self._execution.report_progress("sampling")
        row_indices = sample_rows(self.row_count, count, seed)
        groups = np.split(row_indices, np.searchsorted(row_indices, self._row_offsets[1:-1]))
        local_indices = [group - offset for group, offset in zip(groups, self._row_offsets)]
        return np.concatenate(self._map_with_arguments(_take_rows, local_indices))

    def _map_with_arguments(
        self, function: _PartitionFunction[Argument, Result], arguments: Sequence[Argument]
    ) -> list[Result]:
        """Apply `function` to each partition and the corresponding element of `arguments`."""
        session = self._execution.session
        if not self._is_resident:
            self._shard_count = _SHARDS_PER_THREAD * session.wait_for_workers().thread_count
        tasks = [
            (function, index // self._shard_count if self._is_resident else source, argument)
            for index, (source, argument) in enumerate(zip(self._sources, arguments))
        ]
        batches = split_round_robin(tasks, self._shard_count)
        results, _ = session.run_step(_apply_to_partition, batches, self, self._load_shards)
        return results

    def _load_shards(self, status: ClusterStatus) -> WorkerInputs:
        if not self._is_resident:
            return WorkerInputs()
        batches = [
            worker.serialize_batch(_read_features, shard, self._execution.memory_limit)
            for shard in split_round_robin(self._sources, self._shard_count)
        ]
        return WorkerInputs(status.client.map(worker.load_batch, batches, pure=False))
