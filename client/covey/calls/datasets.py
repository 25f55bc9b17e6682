"""The calls of `DatasetService`."""

from covey import requests
from covey.calls.base import ServiceCalls, get_resource_id
from covey.results.protocols import Data
from covey.results.stored import Dataset
from covey.type_aliases import Ttl
from covey.v1 import (
    dataset_pb2,
)


class DatasetServiceCalls(ServiceCalls):
    def upload(self, data: Data, *, ttl: Ttl = None, timeout: float | None = None) -> Dataset:
        """Store a table on the server. Pass the result as `data` any number of times."""
        request = requests.build_table_request(dataset_pb2.UploadDatasetRequest(), data, ttl=ttl)
        return Dataset.from_message(self._send_request(request, timeout)[-1].message.dataset)

    def list_datasets(self, *, page_size: int | None = None) -> list[Dataset]:
        """Return every uploaded data set's metadata, fetched `page_size` at a time."""
        pages = self._iter_pages(dataset_pb2.ListDatasetsRequest, page_size)
        return [Dataset.from_message(dataset) for page in pages for dataset in page.datasets]

    def delete_dataset(self, dataset: Dataset | str) -> None:
        """Delete an uploaded data set."""
        self._send_unary(dataset_pb2.DeleteDatasetRequest(), dataset_id=get_resource_id(dataset))
