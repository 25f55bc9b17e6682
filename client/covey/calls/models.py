"""The calls of `ModelService`."""

from collections.abc import Mapping, Sequence

import numpy as np

from covey.calls.base import ServiceCalls, get_model_reference
from covey.results.model import Model
from covey.results.protocols import ModelReference
from covey.results.rules import Rules
from covey.results.stored import ModelInfo
from covey.transport.envelope import Envelope
from covey.transport.fields import set_fields
from covey.type_aliases import Ttl
from covey.v1 import (
    explain_pb2,
    model_pb2,
    versions_pb2,
)


class ModelServiceCalls(ServiceCalls):
    def get_model(self, model: ModelReference) -> Model:
        """Return a stored model."""
        return self._create_model(
            self._send_unary(model_pb2.GetModelRequest(), model=get_model_reference(model))
        )

    def list_models(self, *, page_size: int | None = None) -> list[ModelInfo]:
        """Return every stored model's metadata, fetched `page_size` at a time."""
        pages = self._iter_pages(model_pb2.ListModelsRequest, page_size)
        return [ModelInfo.from_message(info) for page in pages for info in page.models]

    def delete_model(self, model: ModelReference) -> None:
        """Delete a stored model, and the name that points to it."""
        self._send_unary(model_pb2.DeleteModelRequest(), model=get_model_reference(model))

    def list_versions(self, name: str, *, page_size: int | None = None) -> list[ModelInfo]:
        """Return the stored models that `name` has pointed to, newest first."""
        pages = self._iter_pages(versions_pb2.ListVersionsRequest, page_size, name=name)
        return [ModelInfo.from_message(info) for page in pages for info in page.models]

    def set_alias(self, name: str, model: ModelReference) -> ModelInfo:
        """Point `name` at `model`, atomically."""
        response = self._send_unary(
            versions_pb2.SetAliasRequest(), name=name, model=get_model_reference(model)
        )
        return ModelInfo.from_message(response.message.model)

    def rename_clusters(self, model: ModelReference, names: Mapping[int, str]) -> Model:
        """Return a stored copy of `model` whose clusters have `names`, by cluster id.

        The name that pointed to `model` moves to the copy. Empty text removes a cluster's name.
        """
        return self._create_model(
            self._send_unary(
                versions_pb2.RenameClustersRequest(), model=get_model_reference(model), names=names
            )
        )

    def export_model(self, model: ModelReference) -> bytes:
        """Return the model as the bytes of a file that `import_model` accepts."""
        response = self._send_unary(model_pb2.ExportModelRequest(), model=get_model_reference(model))
        return response.get_array(response.message.file).tobytes()

    def import_model(self, file: bytes, *, name: str | None = None, ttl: Ttl = None) -> Model:
        """Store the exported model whose bytes are `file`."""
        contents = np.frombuffer(file, np.uint8)
        return self._create_model(
            self._send_unary(model_pb2.ImportModelRequest(), file=contents, name=name, ttl=ttl)
        )

    def get_rules(self, model: ModelReference, *, cluster: int | None = None) -> Rules:
        """Return a short rule for each cluster, or only for `cluster`, with its precision and recall."""
        request = Envelope(explain_pb2.GetRulesRequest(model=get_model_reference(model)))
        set_fields(request, request.message, cluster=cluster)
        return Rules(response.message for response in self._send_request(request))

    def to_sql(
        self,
        model: ModelReference,
        table_name: str,
        dialect: str = "duckdb",
        *,
        rules: bool = False,
        cluster_column: str = "cluster",
        columns: Sequence[str] | None = None,
        cluster: int | None = None,
    ) -> str:
        """Return a SELECT of the rows of `table_name`, with Predict's label in `cluster_column`.

        `dialect` is "duckdb", "postgres", "bigquery" or "snowflake". `rules` uses the model's approximate
        rules instead, which every model has. `columns` are the table's names for the model's columns.
        With `cluster`, the rows outside that cluster get -1.
        """
        request = Envelope(explain_pb2.ExportSqlRequest(model=get_model_reference(model)))
        set_fields(
            request,
            request.message,
            table_name=table_name,
            dialect=dialect,
            rules=rules,
            cluster_column=cluster_column,
            columns=columns,
            cluster=cluster,
        )
        return "".join(response.message.sql for response in self._send_request(request))
