"""A name's history, rollback and retention."""

import shutil
import time

import numpy as np
import pytest

import covey
from covey.transport.envelope import Envelope
from covey.v1.stored_pb2 import StoredJob, StoredModel
from covey_service.storage import file_format, model_locks
from covey_service.storage.aliases import AliasStore
from covey_service.storage.model_locks import ModelLocks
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
def retaining(store_directory):
    """A client of the same store as `local`, which keeps two versions."""
    with covey.Client.local(store=store_directory, keep_versions=2) as client:
        yield client


def fit_versions(client, name, count):
    return [client.fit(DATA, covey.KMeans(2 + index), name=name).id for index in range(count)]


def list_version_ids(client, name, **options):
    return [info.id for info in client.list_versions(name, **options)]


def list_model_ids(client):
    return {info.id for info in client.list_models()}


def test_rollback_reorders_versions_and_a_later_fit_wins(client):
    first, second, third = fit_versions(client, "rolled-back", 3)
    assert list_version_ids(client, "rolled-back") == [third, second, first]
    assert client.predict("rolled-back", DATA).model_id == third
    assert client.set_alias("rolled-back", first).name == "rolled-back"
    assert client.predict("rolled-back", DATA).model_id == first
    assert [info.name for info in client.list_versions("rolled-back")] == ["rolled-back", "", ""]
    (fourth,) = fit_versions(client, "rolled-back", 1)
    assert client.predict("rolled-back", DATA).model_id == fourth
    assert list_version_ids(client, "rolled-back", page_size=3) == [fourth, first, third, second]


def test_retried_fit_does_not_undo_a_rollback(local):
    (first,) = fit_versions(local, "n", 1)
    second = local.fit(DATA, covey.KMeans(3), name="n", request_id="once").id
    local.set_alias("n", first)
    assert local.fit(DATA, covey.KMeans(3), name="n", request_id="once").id == second
    assert local.get_model("n").id == first


def test_deletion_removes_every_name_and_history_entry_of_the_model(local, store_directory):
    first, second = fit_versions(local, "a", 2)
    local.set_alias("b", first)
    local.set_alias("b", "a")
    assert local.get_model(second).name == "a"
    assert local.predict("b", DATA).model_id == second
    local.delete_model("b")
    for name in "ab":
        with pytest.raises(covey.NotFound):
            local.predict(name, DATA)
        assert list_version_ids(local, name) == [first]
    local.delete_model(first)
    with pytest.raises(covey.NotFound):
        local.list_versions("a")
    assert list(store_directory.iterdir()) == []


def test_set_alias_stores_a_transient_model_under_its_id(local, store_directory):
    model = local.fit(DATA, covey.KMeans(3))
    model_id, labels = model.id, model.labels.copy()
    local.set_alias("n", model)
    assert [(info.id, info.name) for info in local.list_models()] == [(model_id, "n")]
    with covey.Client.local(store=store_directory) as other:
        np.testing.assert_array_equal(other.predict("n", DATA).labels, labels)
    local.delete_model(model)
    assert list(store_directory.iterdir()) == []


def test_rename_clusters_adds_a_version_to_a_name_set_by_set_alias(local):
    model = local.fit(DATA, covey.KMeans(3))
    local.set_alias("n", model)
    renamed = local.rename_clusters(model.id, {0: "small"})
    assert list_version_ids(local, "n") == [renamed.id, model.id]


def test_invalid_arguments_leave_the_name_unchanged(local, store_directory):
    damaged, current = fit_versions(local, "n", 2)
    (store_directory / "spaces/default/models" / damaged).write_bytes(b"damaged")
    for reference, error in (("absent", covey.NotFound), (damaged, covey.DataLoss)):
        with pytest.raises(error):
            local.set_alias("n", reference)
    for name in ("", "a/b", current):
        with pytest.raises(covey.InvalidArgument) as raised:
            local.set_alias(name, current)
        assert raised.value.parameter == "name"
    versions = [(info.id, info.damaged) for info in local.list_versions("n")]
    assert versions == [(current, False), (damaged, True)]
    with pytest.raises(covey.InvalidArgument, match="keep_versions"):
        covey.Client.local(keep_versions=0)


