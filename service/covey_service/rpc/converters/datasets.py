"""The messages of `DatasetService`."""

from covey.transport.envelope import Envelope
from covey.v1 import dataset_pb2
from covey_service.models.resources import ResourcePage
from covey_service.models.serialization import decode_identity, encode_identity
from covey_service.operations.datasets import DatasetMetadata, UploadDatasetCommand
from covey_service.rpc.converters.resources import decode_persistence
from covey_service.rpc.converters.tables import decode_table


def decode_metadata(message: dataset_pb2.Dataset) -> DatasetMetadata:
    return DatasetMetadata(decode_identity(message), message.rows, message.columns, message.damaged)


def encode_metadata(metadata: DatasetMetadata) -> dataset_pb2.Dataset:
    message = dataset_pb2.Dataset(
        rows=metadata.row_count, columns=metadata.column_count, damaged=metadata.is_damaged
    )
    encode_identity(message, metadata.identity)
    return message


def decode_upload_request(request: Envelope[dataset_pb2.UploadDatasetRequest]) -> UploadDatasetCommand:
    return UploadDatasetCommand(decode_table(request, request.message.table), decode_persistence(request))


def decode_dataset_id(request: Envelope[dataset_pb2.DeleteDatasetRequest]) -> str:
    return request.message.dataset_id


def encode_upload_response(metadata: DatasetMetadata) -> Envelope[dataset_pb2.UploadDatasetResponse]:
    return Envelope(dataset_pb2.UploadDatasetResponse(dataset=encode_metadata(metadata)))


def encode_list_response(page: ResourcePage[DatasetMetadata]) -> Envelope[dataset_pb2.ListDatasetsResponse]:
    datasets = map(encode_metadata, page.items)
    return Envelope(dataset_pb2.ListDatasetsResponse(datasets=datasets, next_page_token=page.next_page_token))


def encode_delete_response(_: None) -> Envelope[dataset_pb2.DeleteDatasetResponse]:
    return Envelope(dataset_pb2.DeleteDatasetResponse())
