"""The messages of Evaluate."""

from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name
from covey.v1.evaluate_pb2 import EvaluateRequest, EvaluateResponse
from covey_service.operations.evaluate import CompareSubspacesCommand, EvaluateCommand, EvaluationResult
from covey_service.rpc.converters.search import decode_clusters
from covey_service.rpc.converters.tables import decode_preprocessing, decode_table
from covey_service.runtime.validation import require


def decode_request(request: Envelope[EvaluateRequest]) -> EvaluateCommand | CompareSubspacesCommand:
    message = request.message
    if message.HasField("clusters") or message.HasField("true_clusters"):
        has_both = message.HasField("clusters") and message.HasField("true_clusters")
        require(
            has_both and not message.HasField("labels"),
            "E4SC needs clusters and true_clusters, and no labels",
        )
        return CompareSubspacesCommand(
            decode_clusters(request, message.clusters), decode_clusters(request, message.true_clusters)
        )
    return EvaluateCommand(
        table=decode_table(request, message.table) if message.HasField("table") else None,
        labels=request.get_optional_array(message, "labels"),
        truth=request.get_optional_array(message, "truth"),
        score_names=message.metrics[:],
        metric=get_enum_name(message, "distance") or "euclidean",
        preprocessing=decode_preprocessing(message),
        weights=request.get_optional_array(message, "sample_weight"),
    )


def encode_response(result: EvaluationResult) -> Envelope[EvaluateResponse]:
    message = EvaluateResponse(
        scores=result.scores, undefined=result.undefined_reasons, noise_share=result.noise_fraction
    )
    response = Envelope(message)
    for field_name, values in result.details.items():
        response.attach_array(getattr(message, field_name), values)
    return response
