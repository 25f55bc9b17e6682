"""Two clients that share a bucket on a real S3 server: versions, outages and a full disk."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import covey
from covey_service.storage import concurrency_limit, reference_cache
from covey_service.storage.object_store import ObjectStore
from testkit.s3_proxy import ErrorResponse
from testkit.samples import make_three_blobs
from testkit.servers import wait_until

DATA = make_three_blobs()[0]
MAX_STALENESS_SECONDS = 0.2


@pytest.fixture
def replicas(s3_server, s3_proxy, monkeypatch):
    monkeypatch.setattr(reference_cache, "MAX_STALENESS_SECONDS", MAX_STALENESS_SECONDS)
    monkeypatch.setattr(reference_cache, "_REFRESH_SECONDS", MAX_STALENESS_SECONDS / 2)
    url = s3_server.create_url()
    with (
        covey.Client.local(store=url, keep_versions=2) as first,
        covey.Client.local(store=url, keep_versions=2) as second,
    ):
        yield first, second


def fit_model(client, name, **options):
    return client.fit(DATA, covey.KMeans(3), name=name, **options).id


def predict_model_id(client, reference):
    return client.predict(reference, DATA[:1]).model_id


def test_first_call_after_an_idle_period_sees_a_rollback_or_deletion(replicas, monkeypatch):
    monkeypatch.setattr(reference_cache, "_TIMEOUT_SECONDS", 30)  # a busy machine is not an outage
    writer, reader = replicas
    _, second, third = (fit_model(writer, "n") for _ in range(3))
    assert predict_model_id(reader, "n") == third
    writer.set_alias("n", second)
    time.sleep(MAX_STALENESS_SECONDS)
    assert predict_model_id(reader, "n") == second
    assert [info.id for info in reader.list_versions("n")] == [second, third]
    assert [info.id for info in reader.list_models(page_size=1)] == sorted([second, third])
    writer.delete_model("n")
    time.sleep(MAX_STALENESS_SECONDS)
    for reference in ("n", second):
        with pytest.raises(covey.NotFound):
            predict_model_id(reader, reference)


@pytest.mark.parametrize("outage", ["refuse_connections", "hang_requests"])
def test_cached_models_are_served_throughout_an_outage(replicas, s3_proxy, outage):
    writer, reader = replicas
    model_id = fit_model(writer, "n")
    assert predict_model_id(reader, "n") == model_id
    fit_model(reader, "other")  # a write must not evict other names
    with getattr(s3_proxy, outage)():
        for _ in range(3):
            time.sleep(MAX_STALENESS_SECONDS)
            assert [predict_model_id(reader, reference) for reference in ("n", model_id)] == [model_id] * 2
        assert reader.get_model("n").name == "n"
    newer_id = fit_model(writer, "n")
    wait_until(lambda: predict_model_id(reader, "n") == newer_id)


def test_own_swap_is_served_in_an_outage_and_a_failed_write_evicts_nothing(replicas, s3_proxy):
    client, _ = replicas
    fit_model(client, "n")
    predict_model_id(client, "n")
    model_id = fit_model(client, "n")
    with s3_proxy.refuse_connections():
        with pytest.raises(covey.Unavailable):
            client.delete_model(model_id)
        assert predict_model_id(client, "n") == model_id


def test_cached_model_expires_during_an_outage(replicas, s3_proxy, monkeypatch):
    writer, reader = replicas
    model_id = fit_model(writer, "n", ttl=600)
    assert predict_model_id(reader, "n") == model_id
    get_time_ns = time.time_ns
    with s3_proxy.refuse_connections(), pytest.raises(covey.NotFound):
        monkeypatch.setattr(time, "time_ns", lambda: get_time_ns() + 600 * 10**9)
        predict_model_id(reader, "n")


def test_denied_read_is_not_reported_as_a_damaged_model(replicas, s3_proxy):
    client, _ = replicas
    model_id = fit_model(client, "n")
    with (
        s3_proxy.intercept_requests(
            lambda request: model_id in request.path and ErrorResponse(403, "Denied")
        ),
        pytest.raises(covey.FailedPrecondition, match="credentials"),
    ):
        client.list_models()


def test_hanging_store_blocks_a_bounded_number_of_threads(s3_server, s3_proxy, monkeypatch):
    monkeypatch.setattr(concurrency_limit, "_STALL_SECONDS", 0.1)
    objects = ObjectStore(s3_server.create_url(), max_concurrency=3)
    with ThreadPoolExecutor(10) as pool, s3_proxy.hang_requests() as requests:
        futures = [pool.submit(objects.get_size, "a/b") for _ in range(10)]
        wait_until(lambda: sum(future.done() for future in futures) == 7 and len(requests) == 3, 5)
    assert sum(isinstance(future.exception(), covey.Unavailable) for future in futures) == 7
    assert objects.create_object("a/b", b"")


def test_models_can_be_deleted_on_a_full_disk(replicas, s3_proxy):
    client, _ = replicas
    model_ids = [fit_model(client, "n") for _ in range(2)]
    disk_full = ErrorResponse(507, "XMinioStorageFull")
    with s3_proxy.intercept_requests(lambda request: request.method == "PUT" and disk_full):
        with pytest.raises(covey.ResourceExhausted, match="disk is full"):
            fit_model(client, "n")
        for model_id in model_ids:
            client.delete_model(model_id)
    assert client.list_models() == []


def test_name_never_dangles_when_set_alias_races_retention(replicas):
    first_client, second_client = replicas
    model_ids = [fit_model(first_client, "nightly") for _ in range(2)]

    def pin_model(name, model_id):
        with suppress(covey.NotFound):
            return second_client.set_alias(name, model_id).id

    with ThreadPoolExecutor(1) as pool:
        for index in range(3):
            fit = pool.submit(fit_model, first_client, "nightly")
            time.sleep(0.05 * index)
            pinned_id = pin_model(f"pin-{index}", model_ids[-2])
            model_ids.append(fit.result())
            if pinned_id:
                assert predict_model_id(first_client, f"pin-{index}") == pinned_id
            else:
                assert model_ids[-3] not in {info.id for info in first_client.list_models()}
