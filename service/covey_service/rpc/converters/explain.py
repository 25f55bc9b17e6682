"""The messages of GetRules and ExportSql."""

from dataclasses import asdict

from covey.transport.envelope import Envelope
from covey.transport.fields import get_optional_field
from covey.v1.explain_pb2 import ExportSqlRequest, ExportSqlResponse, GetRulesRequest, GetRulesResponse
from covey_service.models.sql.options import SqlOptions
from covey_service.operations.explain import ExportSqlCommand, GetRulesCommand, ModelRules

_RESPONSE_BYTES = 1 << 20
_RESPONSE_CHARACTERS = _RESPONSE_BYTES // 4


def decode_rules_request(request: Envelope[GetRulesRequest]) -> GetRulesCommand:
    return GetRulesCommand(request.message.model, get_optional_field(request.message, "cluster"))


def encode_rules_responses(result: ModelRules) -> list[Envelope[GetRulesResponse]]:
    messages, byte_count = [GetRulesResponse(row_count=result.row_count)], 0
    for rule in result.rules:
        if byte_count > _RESPONSE_BYTES:
            messages.append(GetRulesResponse(row_count=result.row_count))
            byte_count = 0
        byte_count += messages[-1].rules.add(**asdict(rule)).ByteSize()
    return [Envelope(message) for message in messages]


def decode_sql_request(request: Envelope[ExportSqlRequest]) -> ExportSqlCommand:
    message = request.message
    dialect = {"": "duckdb", "postgresql": "postgres"}.get(message.dialect, message.dialect)
    options = SqlOptions(
        message.table_name,
        dialect,
        message.rules,
        message.cluster_column or "cluster",
        tuple(message.columns),
        get_optional_field(message, "cluster"),
    )
    return ExportSqlCommand(message.model, options)


def encode_sql_responses(sql: str) -> list[Envelope[ExportSqlResponse]]:
    starts = range(0, len(sql), _RESPONSE_CHARACTERS)
    return [Envelope(ExportSqlResponse(sql=sql[start : start + _RESPONSE_CHARACTERS])) for start in starts]
