"""Uploads, lists and deletes data sets."""

from dataclasses import dataclass
from typing import Protocol

from covey.tables.table import Table
from covey_service.models.resources import PageQuery, PersistenceOptions, ResourceIdentity, ResourcePage
from covey_service.operations.context import RequestContext
from covey_service.operations.tables import TableLoader, TableSource
from covey_service.preprocessing.cell_validation import validate_cells


@dataclass(frozen=True)
class DatasetMetadata:
    """What a list of data sets shows. A damaged data set has only its id."""

    identity: ResourceIdentity
    row_count: int
    column_count: int
    is_damaged: bool = False


@dataclass(frozen=True)
class UploadDatasetCommand:
    table: TableSource
    persistence: PersistenceOptions


class DatasetStore(Protocol):
    def add_dataset(self, namespace: str, table: Table, options: PersistenceOptions) -> DatasetMetadata:
        """Store `table`. A retry returns the first attempt's data set."""

    def list_datasets(self, namespace: str, request: PageQuery) -> ResourcePage[DatasetMetadata]: ...

    def require_dataset(self, namespace: str, dataset_id: str) -> None:
        """Raise `NotFound` if the data set is absent or has expired."""

    def delete_dataset(self, namespace: str, dataset_id: str) -> None: ...


class DatasetOperations:
    def __init__(self, datasets: DatasetStore, tables: TableLoader) -> None:
        self._datasets, self._tables = datasets, tables

    def upload_dataset(self, context: RequestContext, command: UploadDatasetCommand) -> DatasetMetadata:
        table = self._tables.load_table(context, command.table)
        validate_cells(table.values, table.columns, context.execution, fitting=False)
        context.reservation.reserve_memory(2 * table.values.nbytes)
        return self._datasets.add_dataset(context.namespace, table, command.persistence)

    def list_datasets(self, context: RequestContext, request: PageQuery) -> ResourcePage[DatasetMetadata]:
        return self._datasets.list_datasets(context.namespace, request)

    def delete_dataset(self, context: RequestContext, dataset_id: str) -> None:
        self._datasets.require_dataset(context.namespace, dataset_id)
        self._datasets.delete_dataset(context.namespace, dataset_id)
