"""A server with a directory store: crashes, limits and corruption."""

import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy as np
import pytest

import covey
from covey.transport.envelope import Envelope
from covey.v1.array_pb2 import NUMBER_TYPE_FLOAT64, Array
from covey.v1.dataset_pb2 import UploadDatasetRequest
from covey.v1.job_pb2 import JOB_STATE_QUEUED, Job, StartJobRequest
from covey.v1.model_pb2 import ListModelsRequest
from covey.v1.service_pb2_grpc import DatasetServiceStub, ModelServiceStub
from covey.v1.stored_pb2 import StoredJob
from covey.v1.table_pb2 import Table
from covey_service.scheduling.job_repository import JobRepository
from covey_service.storage.file_format import PREFIX_BYTES
from covey_service.storage.object_store import ObjectStore
from covey_service.storage.quota import Quota
from covey_service.storage.repository import Repository
from testkit.samples import make_planted_pair, make_three_blobs
from testkit.servers import ServerProcess, wait_until

DATA = make_three_blobs()[0]
LARGE_DATA = make_three_blobs(20_000)[0]  # 640 kB
CACHE_BYTES = 200_000


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    with ServerProcess(
        tmp_path_factory.mktemp("limited_server"), "--quota", "1MB", "--cache", CACHE_BYTES, wait=False
    ) as server:
        yield server


@pytest.fixture
def remote(limited_server):
    with limited_server.create_client(retries=0) as client:
        yield client
        for model in client.list_models():
            client.delete_model(model)
        for dataset in client.list_datasets():
            client.delete_dataset(dataset)
        for job in client.list_jobs():
            client.delete_job(job)
    assert list_files(limited_server.store) == []


@pytest.fixture
def channel(limited_server):
    """A plain gRPC channel, for the request fields that the SDK does not expose."""
    with grpc.insecure_channel(limited_server.address) as grpc_channel:
        yield grpc_channel


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_sigkill_loses_no_acknowledged_write(tmp_path):
    acknowledged, search_data = {}, make_planted_pair()

    def write_models(client, writer):
        with suppress(covey.Unavailable):
            for iteration in range(10**6):
                name = f"{writer}-{iteration}"
                if writer:
                    acknowledged[name] = (
                        DATA,
                        client.fit(DATA, covey.KMeans(2 + iteration % 9), name=name).labels,
                    )
                else:
                    result = client.search_subspaces(search_data, covey.Subclu(0.004, 30), name=name)
                    acknowledged[name] = search_data, client.get_model(result.id).labels

    with ThreadPoolExecutor(3) as pool, ServerProcess(tmp_path, wait=False) as killed_server:
        client = killed_server.create_client(retries=0)
        writers = [pool.submit(write_models, client, writer) for writer in range(3)]
        wait_until(
            lambda: {"0-2", "1-9"} <= set(acknowledged) or any(writer.done() for writer in writers), 280
        )
    for writer in writers:
        writer.result()
    with ServerProcess(tmp_path, wait=False) as restarted, restarted.create_client() as client:
        assert not any(model.damaged for model in client.list_models())
        for name, (data, labels) in acknowledged.items():
            np.testing.assert_array_equal(client.get_model(name).labels, labels)
            assert len(client.predict(name, data[:5]).labels) == 5


def test_fit_with_store_false_writes_nothing(limited_server, remote):
    model = remote.fit(DATA, covey.KMeans(3), store=False)
    assert (model.id, len(model.labels), list_files(limited_server.store)) == ("", len(DATA), [])


def test_full_quota_rejects_writes_until_a_deletion(remote, channel):
    def upload_once():
        table = Table(
            packed=Array(type=NUMBER_TYPE_FLOAT64, shape=LARGE_DATA.shape, data=LARGE_DATA.tobytes())
        )
        request = UploadDatasetRequest(table=table, request_id="first")
        return DatasetServiceStub(channel).UploadDataset(request).dataset.id

    dataset = upload_once()
    for write in (remote.upload, lambda data: remote.start_fit(data, covey.KMeans(2))):
        with pytest.raises(covey.ResourceExhausted, match="--quota"):
            write(LARGE_DATA)
    assert upload_once() == dataset
    remote.delete_dataset(dataset)
    assert remote.upload(LARGE_DATA).rows == len(LARGE_DATA)


