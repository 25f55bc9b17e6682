"""The messages of Fit."""

from covey.transport.envelope import Envelope
from covey.v1.fit_pb2 import FitRequest, FitResponse
from covey_service.models.engine_factory import EngineSpec
from covey_service.models.fitted_model import FittedModel
from covey_service.models.provenance import AUTO_CLUSTER, Alternative
from covey_service.models.provenance_serialization import decode_alternative, decode_engine_spec
from covey_service.operations.fit import FitCommand, ModelRefit, ModelUpdate
from covey_service.rpc.converters.models import encode_model_response
from covey_service.rpc.converters.resources import decode_persistence
from covey_service.rpc.converters.tables import decode_preprocessing, decode_table
from covey_service.runtime.validation import require


def decode_request(request: Envelope[FitRequest]) -> FitCommand:
    message = request.message
    is_stored = message.store or not message.HasField("store")
    require(
        is_stored or not (message.name or message.HasField("ttl")),
        "a model that is not stored has no name or ttl",
        parameter="name" if message.name else "ttl",
    )
    return FitCommand(
        table=decode_table(request, message.table),
        algorithm=_decode_start(request),
        preprocessing=decode_preprocessing(message),
        persistence=decode_persistence(request, message.name) if is_stored else None,
        weights=request.get_optional_array(message, "sample_weight"),
        profile_columns=tuple(message.profile_columns),
        ignored_columns={column.name: column.reason for column in message.ignored_columns},
    )


def _decode_start(request: Envelope[FitRequest]) -> EngineSpec | Alternative | ModelRefit | ModelUpdate:
    message = request.message
    match message.WhichOneof("start"):
        case "algorithm":
            return decode_engine_spec(request, message.algorithm)
        case "alternative":
            return decode_alternative(request, message.alternative)
        case "refit":
            return ModelRefit(message.refit)
        case "update":
            return ModelUpdate(message.update)
    return EngineSpec(AUTO_CLUSTER, {})


def encode_response(model: FittedModel) -> Envelope[FitResponse]:
    return encode_model_response(FitResponse(), model)
