"""The messages of Predict and Cut."""

from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name, get_optional_field
from covey.v1.fit_pb2 import CutRequest, CutResponse
from covey.v1.predict_pb2 import PredictRequest, PredictResponse
from covey_service.models.fitted_model import ModelPrediction
from covey_service.operations.predict import CutCommand, PredictCommand, WrittenPrediction
from covey_service.rpc.converters.drift import encode_drift
from covey_service.rpc.converters.tables import decode_table
from covey_service.runtime.arrays import Ints


def decode_request(request: Envelope[PredictRequest]) -> PredictCommand:
    message = request.message
    table, missing = decode_table(request, message.table), get_enum_name(message, "missing")
    return PredictCommand(
        message.model, table, missing, message.outlier_scores, message.output_path, message.drift
    )


def encode_response(prediction: ModelPrediction | WrittenPrediction) -> Envelope[PredictResponse]:
    message = PredictResponse(model_id=prediction.model_id)
    response = Envelope(message)
    if isinstance(prediction, WrittenPrediction):
        message.rows_written = prediction.row_count
        return response
    response.attach_labels(message.labels, prediction.labels)
    if prediction.distances is not None:
        response.attach_array(message.distances, prediction.distances)
    if prediction.probabilities is not None:
        response.attach_array(message.probabilities, prediction.probabilities)
    if prediction.outlier_scores is not None:
        response.attach_array(message.outlier_scores, prediction.outlier_scores)
    if prediction.strengths is not None:
        response.attach_array(message.strengths, prediction.strengths)
    if prediction.cluster_names:
        message.cluster_names.update(prediction.cluster_names)
    if prediction.drift is not None:
        encode_drift(message.drift, prediction.drift)
    if prediction.memberships is not None:
        response.attach_array(message.member_counts, prediction.memberships[0])
        response.attach_array(message.member_clusters, prediction.memberships[1])
    return response


def decode_cut_request(request: Envelope[CutRequest]) -> CutCommand:
    message = request.message
    return CutCommand(
        model=message.model,
        k=get_optional_field(message, "k"),
        threshold=get_optional_field(message, "threshold"),
    )


def encode_cut_response(labels: Ints) -> Envelope[CutResponse]:
    response = Envelope(CutResponse())
    response.attach_array(response.message.labels, labels)
    return response
