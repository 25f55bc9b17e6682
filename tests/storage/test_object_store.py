"""The object store's contract on each backend, and the aliases, quota and cache built on it."""

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import covey
from covey_service.storage import directory_backend
from covey_service.storage.aliases import AliasStore
from covey_service.storage.cache import Cache
from covey_service.storage.concurrency_limit import ConcurrencyLimit
from covey_service.storage.object_store import IN_MEMORY, ObjectStore
from covey_service.storage.quota import Quota
from tests.s3 import MockS3


@pytest.fixture
def s3(monkeypatch):
    with MockS3() as server:
        for name, value in server.create_env().items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=["directory", "bucket", "memory"])
def objects(request, tmp_path):
    if request.param == "bucket":
        return ObjectStore(request.getfixturevalue("s3").url)
    return ObjectStore(str(tmp_path / "store") if request.param == "directory" else IN_MEMORY)


def make_model_id(number):
    return f"m-{number:032x}"


def test_absent_and_empty_objects(objects):
    objects.delete_object("a/absent")
    assert (objects.read_object("a/absent"), objects.get_size("a/absent"), list(objects.iter_keys("a"))) == (
        None,
        None,
        [],
    )
    objects.create_object("a/empty", b"")
    objects.create_object("a/short", b"abc")
    assert [bytes(objects.read_object(key, 20)) for key in ("a/empty", "a/short")] == [b"", b"abc"]
    assert objects.read_object("a/absent", 20) is None


def test_exactly_one_concurrent_create_succeeds(objects):
    with ThreadPoolExecutor(8) as pool:
        created = list(
            pool.map(lambda writer: objects.create_object("a/b", bytes([writer]) * 1000), range(8))
        )
    assert created.count(True) == 1
    assert objects.read_object("a/b") == bytes([created.index(True)]) * 1000


def test_large_write_is_conditional(objects):
    assert [objects.create_object("a/b", bytes([byte]) * (6 << 20)) for byte in (1, 2)] == [True, False]
    assert objects.read_object("a/b", 2) == b"\1\1"


def test_keys_are_sorted_across_chunks(objects, monkeypatch):
    monkeypatch.setattr("covey_service.storage.bucket_backend._LIST_CHUNK_KEYS", 2)
    for key in ("a/3", "a/1", "a/4", "a/2", "ab/5"):
        objects.create_object(key, b"")
    assert list(objects.iter_keys("a")) == ["1", "2", "3", "4"]
    assert list(objects.iter_keys("a", after="1")) == ["2", "3", "4"]


def test_write_is_retried_if_its_directory_is_removed_concurrently(tmp_path):
    objects = ObjectStore(str(tmp_path))

    def write_and_delete(writer):
        for _ in range(300):
            objects.replace_object(f"a/b/c/d/{writer}", b"")
            assert objects.get_size(f"a/b/c/d/{writer}") == 0
            objects.delete_object(f"a/b/c/d/{writer}")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_and_delete, range(3)))
    assert objects.list_entries("a") == []


def test_only_old_partial_files_are_removed(tmp_path):
    objects = ObjectStore(str(tmp_path))
    objects.create_object("spaces/default/models/complete", b"")
    directory = tmp_path / "spaces/default/models"
    for path in (directory / "old#1", directory / "new#1", tmp_path / "notes#1"):
        path.touch()
    for path in (directory / "old#1", directory / "complete", tmp_path / "notes#1"):
        os.utime(path, (time.time() - 4000,) * 2)
    assert list(objects.iter_keys("spaces/default/models")) == ["complete"]
    objects.delete_temporary_files()
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"complete", "new#1", "notes#1"}


