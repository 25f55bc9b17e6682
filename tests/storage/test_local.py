"""What local mode persists, what it holds in memory, and how both expire."""

import gc
import time

import numpy as np
import pytest

import covey
from covey_service.storage.cache import Cache
from covey_service.storage.object_store import ObjectStore
from testkit.samples import make_three_blobs

DATA = make_three_blobs()[0]


@pytest.fixture
def store_directory(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def local(store_directory):
    with covey.Client.local(store=store_directory) as client:
        yield client


@pytest.fixture
def advance_clock(monkeypatch):
    def advance(seconds):
        now = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: now() + seconds * 10**9)
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)

    return advance


def test_only_named_models_are_persisted(local, store_directory):
    unnamed = local.fit(local.upload(DATA), covey.KMeans(3))
    detached = local.job_result(local.start_fit(DATA, covey.KMeans(3)))
    assert {model.id for model in local.list_models(page_size=1)} == {unnamed.id, detached.id}
    assert not store_directory.exists()
    named = local.fit(DATA, covey.KMeans(3), name="permanent")
    assert all(named.id in path.name for path in store_directory.rglob("*") if path.is_file())
    with covey.Client.local(store=store_directory) as other:
        assert other.list_models() == [named.info]
        np.testing.assert_array_equal(other.predict("permanent", DATA).labels, named.labels)


def test_unnamed_model_lives_while_a_result_or_job_references_it(local, monkeypatch):
    monkeypatch.setattr(Cache, "put", lambda *_, **__: None)
    job = local.watch_job(local.start_fit(DATA, covey.KMeans(3)))
    gc.collect()
    model = local.job_result(job)
    local.delete_job(job)
    gc.collect()
    np.testing.assert_array_equal(model.predict(DATA).labels, model.labels)
    del model
    gc.collect()
    assert local.list_models() == []


def test_next_write_deletes_expired_resources(local, store_directory, advance_clock, monkeypatch):
    written_stores, create_object = set(), ObjectStore.create_object

    def record_write(objects, key, data):
        written_stores.add(objects)
        return create_object(objects, key, data)

    monkeypatch.setattr(ObjectStore, "create_object", record_write)
    local.upload(DATA, ttl=600)
    local.watch_job(local.start_fit(DATA, covey.KMeans(3), job_ttl=600))
    local.fit(DATA, covey.KMeans(3), name="expiring", ttl=600)
    advance_clock(602)
    with covey.Client.local(store=store_directory) as other:
        permanent = other.fit(DATA, covey.KMeans(3), name="permanent")
    assert all(permanent.id in path.name for path in store_directory.rglob("*") if path.is_file())
    dataset, job = local.upload(DATA), local.watch_job(local.start_fit(DATA, covey.KMeans(3)))
    keys = [
        entry.key
        for objects in written_stores
        if objects.is_in_memory
        for entry in objects.list_entries("spaces")
    ]
    assert keys and all(dataset.id in key or job.id in key for key in keys)


def test_request_repeated_after_expiry_is_stored_again(local, advance_clock):
    def fit_model():
        return local.fit(DATA, covey.KMeans(3), name="n", ttl=600, request_id="repeated")

    first = fit_model()
    local.predict("n", DATA)
    advance_clock(600)
    assert fit_model().info.created > first.info.created
    assert local.predict("n", DATA).model_id == first.id


def test_expiry_marker_of_failed_attempt_does_not_expire_the_retry(local, store_directory, advance_clock):
    def fit_model():
        return local.fit(DATA, covey.KMeans(3), name="n", ttl=600, request_id="repeated")

    failed = fit_model()
    (
        store_directory / "spaces/default/models" / failed.id
    ).unlink()  # as if only its expiry marker had been written
    advance_clock(300)
    retried = fit_model()
    advance_clock(302)
    assert local.list_models() == [retried.info]
    advance_clock(300)
    assert local.list_models() == []
    assert not [path for path in store_directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize("ttl", [0, -1, 4e9])
def test_ttl_must_be_positive_and_at_most_100_years(local, ttl):
    with pytest.raises(covey.InvalidArgument, match="ttl"):
        local.upload(DATA, ttl=ttl)
