"""The messages of Sweep."""

from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name, get_optional_field, set_fields
from covey.v1.sweep_pb2 import SweepRequest, SweepResponse, SweepSummary, Trial
from covey_service.models.provenance_serialization import decode_engine_spec
from covey_service.operations.sweep import CompletedTrial, SweepCommand, SweepReport
from covey_service.rpc.converters.tables import decode_preprocessing, decode_table


def decode_request(request: Envelope[SweepRequest]) -> SweepCommand:
    message = request.message
    return SweepCommand(
        table=decode_table(request, message.table),
        configurations=[decode_engine_spec(request, algorithm) for algorithm in message.configurations],
        preprocessing=decode_preprocessing(message),
        truth=request.get_optional_array(message, "truth"),
        score_names=message.metrics[:],
        max_scored_rows=get_optional_field(message, "score_sample"),
        chooses_k=message.choose_k,
        criterion=get_enum_name(message, "criterion"),
        weights=request.get_optional_array(message, "sample_weight"),
    )


def encode_trial(_: SweepRequest, trial: CompletedTrial) -> Envelope[SweepResponse]:
    result = trial.result
    message = Trial(
        index=trial.index,
        k=trial.k,
        clusters=result.clusters,
        scores=result.scores,
        undefined=result.undefined,
        skipped=result.skipped,
    )
    return Envelope(SweepResponse(trial=message))


def encode_summary(report: SweepReport) -> Envelope[SweepResponse]:
    response = Envelope(SweepResponse(summary=SweepSummary(sampled_rows=report.sampled_row_count)))
    if choice := report.choice:
        summary = response.message.summary
        summary.choices.update(choice.best_k_by_criterion)
        set_fields(
            response,
            summary,
            criterion=choice.criterion,
            best_k=choice.best_k_by_criterion.get(choice.criterion),
            has_structure=choice.has_structure,
        )
    return response
