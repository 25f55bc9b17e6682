"""The messages of ListVersions, SetAlias and RenameClusters."""

from covey.transport.envelope import Envelope
from covey.v1 import versions_pb2
from covey_service.models.fitted_model import FittedModel, ModelMetadata
from covey_service.models.resources import ResourcePage
from covey_service.models.serialization import encode_metadata
from covey_service.operations.versions import ListVersionsCommand, RenameClustersCommand, SetAliasCommand
from covey_service.rpc.converters.models import encode_model_page, encode_model_response
from covey_service.rpc.converters.resources import decode_page_request, decode_persistence


def decode_list_request(request: Envelope[versions_pb2.ListVersionsRequest]) -> ListVersionsCommand:
    return ListVersionsCommand(request.message.name, decode_page_request(request))


def encode_list_response(page: ResourcePage[ModelMetadata]) -> Envelope[versions_pb2.ListVersionsResponse]:
    return encode_model_page(versions_pb2.ListVersionsResponse(), page)


def decode_alias_request(request: Envelope[versions_pb2.SetAliasRequest]) -> SetAliasCommand:
    return SetAliasCommand(request.message.name, request.message.model)


def encode_alias_response(metadata: ModelMetadata) -> Envelope[versions_pb2.SetAliasResponse]:
    message = versions_pb2.SetAliasResponse()
    encode_metadata(message.model, metadata)
    return Envelope(message)


def decode_rename_request(request: Envelope[versions_pb2.RenameClustersRequest]) -> RenameClustersCommand:
    message = request.message
    return RenameClustersCommand(message.model, dict(message.names), decode_persistence(request))


def encode_rename_response(model: FittedModel) -> Envelope[versions_pb2.RenameClustersResponse]:
    return encode_model_response(versions_pb2.RenameClustersResponse(), model)
