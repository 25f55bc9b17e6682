"""Stores data sets as `Table` messages. It implements the operations' `DatasetStore` and `DatasetReader`."""

from functools import partial

from covey.tables.table import Table
from covey.transport.columns import encode_columns
from covey.transport.envelope import Envelope
from covey.v1.dataset_pb2 import Dataset
from covey.v1.stored_pb2 import StoredDataset
from covey_service.models.resources import PageQuery, PersistenceOptions, ResourcePage, create_identity
from covey_service.operations.datasets import DatasetMetadata
from covey_service.operations.tables import TableSource
from covey_service.rpc.converters.datasets import decode_metadata, encode_metadata
from covey_service.rpc.converters.tables import decode_table
from covey_service.storage.repository import Repository


class MessageDatasetStore:
    def __init__(self, repository: Repository[StoredDataset, Dataset]) -> None:
        self._repository = repository

    def add_dataset(self, namespace: str, table: Table, options: PersistenceOptions) -> DatasetMetadata:
        row_count, column_count = table.values.shape
        identity = create_identity(self._repository, namespace, options)
        metadata = DatasetMetadata(identity, row_count, column_count)
        envelope = Envelope(StoredDataset(dataset=encode_metadata(metadata)))
        envelope.attach_array(envelope.message.table.packed, table.values)
        encode_columns(envelope.message.table.columns, table.columns)
        if self._repository.add_resource(namespace, envelope):
            return metadata
        return decode_metadata(self._repository.read_info(namespace, identity.id))

    def get_file_size(self, namespace: str, dataset_id: str) -> int:
        return self._repository.get_size(namespace, dataset_id)

    def read_table(self, namespace: str, dataset_id: str) -> TableSource:
        envelope = self._repository.read_resource(namespace, dataset_id)
        return decode_table(envelope, envelope.message.table)

    def list_datasets(self, namespace: str, request: PageQuery) -> ResourcePage[DatasetMetadata]:
        read_info = partial(self._repository.read_info, namespace)
        messages, token = self._repository.list_page(namespace, request, read_info)
        return ResourcePage([decode_metadata(message) for message in messages], token)

    def require_dataset(self, namespace: str, dataset_id: str) -> None:
        if not self._repository.has_resource(namespace, dataset_id):
            raise self._repository.create_not_found_error(dataset_id)

    def delete_dataset(self, namespace: str, dataset_id: str) -> None:
        self._repository.delete_resource(namespace, dataset_id)
