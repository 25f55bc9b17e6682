"""Two replicas that share one bucket."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import covey
from testkit.samples import make_three_blobs
from testkit.servers import ServerProcess, wait_until
from tests.s3 import MockS3

DATA = make_three_blobs()[0]
MAX_STALENESS_SECONDS = (
    2  # docs/store.md guarantees that other replicas see a swap or deletion within this time
)


@pytest.fixture(scope="module")
def s3():
    with MockS3() as server:
        yield server


@pytest.fixture(scope="module")
def clients(s3, tmp_path_factory):
    directory = tmp_path_factory.mktemp("replicas")
    with (
        ServerProcess(directory, store=s3.url, env=s3.create_env("a"), wait=False) as server_a,
        ServerProcess(directory, store=s3.url, env=s3.create_env("b"), wait=False) as server_b,
        server_a.create_client(retries=0) as first,
        server_b.create_client(retries=0) as second,
    ):
        yield first, second


def test_replicas_share_models_and_datasets(clients):
    client_a, client_b = clients
    dataset = client_a.upload(DATA)
    model = client_b.fit(dataset, covey.KMeans(3), name="shared")
    np.testing.assert_array_equal(client_a.predict("shared", DATA).labels, model.labels)
    np.testing.assert_array_equal(client_a.get_model(model.id).centers, model.centers)
    assert model.info in client_a.list_models(page_size=1)
    assert client_b.list_datasets() == [dataset]
    client_b.delete_dataset(dataset)
    with pytest.raises(covey.NotFound):
        client_a.fit(dataset, covey.KMeans(3))


def test_swap_and_deletion_are_visible_locally_at_once_and_remotely_within_the_bound(clients):
    client_a, client_b = clients
    old, deleted = (client_a.fit(DATA, covey.KMeans(2), name=name) for name in ("swapped", "deleted"))
    for client in clients:
        for reference in ("swapped", "deleted", deleted.id):
            client.predict(reference, DATA[:1])
    new = client_a.fit(DATA, covey.KMeans(3), name="swapped")
    client_a.delete_model("deleted")
    for client, delay in ((client_a, 0), (client_b, MAX_STALENESS_SECONDS)):
        time.sleep(delay)
        assert client.predict("swapped", DATA[:1]).model_id == new.id
        for reference in ("deleted", deleted.id):
            with pytest.raises(covey.NotFound):
                client.predict(reference, DATA[:1])
    assert client_b.get_model(old.id).name == ""


def test_each_predict_during_swaps_uses_exactly_one_model(clients):
    first = clients[0].fit(DATA, covey.KMeans(2), name="live")
    expected_labels, done = {first.id: first.labels}, threading.Event()

    def predict_until_done(client):
        predictions = [client.predict("live", DATA)]
        while not done.wait(0.01):
            predictions.append(client.predict("live", DATA))
        return predictions

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(predict_until_done, client) for client in clients * 2]
        try:
            old = first
            for k in range(3, 11):
                new = clients[k % 2].fit(DATA, covey.KMeans(k), name="live")
                clients[k % 2].delete_model(old)
                expected_labels[new.id], old = new.labels, new
        finally:
            done.set()
    predictions = [prediction for reader in readers for prediction in reader.result()]
    assert len({prediction.model_id for prediction in predictions}) > 2
    for prediction in predictions:
        np.testing.assert_array_equal(prediction.labels, expected_labels[prediction.model_id])


def test_alias_is_resolved_again_if_its_model_is_deleted_during_the_read(s3, clients):
    client_a, client_b = clients
    old = client_a.fit(DATA, covey.KMeans(2), name="raced")
    with ThreadPoolExecutor(1) as pool, s3.block_requests("b", "GET", old.id) as read_started:
        future = pool.submit(client_b.predict, "raced", DATA)
        assert read_started.wait(30)
        new = client_a.fit(DATA, covey.KMeans(3), name="raced")
        client_a.delete_model(old)
    assert future.result().model_id == new.id


def test_concurrent_calls_read_a_model_once(s3, clients):
    model, requests = clients[0].fit(DATA, covey.KMeans(2)), []
    with s3.intercept_requests(requests.append), ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: clients[1].predict(model, DATA[:1]), range(6)))
    assert sum(request.method == "GET" and model.id in request.path for request in requests) == 1


def test_retry_on_another_replica_returns_the_first_model_without_a_swap(clients):
    client_a, client_b = clients
    first = client_a.fit(DATA, covey.KMeans(2), name="retried", request_id="once")
    later = client_a.fit(DATA, covey.KMeans(3), name="retried")
    retried = client_b.fit(DATA, covey.KMeans(2), name="retried", request_id="once")
    assert (retried.id, retried.info.created) == (first.id, first.info.created)
    assert client_b.get_model("retried").id == later.id


def test_retry_completes_a_partially_failed_swap(s3, clients):
    client_a, client_b = clients
    initial_count = len(s3.list_keys("models/"))
    with (
        s3.intercept_requests(lambda request: "/names/" in request.path and "503 Service Unavailable"),
        pytest.raises(covey.Unavailable),
    ):
        client_a.fit(DATA, covey.KMeans(2), name="partial", request_id="partial")
    model = client_b.fit(DATA, covey.KMeans(2), name="partial", request_id="partial")
    assert client_a.get_model("partial").id == model.id
    assert len(s3.list_keys("models/")) == initial_count + 1


def test_store_outage_is_reported_and_recoverable(s3, clients):
    client_a, client_b = clients
    model = client_a.fit(DATA, covey.KMeans(3), name="kept")
    with s3.simulate_outage():
        for call in (
            lambda: client_a.fit(DATA, covey.KMeans(3)),
            lambda: client_a.start_fit(DATA, covey.KMeans(3)),
            lambda: client_b.predict("kept", DATA),
            client_b.list_models,
        ):
            with pytest.raises(covey.Unavailable, match="--store"):
                call()
        np.testing.assert_array_equal(client_a.fit(DATA, covey.KMeans(3), store=False).labels, model.labels)
    assert client_b.predict("kept", DATA).model_id == model.id
    assert client_a.fit(DATA, covey.KMeans(3)).id


@pytest.mark.parametrize(
    ("status", "error"),
    [("403 Forbidden", covey.FailedPrecondition), ("507 Insufficient Storage", covey.ResourceExhausted)],
)
def test_bucket_that_rejects_writes_is_reported_and_still_readable(s3, clients, status, error):
    client_a, client_b = clients
    model = client_a.fit(DATA, covey.KMeans(3))
    with s3.intercept_requests(lambda request: request.method == "PUT" and status):
        with pytest.raises(error, match="--store"):
            client_a.upload(DATA)
        assert client_b.predict(model, DATA).model_id == model.id
    client_a.delete_dataset(client_a.upload(DATA))


def test_expired_resources_are_not_found_and_their_files_are_deleted(s3, clients):
    client_a, client_b = clients
    long_lived = client_a.fit(DATA, covey.KMeans(2), ttl=3600)
    job = client_a.start_fit(DATA, covey.KMeans(2), store=False, job_ttl=3)
    dataset = client_a.upload(DATA, ttl=3)
    model = client_a.fit(DATA, covey.KMeans(2), name="expiring", ttl=3)
    assert client_b.predict("expiring", dataset).model_id == model.id
    time.sleep(max(model.info.expires.timestamp() - time.time(), 0))
    for call in (
        lambda: client_b.predict("expiring", DATA),
        lambda: client_b.predict(long_lived, dataset),
        lambda: client_b.get_job(job),
    ):
        with pytest.raises(covey.NotFound):
            call()
    assert not {model.id, dataset.id, job.id} & {
        resource.id
        for resource in (*client_b.list_models(), *client_b.list_datasets(), *client_b.list_jobs())
    }
    wait_until(
        lambda: not any(resource.id in key for key in s3.list_keys() for resource in (model, dataset, job))
    )
    client_b.delete_model(long_lived)
    assert s3.list_keys("expiry/") == []
