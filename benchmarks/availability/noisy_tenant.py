"""Loads that saturate a server from another process. Each thread repeats one call until it is killed."""

import multiprocessing
import random
import threading
import time
from contextlib import contextmanager, suppress

import grpc

import covey
from covey.v1 import service_pb2_grpc, streams_pb2
from testkit.generators import make_blobs
from testkit.replicas import fit_named_model, predict_row
from testkit.samples import make_long_search

NOISY_TOKEN = "noisy-0123456789abcdef"
THREAD_COUNT = 64
_MAX_SECONDS = 60


def prepare_watchers(client, address, memory_limit):
    job = client.start_search(**make_long_search())
    return lambda: client.watch_job(job)


def prepare_uploads(client, address, memory_limit):
    """Together the uploads announce all of the memory. Each sends a row a second, and so never stalls."""
    stub = service_pb2_grpc.ClusteringServiceStub(grpc.insecure_channel(address))

    def iter_frames():
        shape = [memory_limit // (THREAD_COUNT * 80), 10]
        table = {"packed": {"shape": shape, "type": "NUMBER_TYPE_FLOAT64", "slot": 1}}
        yield streams_pb2.FitStreamRequest(request={"table": table})
        for _ in range(_MAX_SECONDS):
            time.sleep(1)
            yield streams_pb2.FitStreamRequest(chunk={"slot": 1, "data": bytes(80)})

    return lambda: list(stub.FitStream(iter_frames(), metadata=[("authorization", f"Bearer {NOISY_TOKEN}")]))


def prepare_fits(client, address, memory_limit):
    dataset = client.upload(make_blobs(100_000, 16, 8))
    return lambda: client.fit(dataset, covey.KMeans(200), store=False)


def prepare_flood(client, address, memory_limit):
    fit_named_model(client)
    return lambda: predict_row(client, 0)


def _run_load(prepare_call, address, memory_limit):
    call = prepare_call(covey.Client(address, token=NOISY_TOKEN), address, memory_limit)
    deadline = time.monotonic() + _MAX_SECONDS

    def repeat_call():
        while time.monotonic() < deadline:
            with suppress(covey.ResourceExhausted, grpc.RpcError):
                call()
                continue
            time.sleep(random.uniform(0.5, 1.5))  # a rejected call is repeated after a backoff

    for _ in range(THREAD_COUNT):
        threading.Thread(target=repeat_call, daemon=True).start()
    time.sleep(_MAX_SECONDS)


@contextmanager
def run_noisy_tenant(server, prepare_call):
    arguments = prepare_call, server.address, int(server.get_metric("covey_memory_limit_bytes"))
    process = multiprocessing.get_context("spawn").Process(target=_run_load, args=arguments)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