@pytest.mark.parametrize(("can_fsync_directory", "directory_count"), [(True, 3), (False, 0)])
def test_directories_are_flushed_only_where_the_platform_can(
    tmp_path, monkeypatch, can_fsync_directory, directory_count
):
    flushed_types = []
    monkeypatch.setattr(directory_backend, "_CAN_FSYNC_DIRECTORY", can_fsync_directory)
    monkeypatch.setattr(os, "fsync", lambda fd: flushed_types.append(stat.S_IFMT(os.fstat(fd).st_mode)))
    monkeypatch.delattr(os, "symlink")
    objects = ObjectStore(str(tmp_path))
    assert objects.create_object("a/b/c", b"content")
    assert flushed_types == [stat.S_IFREG] + [stat.S_IFDIR] * directory_count
    assert objects.read_object("a/b/c") == b"content"


@pytest.mark.parametrize("location", ["", "memory://", "gs://bucket", "s3://"])
def test_location_must_be_a_directory_or_s3_url(location):
    with pytest.raises(covey.InvalidArgument, match="--store") as raised:
        ObjectStore(location)
    assert raised.value.parameter == "store"


def test_missing_bucket_is_a_failed_precondition(s3):
    objects = ObjectStore("s3://no-such-bucket")
    for operation in (lambda: objects.create_object("a/b", b""), lambda: list(objects.iter_keys("a"))):
        with pytest.raises(covey.FailedPrecondition, match="bucket that --store names"):
            operation()


def test_alias_order_is_monotonic_during_swaps(tmp_path):
    aliases = AliasStore(ObjectStore(str(tmp_path)))
    aliases.set_alias("default", "n", 1, make_model_id(1))
    with ThreadPoolExecutor(1) as pool:
        swaps = pool.submit(
            lambda: [
                aliases.set_alias("default", "n", order, make_model_id(order)) for order in range(2, 100)
            ]
        )
        observed_orders = [1]
        while not swaps.done():
            observed_orders.append(aliases.get_latest("default", "n")[0])
    assert observed_orders == sorted(observed_orders)
    assert aliases.get_latest("default", "n") == (99, make_model_id(99))


def test_late_write_does_not_undo_a_swap(objects):
    aliases = AliasStore(objects)
    aliases.set_alias("default", "n", 2, make_model_id(2))
    aliases.set_alias("default", "n", 1, make_model_id(1))
    aliases.delete_alias("default", "n", make_model_id(1))
    assert aliases.list_by_model("default") == {make_model_id(2): ["n"]}


def test_in_flight_writes_count_against_the_quota():
    objects = ObjectStore(IN_MEMORY)
    quota = Quota(objects, 100)
    with quota.reserve_space("a", 60):
        with pytest.raises(covey.ResourceExhausted, match="--quota") as raised, quota.reserve_space("a", 60):
            pass
        assert (raised.value.reason, raised.value.parameter) == (covey.Reason.LIMIT_EXCEEDED, "quota")
        with quota.reserve_space("b", 60):
            objects.create_object("spaces/b/runs/j/level-000000", bytes(1000))
    # The first write stored nothing, and checkpoints are exempt.
    for namespace in "ab":
        with quota.reserve_space(namespace, 100):
            pass


def test_concurrency_limit_queues_operations_while_they_succeed():
    limit, active_indices = ConcurrencyLimit(2), set()

    def run_operation(index):
        with limit.admit_operation():
            active_indices.add(index)
            time.sleep(0.005)
            active_count = len(active_indices)
            active_indices.remove(index)
        return active_count

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(run_operation, range(40))) == 2


def test_cache_evicts_least_recently_used_entry():
    cache = Cache(10)
    for key in "abc":
        cache.put(key, key, 3)
    cache.get("a")
    cache.put("d", "d", 3)
    cache.put("huge", "huge", 11)
    assert [key for key in ("a", "b", "c", "d", "huge") if cache.get(key)] == ["a", "c", "d"]
    assert (cache.size, cache.hit_count, cache.miss_count) == (9, 4, 2)


def test_cache_ignores_second_put_until_the_key_is_discarded():
    cache = Cache(10)
    cache.put("a", "first", 3)
    cache.put("a", "second", 5)
    assert (cache.get("a"), cache.size) == ("first", 3)
    for key in ("a", "absent"):
        cache.discard(key)
    assert (cache.get("a"), cache.size) == (None, 0)
