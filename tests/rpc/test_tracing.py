"""Spans reach an OTLP collector on loopback, and continue the caller's trace."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

import covey
from covey.v1 import model_pb2, service_pb2_grpc
from testkit.samples import make_three_blobs
from testkit.servers import ServerProcess, wait_until

TRACE_ID = "ab" * 16


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = {}

    def Export(self, request, context):
        for scope in (scope for resource in request.resource_spans for scope in resource.scope_spans):
            self.spans |= {span.name.rpartition("/")[2]: span for span in scope.spans}
        return trace_service_pb2.ExportTraceServiceResponse()


def test_unary_streaming_and_failed_calls_are_traced(tmp_path):
    collector, receiver = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, receiver)
    flags = ("--trace-endpoint", f"http://127.0.0.1:{receiver.add_insecure_port('127.0.0.1:0')}")
    receiver.start()
    env = {"OTEL_BSP_SCHEDULE_DELAY": "50"}
    with ServerProcess(tmp_path, *flags, env=env, wait=False) as server, server.create_client() as client:
        assert client.fit(make_three_blobs()[0], covey.KMeans(3), progress=lambda _: None).info.clusters == 3
        with pytest.raises(covey.InvalidArgument) as raised:
            client.fit([[float("nan")], [1.0]], covey.KMeans(1))
        assert raised.value.reason == covey.Reason.MISSING_VALUE
        with grpc.insecure_channel(server.address) as channel:
            metadata = [("traceparent", f"00-{TRACE_ID}-{'cd' * 8}-01")]
            service_pb2_grpc.ModelServiceStub(channel).ListModels(
                model_pb2.ListModelsRequest(), metadata=metadata
            )
        wait_until(lambda: {"FitStream", "Fit", "ListModels"} <= collector.spans.keys())
    receiver.stop(None)
    assert collector.spans["ListModels"].trace_id.hex() == TRACE_ID
