"""Which CANCELLED statuses the SDK retries."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import covey
from covey.transport.status import build_status_metadata


@pytest.mark.parametrize(("has_details", "expected_call_count"), [(False, 2), (True, 1)])
def test_cancelled_is_retried_unless_a_handler_chose_it(has_details, expected_call_count):
    requests = []

    def cancel_first_call(request, context):
        requests.append(request)
        if len(requests) > 1:
            context.abort(grpc.StatusCode.NOT_FOUND, "second call")
        if has_details:
            context.set_trailing_metadata(build_status_metadata(covey.Cancelled(), "CANCELLED", "first call"))
        context.abort(grpc.StatusCode.CANCELLED, "first call")

    handlers = {"ListModels": grpc.unary_unary_rpc_method_handler(cancel_first_call)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("covey.v1.ModelService", handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with covey.Client(f"127.0.0.1:{port}") as client, pytest.raises(covey.CoveyError) as raised:
        client.list_models()
    server.stop(None)
    assert len(requests) == expected_call_count
    assert raised.type is (covey.Cancelled if has_details else covey.NotFound)
