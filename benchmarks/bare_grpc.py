"""A grpcio server with none of Covey's service, to show what the transport alone costs."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
from prometheus_client import CollectorRegistry

from covey import latency
from covey.transport.framing import INLINE_BYTES
from covey.v1.array_pb2 import NUMBER_TYPE_FLOAT64
from covey.v1.predict_pb2 import PredictRequest, PredictResponse

CHUNK_BYTES = 1 << 20


def iter_chunks(data):
    return (bytes(data[start : start + CHUNK_BYTES]) for start in range(0, len(data), CHUNK_BYTES))


def _copy_chunks(chunks, size):
    buffer, filled = np.empty(size, np.uint8), 0
    for chunk in chunks:
        buffer[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
        filled += len(chunk)
    assert filled == size


def _handle_exchange(messages, context):
    sent, returned = map(int, next(messages).split())
    _copy_chunks(messages, sent)
    return iter_chunks(memoryview(bytes(returned)))


def create_exchange_call(channel, sent, returned):
    """A call that puts so many bytes into an array on the server, and so many into one here."""
    if sent <= INLINE_BYTES and returned <= INLINE_BYTES:
        stub, request = channel.unary_unary("/bare/Echo"), b"%16d" % returned + bytes(sent)
        return lambda: stub(request)
    stub, data = channel.stream_stream("/bare/Exchange"), np.ones(sent, np.uint8).data

    def iter_messages():
        yield b"%d %d" % (sent, returned)
        yield from iter_chunks(data)

    return lambda: _copy_chunks(stub(iter_messages()), returned)


def _create_latency_series():
    return latency.get_latency_histogram(CollectorRegistry()).labels("Predict", "", "OK")


def _create_minimal_handler(centers):
    from covey_service.engines.kmeans.nearest import NearestCenterSearch

    nearest, series = NearestCenterSearch(centers), _create_latency_series()

    def predict(data, context):
        start, row = time.perf_counter(), PredictRequest.FromString(data).table.packed
        labels, distances = nearest(np.frombuffer(row.data).reshape(row.shape[:]), None)
        response = PredictResponse()
        response.labels.integers.extend(labels.tolist())
        response.distances.floats.extend(distances.tolist())
        series.observe(time.perf_counter() - start)
        return response.SerializeToString()

    return predict


def create_minimal_predict(channel):
    """A minimal Predict: protobuf, the kernel and a histogram on each side, with no checks."""
    stub, series = (
        channel.unary_unary("/bare/Predict", None, PredictResponse.FromString),
        _create_latency_series(),
    )

    def predict(row):
        start, request = time.perf_counter(), PredictRequest(model="bench")
        packed = request.table.packed
        packed.type, packed.data = NUMBER_TYPE_FLOAT64, row.tobytes()
        packed.shape.extend(row.shape)
        labels = np.array(stub(request.SerializeToString()).labels.integers[:])
        series.observe(time.perf_counter() - start)
        return labels

    return predict


def _run_server(ports, centers):
    unary = grpc.unary_unary_rpc_method_handler
    methods = {
        "Empty": unary(lambda request, context: b""),
        "Echo": unary(lambda request, context: bytes(int(request[:16]))),
        "Drain": grpc.stream_unary_rpc_method_handler(lambda chunks, context: b"%d" % sum(map(len, chunks))),
        "Exchange": grpc.stream_stream_rpc_method_handler(_handle_exchange),
    }
    if centers is not None:
        methods["Predict"] = unary(_create_minimal_handler(centers))
    server = grpc.server(ThreadPoolExecutor(8))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bare", methods)])
    ports.put(server.add_insecure_port("127.0.0.1:0"))
    server.start()
    server.wait_for_termination()


@contextmanager
def start_server(centers=None):
    """Yield its address. With `centers`, it also serves `create_minimal_predict`."""
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    process = context.Process(target=_run_server, args=(ports, centers))
    process.start()
    try:
        yield f"127.0.0.1:{ports.get()}"
    finally:
        process.kill()
