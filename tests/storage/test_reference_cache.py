"""Revalidation of cached names, against a scripted store."""

import threading
import time

import pytest

import covey
from covey_service.storage import reference_cache
from covey_service.storage.reference_cache import ReferenceCache
from testkit.servers import wait_until

KEY = "default", "name"


def create_cache(look_up, age_seconds, keys=(KEY,)):
    """Return a cache in which each of `keys` resolved to "old" `age_seconds` ago."""
    cache = ReferenceCache(look_up)
    for key in keys:
        cache.record_lookup(key, "old", time.monotonic() - age_seconds)
    return cache


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def test_aging_entry_is_refreshed_without_blocking_the_caller(released, monkeypatch):
    monkeypatch.setattr(reference_cache, "MAX_STALENESS_SECONDS", 100)
    looked_up_keys = []

    def look_up(*key):
        looked_up_keys.append(key)
        released.wait()
        return "old"

    cache = create_cache(look_up, 50)
    assert [cache.get_model_id(KEY) for _ in range(3)] == [("old", True)] * 3
    assert wait_until(lambda: looked_up_keys) == [KEY]


def test_moved_name_keeps_its_previous_id_as_a_stale_fallback():
    cache = create_cache(lambda *_: "new", 1.5)
    wait_until(lambda: cache.get_model_id(KEY) == ("old", False))
    cache.record_lookup(KEY, "new", time.monotonic())
    assert cache.get_model_id(KEY) == ("new", True)


def test_lookup_that_started_before_a_write_is_discarded():
    cache, start_time = create_cache(lambda *_: "new", 0), time.monotonic()
    cache.record_write(KEY, "new")
    cache.record_lookup(KEY, "old", start_time)
    assert cache.get_model_id(KEY) == ("new", False)


def test_hanging_store_occupies_a_bounded_number_of_threads(released, monkeypatch):
    monkeypatch.setattr(reference_cache, "_TIMEOUT_SECONDS", 0.1)
    keys, threads = [("default", str(index)) for index in range(50)], set()

    def look_up(*_):
        threads.add(threading.current_thread())
        released.wait()
        return "old"

    cache = create_cache(look_up, 10, keys)
    for key in keys:
        assert cache.get_model_id(key) == ("old", False)
        assert not cache.wait_for_revalidation(key)
    assert wait_until(lambda: len(threads) >= 8 and len(threads)) == 8
    released.set()
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert cache.get_model_id(keys[-1]) == ("old", True)


def test_staleness_is_reported_until_the_store_recovers(monkeypatch):
    is_available = False

    def look_up(*_):
        if is_available:
            raise covey.NotFound
        raise covey.Unavailable

    cache = create_cache(look_up, 100)
    cache.get_model_id(KEY)
    assert (cache.wait_for_revalidation(KEY), cache.get_staleness_seconds()) == (False, 0)
    cache.record_stale_use(KEY)
    assert cache.get_staleness_seconds() >= 100
    # After an idle period, the earlier failure does not prevent a caller from waiting for the store.
    is_available = True
    monkeypatch.setattr(reference_cache, "_FAILURE_MEMORY_SECONDS", 0)
    monkeypatch.setattr(reference_cache, "_TIMEOUT_SECONDS", 30)
    assert cache.wait_for_revalidation(KEY)
    cache.get_model_id(KEY)
    assert cache.wait_for_revalidation(KEY)
    assert (cache.get_model_id(KEY), cache.get_staleness_seconds()) == (("", False), 0)