def test_concurrent_writes_do_not_exceed_the_quota(remote):
    barrier = threading.Barrier(6)

    def try_upload(_):
        barrier.wait()
        with suppress(covey.ResourceExhausted):
            return remote.upload(LARGE_DATA)

    with ThreadPoolExecutor(6) as pool:
        assert sum(map(bool, pool.map(try_upload, range(6)))) == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_full_disk_is_reported_leaves_no_files_and_is_recoverable(limited_server, remote):
    """RLIMIT_FSIZE simulates the full disk: it also fails a write midway."""
    model = remote.fit(DATA, covey.KMeans(3))
    original_limits = resource.prlimit(limited_server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(limited_server.process.pid, resource.RLIMIT_FSIZE, (300_000, original_limits[1]))
    try:
        for write in (remote.upload, lambda data: remote.start_fit(data, covey.KMeans(2))):
            with pytest.raises(covey.ResourceExhausted, match=r"disk is full.*--store"):
                write(LARGE_DATA)
        assert [path.name for path in list_files(limited_server.store)] == [model.id]
        assert remote.predict(model, DATA).model_id == model.id
    finally:
        resource.prlimit(limited_server.process.pid, resource.RLIMIT_FSIZE, original_limits)
    assert remote.upload(LARGE_DATA).rows == len(LARGE_DATA)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_cancellation_and_deletions_work_on_a_full_disk(limited_server, remote):
    limited_server.wait_for_event("ready")  # the warm-up writes the kernel cache
    model, dataset = remote.fit(DATA, covey.KMeans(3), name="n", ttl=600), remote.upload(DATA)
    objects = ObjectStore(str(limited_server.store))
    job_repository = Repository(objects, Quota(objects), "job", StoredJob, lambda header: header.job)
    job = JobRepository(job_repository, "default", job_repository.create_id("default"))
    job.acquire_lease(1, StoredJob())  # held by another replica, so the server does not run the job
    record = StoredJob(job=Job(id=job.id, kind="fit", state=JOB_STATE_QUEUED))
    job.create_job(Envelope(record), Envelope(StartJobRequest()))
    original_limits = resource.prlimit(limited_server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(limited_server.process.pid, resource.RLIMIT_FSIZE, (0, original_limits[1]))
    try:
        assert remote.cancel_job(job.id).state == "cancelled"
        remote.delete_job(job.id)
        remote.delete_model(model)
        remote.delete_dataset(dataset)
    finally:
        resource.prlimit(limited_server.process.pid, resource.RLIMIT_FSIZE, original_limits)
    assert list_files(limited_server.store) == []


def test_unwritable_store_rejects_writes_without_a_fallback(tmp_path):
    blocking_file, home = tmp_path / "blocking_file", tmp_path / "home"
    blocking_file.touch()  # unlike permissions, this also blocks root
    home.mkdir()
    env = {"TMPDIR": str(home), "XDG_DATA_HOME": str(home)}
    with (
        ServerProcess(tmp_path, store=blocking_file / "store", env=env, wait=False) as server,
        server.create_client() as client,
    ):
        for write in (client.fit, client.start_fit, lambda data, _: client.upload(data)):
            with pytest.raises(covey.FailedPrecondition, match="--store"):
                write(DATA, covey.KMeans(3))
        assert len(client.fit(DATA, covey.KMeans(3), store=False).labels) == len(DATA)
        assert (client.list_models(), list_files(home)) == ([], [])
        blocking_file.unlink()
        model = client.fit(DATA, covey.KMeans(3))
        assert [path.name for path in list_files(blocking_file)] == [model.id]


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


@pytest.mark.parametrize(
    ("corrupt", "in_header"),
    [
        (lambda data, _: b"", True),
        (lambda data, _: data[:50], True),
        (lambda data, _: flip_bit(data, PREFIX_BYTES + 5), True),
        (lambda _, other: other, True),
        (lambda data, _: data[:-1], False),
        (lambda data, _: flip_bit(data, len(data) - 9), False),
    ],
)
def test_corruption_affects_one_model_which_can_be_listed_and_deleted(
    limited_server, remote, corrupt, in_header
):
    corrupted, intact = (remote.fit(DATA, covey.KMeans(3), name=name) for name in ("corrupted", "intact"))
    directory = limited_server.store / "spaces/default/models"
    (directory / corrupted.id).write_bytes(
        corrupt(*((directory / model.id).read_bytes() for model in (corrupted, intact)))
    )
    for call in (remote.get_model, remote.export_model, lambda name: remote.predict(name, DATA)):
        with pytest.raises(covey.DataLoss, match=corrupted.id):
            call("corrupted")
    np.testing.assert_array_equal(remote.predict("intact", DATA).labels, intact.labels)
    listed = {model.name: model.damaged for model in remote.list_models()}
    assert listed == {"corrupted": in_header, "intact": False}
    remote.delete_model("corrupted")
    assert [model.name for model in remote.list_models()] == ["intact"]


def test_corrupted_datasets_and_jobs_can_be_listed_and_deleted(limited_server, remote):
    dataset = remote.upload(DATA)
    jobs = [remote.watch_job(remote.start_fit(DATA, covey.KMeans(3), store=False)) for _ in range(3)]
    namespace_directory = limited_server.store / "spaces/default"
    job_keys = (f"jobs/{jobs[0].id}", f"runs/{jobs[1].id}/outcome", f"runs/{jobs[2].id}/result")
    for key in (f"datasets/{dataset.id}", *job_keys):
        os.truncate(namespace_directory / key, 30)
    with pytest.raises(covey.DataLoss, match=dataset.id):
        remote.fit(dataset, covey.KMeans(3))
    for job in jobs:
        with pytest.raises(covey.DataLoss, match=job.id):
            remote.job_result(job)
    damaged = {info.id for info in (*remote.list_datasets(), *remote.list_jobs()) if info.damaged}
    assert damaged == {dataset.id, jobs[0].id, jobs[1].id}


def test_unrelated_files_are_ignored(limited_server, remote):
    model = remote.fit(DATA, covey.KMeans(3), name="n", ttl=600)
    (limited_server.store / "pending/default").mkdir(parents=True, exist_ok=True)
    unrelated_files = [path / ".DS_Store" for path in limited_server.store.rglob("*") if path.is_dir()]
    for unrelated_file in unrelated_files:
        unrelated_file.touch()
    assert remote.list_models() == [model.info]
    assert remote.predict("n", DATA).model_id == model.id
    assert remote.watch_job(remote.start_fit(DATA, covey.KMeans(3)), timeout=60).state == "succeeded"
    for unrelated_file in unrelated_files:
        unrelated_file.unlink()


def test_names_and_ids_cannot_traverse_outside_the_store(limited_server, remote):
    outside = limited_server.store.parent / "outside"
    outside.touch()
    names = ["..", ".", "a", "A", "..\\x", "%2e%2e%2f", "a#1", "é" * 50, "~", "$HOME"]
    models = {name: remote.fit(DATA, covey.KMeans(2), name=name).id for name in names}
    assert {name: remote.get_model(name).id for name in names} == models
    assert {model.name: model.id for model in remote.list_models()} == models
    for name in ("../x", "/x", "a\0b", "a\n", " a", "é" * 51, models["a"]):
        with pytest.raises(covey.InvalidArgument, match="name"):
            remote.fit(DATA, covey.KMeans(2), name=name)
    calls = (remote.get_model, remote.delete_model, remote.delete_dataset)
    for call in (*calls, remote.get_job, remote.cancel_job, remote.delete_job):
        for reference in ("../../../../outside", str(outside), f"../models/{models['a']}", "x" * 5000):
            with pytest.raises(covey.NotFound):
                call(reference)
    assert set(limited_server.store.parent.iterdir()) == {limited_server.store, limited_server.log, outside}


def test_cache_is_bounded_and_oversized_models_are_served(limited_server, remote):
    models = [remote.fit(DATA, covey.KMeans(k)) for k in range(2, 12)]
    models.append(remote.fit(make_three_blobs(80_000)[0], covey.KMeans(3)))
    for model in models * 2:
        np.testing.assert_array_equal(remote.predict(model, DATA[:3]).labels, model.labels[:3])
        assert 0 < limited_server.get_metric("covey_cache_bytes") <= CACHE_BYTES


def test_pagination_returns_each_model_once_despite_deletions(remote, channel):
    ids = sorted(remote.fit(DATA, covey.KMeans(2)).id for _ in range(6))
    for size in (1, 3, 4, 6, 10**6):
        assert [model.id for model in remote.list_models(page_size=size)] == ids

    def list_page(**fields):
        return ModelServiceStub(channel).ListModels(ListModelsRequest(**fields))

    token = list_page(page_size=2).next_page_token
    for model in ids[1:3]:
        remote.delete_model(model)
    last = list_page(page_size=3, page_token=token)
    assert ([model.id for model in last.models], last.next_page_token) == (ids[3:], "")
    for field, value in (("page_size", -1), ("page_token", "../x")):
        with pytest.raises(grpc.RpcError, match=field) as raised:
            list_page(**{field: value})
        assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_reused_request_id_with_different_content_is_a_new_request(remote):
    table = make_three_blobs(3000)[0]
    changed = table.copy()
    changed[1234, 2] += 1
    tables = (table, table, changed, table.reshape(-1, 2))
    ids = [remote.fit(data, covey.KMeans(2), request_id="reused").id for data in tables]
    assert ids[0] == ids[1]
    assert len(set(ids)) == len(remote.list_models()) == 3
