"""The gRPC handlers: one for each cardinality, shared by all methods."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import grpc

from covey.transport import framing
from covey.transport.envelope import Envelope
from covey.transport.methods import METHODS, DynamicMessage, RpcMethod
from covey.v1.progress_pb2 import Progress
from covey_service.operations.limits import Limits
from covey_service.rpc.call_scope import CallScope, HandlerDependencies
from covey_service.rpc.messages import parse_request, run_unary_request, serialize_response
from covey_service.rpc.predict_session import handle_predict_session
from covey_service.rpc.upload import UploadReader
from covey_service.scheduling.background import ResponseCallback, stream_events


def register_handlers(server: grpc.Server, dependencies: HandlerDependencies) -> None:
    for service in {method.service for method in METHODS.values()}:
        handlers = {
            name: _create_handler(dependencies, method)
            for name, method in METHODS.items()
            if method.service == service
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        server.add_registered_method_handlers(service, handlers)


def _create_handler(
    dependencies: HandlerDependencies, method: RpcMethod
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    if method.name == "PredictSession":
        return grpc.stream_stream_rpc_method_handler(partial(handle_predict_session, dependencies, method))
    if method.streams_requests:
        return grpc.stream_stream_rpc_method_handler(partial(_handle_bidi_stream, dependencies, method))
    if method.streams_responses:
        return grpc.unary_stream_rpc_method_handler(partial(_handle_server_stream, dependencies, method))
    return grpc.unary_unary_rpc_method_handler(partial(_handle_unary, dependencies, method))


def _receive_single_request(
    scope: CallScope, limits: Limits, method: RpcMethod, data: bytes
) -> Envelope[DynamicMessage]:
    scope.accept_call()
    scope.request_message = parse_request(method, data)
    limits.check_upload_size(len(data))
    return Envelope(scope.request_message)


def _run_streaming_request(
    dependencies: HandlerDependencies,
    scope: CallScope,
    request: Envelope[DynamicMessage],
    emit: ResponseCallback,
) -> None:
    emit(dependencies.dispatcher.dispatch_request(scope.context, scope.operation_name, request, emit))


def _handle_unary(
    dependencies: HandlerDependencies, method: RpcMethod, data: bytes, grpc_context: grpc.ServicerContext
) -> bytes:
    with CallScope(dependencies, method, grpc_context) as scope:
        request = _receive_single_request(scope, dependencies.limits, method, data)
        return run_unary_request(dependencies, scope, method, request)


def _handle_server_stream(
    dependencies: HandlerDependencies, method: RpcMethod, data: bytes, grpc_context: grpc.ServicerContext
) -> Iterator[bytes]:
    with CallScope(dependencies, method, grpc_context) as scope:
        request = _receive_single_request(scope, dependencies.limits, method, data)
        work = partial(_run_streaming_request, dependencies, scope, request)
        with closing(stream_events(scope.context.execution, work, dependencies.worker_pool.submit)) as events:
            for event in events:
                if isinstance(event, Envelope):
                    yield serialize_response(method, event)
                elif "progress" in method.response.DESCRIPTOR.fields_by_name:
                    yield method.response(progress=event).SerializeToString()


def _handle_bidi_stream(
    dependencies: HandlerDependencies,
    method: RpcMethod,
    frames: Iterator[bytes],
    grpc_context: grpc.ServicerContext,
) -> Iterator[bytes]:
    with CallScope(dependencies, method, grpc_context) as scope:
        scope.accept_call()
        reader = UploadReader(scope, dependencies.limits, partial(parse_request, method), frames)

        def encode_progress(progress: Progress) -> bytes:
            frame: bytes = method.response(progress=progress).SerializeToString()
            return frame

        request = yield from reader.receive_request(
            dependencies.worker_pool, dependencies.stall_seconds, encode_progress(Progress(stage="receiving"))
        )
        work = partial(_run_streaming_request, dependencies, scope, request)
        with closing(stream_events(scope.context.execution, work, dependencies.worker_pool.submit)) as events:
            for event in events:
                reader.reject_surplus_frame()
                if isinstance(event, Progress):
                    yield encode_progress(event)
                else:
                    yield from framing.encode_frames(event, method.response, "response")
