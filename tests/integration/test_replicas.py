"""Two replicas on MinIO fail no Predict through a rolling restart, a store outage or a rotation."""

import time
from functools import partial

import pytest

import covey
from testkit.replicas import (
    PredictLoad,
    ReplicaSet,
    RotatedCredentials,
    fit_named_model,
    predict_row,
    run_rotation_under_load,
)
from testkit.s3_proxy import S3Proxy
from testkit.servers import ServerProcess, wait_until

THREAD_COUNT = 64


@pytest.fixture(scope="module")
def proxy(minio):
    with S3Proxy(minio.port) as store_proxy:
        yield store_proxy


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, minio, proxy):
    directory, flags = tmp_path_factory.mktemp("replicas"), ("--shutdown-delay-seconds", 0.5)
    with ReplicaSet(directory, minio.create_url(), proxy.create_env(), *flags) as replica_set:
        yield replica_set


@pytest.fixture
def load(replicas):
    with covey.Client(replicas.address) as client:
        labels = fit_named_model(client)
        # The pause leaves CPU time for the replicas that start.
        with PredictLoad(partial(predict_row, client), labels, THREAD_COUNT, 0.05) as predict_load:
            predict_load.wait_for_calls(500)
            yield predict_load


def test_store_outage_fails_no_predict(replicas, proxy, load):
    def list_staleness():
        return [server.get_metric("covey_model_staleness_seconds") for server in replicas.servers]

    with proxy.hang_requests():
        wait_until(lambda: min(list_staleness()) > 4)
        load.wait_for_calls(500)
        assert [server.get_metric("covey_ready") for server in replicas.servers] == [1, 1]
    wait_until(lambda: max(list_staleness()) == 0)
    assert load.count_failures() == {}


def test_rolling_restart_fails_no_predict(replicas, load):
    replicas.restart_each()
    load.wait_for_calls(500)
    assert load.count_failures() == {}


def test_rotation_fails_no_predict(tmp_path, minio):
    credentials = RotatedCredentials(tmp_path)
    old_token = credentials.token
    with ReplicaSet(tmp_path, minio.create_url(), minio.create_env(), *credentials.flags) as replicas:
        assert run_rotation_under_load(replicas.servers, credentials, THREAD_COUNT).count_failures() == {}
        with (
            replicas.servers[0].create_client(token=old_token, tls=credentials.tls) as client,
            pytest.raises(covey.Unauthenticated),
        ):
            predict_row(client, 0)


def test_replica_is_ready_only_once_its_bucket_exists(tmp_path, minio):
    with ServerProcess(
        tmp_path, store="s3://late-bucket/covey", env=minio.create_env(), wait=False
    ) as server:
        assert server.wait_for_event("the store is not accessible")["error"] == "FAILED_PRECONDITION"
        time.sleep(1.5)
        assert server.get_metric("covey_ready") == 0
        (minio.log.parent / "data" / "late-bucket").mkdir()
        server.wait_for_event("ready")
