"""The messages of `ModelService`."""

from typing import TypeVar

import numpy as np

from covey.transport.envelope import Envelope
from covey.v1 import model_pb2
from covey.v1.fit_pb2 import FitResponse
from covey.v1.versions_pb2 import ListVersionsResponse, RenameClustersResponse
from covey_service.models.fitted_model import FittedModel, ModelMetadata
from covey_service.models.resources import ResourcePage
from covey_service.models.serialization import encode_metadata, encode_public_model
from covey_service.operations.model_management import ImportModelCommand, NamedModel
from covey_service.rpc.converters.resources import decode_persistence

ModelResponse = TypeVar(
    "ModelResponse",
    FitResponse,
    model_pb2.GetModelResponse,
    model_pb2.ImportModelResponse,
    RenameClustersResponse,
)
ModelPage = TypeVar("ModelPage", model_pb2.ListModelsResponse, ListVersionsResponse)


def encode_model_response(message: ModelResponse, model: FittedModel) -> Envelope[ModelResponse]:
    """Fill `message.model`. The envelope borrows the model's arrays, and keeps a transient model alive."""
    response = Envelope(message, keep_alive=model, borrowed=True)
    encode_public_model(response, message.model, model)
    return response


def decode_reference(
    request: Envelope[
        model_pb2.GetModelRequest | model_pb2.DeleteModelRequest | model_pb2.ExportModelRequest
    ],
) -> str:
    return request.message.model


def decode_import_request(request: Envelope[model_pb2.ImportModelRequest]) -> ImportModelCommand:
    message = request.message
    return ImportModelCommand(request.get_array(message.file), decode_persistence(request, message.name))


def encode_get_response(result: NamedModel) -> Envelope[model_pb2.GetModelResponse]:
    response = encode_model_response(model_pb2.GetModelResponse(), result.model)
    response.message.model.info.name = result.current_name
    return response


def encode_list_response(page: ResourcePage[ModelMetadata]) -> Envelope[model_pb2.ListModelsResponse]:
    return encode_model_page(model_pb2.ListModelsResponse(), page)


def encode_model_page(message: ModelPage, page: ResourcePage[ModelMetadata]) -> Envelope[ModelPage]:
    message.next_page_token = page.next_page_token
    for metadata in page.items:
        encode_metadata(message.models.add(), metadata)
    return Envelope(message)


def encode_delete_response(_: None) -> Envelope[model_pb2.DeleteModelResponse]:
    return Envelope(model_pb2.DeleteModelResponse())


def encode_export_response(file: bytes) -> Envelope[model_pb2.ExportModelResponse]:
    response = Envelope(model_pb2.ExportModelResponse())
    response.attach_array(response.message.file, np.frombuffer(file, np.uint8))
    return response


def encode_import_response(model: FittedModel) -> Envelope[model_pb2.ImportModelResponse]:
    return encode_model_response(model_pb2.ImportModelResponse(), model)
