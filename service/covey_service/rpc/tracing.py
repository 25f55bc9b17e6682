"""OpenTelemetry spans of the server's calls."""

from contextlib import ExitStack

import grpc

from covey.errors import FailedPrecondition


def create_trace_interceptor(endpoint: str, cleanup: ExitStack) -> grpc.ServerInterceptor:
    """Return an interceptor whose spans go to the OTLP collector at `endpoint` until `cleanup` closes."""
    try:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.instrumentation.grpc import filters, server_interceptor
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        message = "--trace-endpoint needs the otel extra: pip install '.[otel]'"
        raise FailedPrecondition(message, parameter="trace_endpoint") from None
    provider = TracerProvider(resource=Resource.create({"service.name": "covey"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=2)))
    cleanup.callback(provider.shutdown)
    # Health and reflection stay unwrapped, so that they keep their own thread pools.
    interceptor: grpc.ServerInterceptor = server_interceptor(  # type: ignore[no-untyped-call]
        provider, filters.service_prefix("covey.")
    )
    return interceptor