def test_lookup_lists_one_key_however_long_the_history(store_directory):
    objects = ObjectStore(str(store_directory))
    aliases = AliasStore(objects)
    for order in range(1, 21):
        aliases.set_alias("default", "n", order, f"m-{order:032x}")
    assert len(objects.list_entries("spaces/default/names")) == 1
    assert len(aliases.list_history_entries("default")) == 19


def test_format_1_headers_supply_the_history(local, retaining, store_directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file_format, "VERSION", 1)
        first, second, third = fit_versions(local, "n", 3)
    shutil.rmtree(store_directory / "spaces/default/history")
    local.set_alias("other", first)
    assert list_version_ids(local, "n") == [third, second, first]
    (fourth,) = fit_versions(retaining, "n", 1)
    assert list_model_ids(local) == {first, third, fourth}


def test_only_model_files_have_format_version_2():
    files = [file_format.encode_file(Envelope(header)) for header in (StoredModel(), StoredJob())]
    assert [file_format.get_version(memoryview(file)) for file in files] == [2, 1]


def test_retention_keeps_the_newest_versions_of_every_name(retaining):
    first, second = fit_versions(retaining, "a", 2)
    retaining.set_alias("b", first)
    retaining.set_alias("b", second)
    newer_ids = fit_versions(retaining, "a", 3)
    assert list_model_ids(retaining) == {first, second, *newer_ids[1:]}
    retaining.set_alias("b", "a")
    assert list_model_ids(retaining) == {second, *newer_ids[1:]}


def test_retention_counts_a_rollback_as_the_newest_version(retaining):
    first, _ = fit_versions(retaining, "n", 2)
    retaining.set_alias("n", first)
    (third,) = fit_versions(retaining, "n", 1)
    assert list_model_ids(retaining) == {third, first}


def run_before_first_call(monkeypatch, owner, method_name, action):
    """Run `action` when the method is first called, before the method itself."""
    method = getattr(owner, method_name)

    def intercept_call(*arguments):
        monkeypatch.setattr(owner, method_name, method)
        action()
        return method(*arguments)

    monkeypatch.setattr(owner, method_name, intercept_call)


def test_retention_skips_a_model_whose_alias_is_being_written(local, retaining, monkeypatch):
    first, _ = fit_versions(retaining, "a", 2)
    run_before_first_call(monkeypatch, AliasStore, "set_alias", lambda: fit_versions(retaining, "a", 1))
    local.set_alias("b", first)
    assert retaining.predict("b", DATA).model_id == first


def test_retention_skips_a_model_that_was_named_after_it_was_selected(local, retaining, monkeypatch):
    first, _ = fit_versions(retaining, "a", 2)
    run_before_first_call(
        monkeypatch, ModelLocks, "try_lock_for_deletion", lambda: local.set_alias("b", first)
    )
    fit_versions(retaining, "a", 1)
    assert retaining.predict("b", DATA).model_id == first


def test_set_alias_fails_if_retention_deletes_the_model_first(local, retaining, monkeypatch):
    (current,) = fit_versions(local, "b", 1)
    first, _ = fit_versions(retaining, "a", 2)
    run_before_first_call(monkeypatch, ModelLocks, "lock_for_alias", lambda: fit_versions(retaining, "a", 1))
    with pytest.raises(covey.NotFound):
        local.set_alias("b", first)
    assert local.predict("b", DATA).model_id == current


def test_deletion_lock_blocks_set_alias_until_it_is_abandoned(local, store_directory, monkeypatch):
    (model_id,) = fit_versions(local, "a", 1)
    monkeypatch.setattr(model_locks, "_WAIT_SECONDS", 0.1)
    with ModelLocks(ObjectStore(str(store_directory))).try_lock_for_deletion("default", model_id):
        with pytest.raises(covey.Unavailable, match="being deleted"):
            local.set_alias("b", model_id)
        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + 3602)
        assert local.set_alias("b", model_id).id == model_id
