"""Failed Predicts with two replicas on MinIO. A scenario yields (description, failure count, limit)."""

import json
import time
from functools import partial

import grpc

import covey
from covey.v1 import predict_pb2, service_pb2_grpc
from testkit.minio import MinioServer
from testkit.replicas import (
    MODEL_NAME,
    VALUES,
    PredictLoad,
    ReplicaSet,
    RotatedCredentials,
    fit_named_model,
    predict_row,
    run_rotation_under_load,
)
from testkit.s3_proxy import S3Proxy

_THREAD_COUNT = 64
_OUTAGE_SECONDS = 60
_RETRY_POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{}], "retryPolicy": _RETRY_POLICY}],
}


def _summarize_load(load, description):
    failures = load.count_failures()
    details = f": {dict(failures)}" if failures else ""
    return f"{load.call_count:,} calls {description}{details}", failures.total(), 0


def _predict_with_stub(stub, index):
    request = predict_pb2.PredictRequest(model=MODEL_NAME, table={"rows": [{"values": VALUES[index]}]})
    return stub.Predict(request, timeout=30).labels.integers[0]


def measure_restart(directory):
    options = [("grpc.service_config", json.dumps(_SERVICE_CONFIG)), ("grpc.enable_http_proxy", 0)]
    with (
        MinioServer(directory) as minio,
        ReplicaSet(
            directory, minio.create_url(), minio.create_env(), "--shutdown-delay-seconds", 2
        ) as replicas,
        covey.Client(replicas.address) as client,
        grpc.insecure_channel(
            replicas.address, [*options, ("grpc.max_reconnect_backoff_ms", 1000)]
        ) as channel,
    ):
        labels, stub = fit_named_model(client), service_pb2_grpc.ClusteringServiceStub(channel)
        for description, predict in (
            ("from the SDK", partial(predict_row, client)),
            ("from generated stubs that retry only UNAVAILABLE", partial(_predict_with_stub, stub)),
        ):
            with PredictLoad(predict, labels, _THREAD_COUNT) as load:
                replicas.restart_each()
                load.wait_for_calls(1000)
            yield _summarize_load(load, description)


def measure_outage(directory):
    with (
        MinioServer(directory) as minio,
        S3Proxy(minio.port) as proxy,
        ReplicaSet(directory, minio.create_url(), proxy.create_env()) as replicas,
        covey.Client(replicas.address, retries=0) as client,
    ):
        with PredictLoad(partial(predict_row, client), fit_named_model(client), _THREAD_COUNT) as load:
            load.wait_for_calls(1000)
            for inject_fault in (proxy.hang_requests, proxy.refuse_connections):
                with inject_fault():
                    time.sleep(_OUTAGE_SECONDS / 2)
                    staleness = replicas.servers[0].get_metric("covey_model_staleness_seconds")
            load.wait_for_calls(1000)
        yield _summarize_load(load, f"without retries, with models up to {staleness:.0f} s stale")


def measure_rotation(directory):
    credentials = RotatedCredentials(directory)
    with (
        MinioServer(directory) as minio,
        ReplicaSet(directory, minio.create_url(), minio.create_env(), *credentials.flags) as replicas,
    ):
        load = run_rotation_under_load(replicas.servers, credentials, _THREAD_COUNT)
        yield _summarize_load(load, "through a new authority, certificates and token")


SCENARIOS = {"restart": measure_restart, "outage": measure_outage, "rotation": measure_rotation}
