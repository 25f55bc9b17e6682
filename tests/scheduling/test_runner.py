"""How the job runner handles each outcome of an attempt."""

import errno
import threading

import pytest

import covey
from covey.transport.envelope import Envelope
from covey.v1 import job_pb2 as pb
from covey.v1.stored_pb2 import StoredJob
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling import runner
from covey_service.scheduling.admission import ServerOverloaded
from covey_service.scheduling.job_repository import JobRepository, get_job_error
from covey_service.storage.bucket_backend import BucketBackend
from covey_service.storage.object_store import IN_MEMORY, ObjectStore
from covey_service.storage.quota import Quota
from covey_service.storage.repository import Repository
from testkit.servers import wait_until


@pytest.fixture
def repository():
    objects = ObjectStore(IN_MEMORY)
    return Repository(objects, Quota(objects), "job", StoredJob, lambda header: header.job)


@pytest.fixture
def start_runner(repository, monkeypatch):
    monkeypatch.setattr(runner, "_SCAN_INTERVAL_SECONDS", 0.01)
    runners = []

    def start_runner(execute_job, slots=1):
        runners.append(
            runner.JobRunner(repository, execute_job, ExecutionContext, slots=slots, lease_seconds=0.05)
        )
        runners[-1].request_scan()
        return runners[-1]

    yield start_runner
    for job_runner in runners:
        job_runner.stop_jobs()


def create_job(repository, namespace="default"):
    job = pb.Job(id=repository.create_id(namespace), kind="fit", state=pb.JOB_STATE_QUEUED)
    job_repository = JobRepository(repository, namespace, job.id)
    job_repository.create_job(Envelope(StoredJob(job=job)), Envelope(pb.StartJobRequest()))
    return job_repository


def wait_for_outcome(job_repository):
    return wait_until(lambda: (job := job_repository.get_status()).state > pb.JOB_STATE_RUNNING and job)


def create_failing_executor(*errors):
    remaining_errors = list(errors)

    def execute_job(job_repository, execution, emit):
        job_repository.read_request()
        if remaining_errors:
            raise remaining_errors.pop(0)

    return execute_job


@pytest.mark.parametrize(
    ("errors", "code", "attempts"),
    [
        ([ServerOverloaded()] * 8, "", 9),
        ([covey.Unavailable()] * 4, "", 5),
        ([covey.Unavailable()] * 5, "UNAVAILABLE", 5),
        ([MemoryError()], "RESOURCE_EXHAUSTED", 1),
        ([ValueError("a caller's secret")], "INTERNAL", 1),
    ],
)
def test_only_transient_errors_are_retried(repository, start_runner, errors, code, attempts):
    job_repository = create_job(repository)
    start_runner(create_failing_executor(*errors))
    job = wait_for_outcome(job_repository)
    assert (job.error_code, job.attempts) == (code, attempts)
    assert "secret" not in job.error_message


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"reason": covey.Reason.MISSING_VALUE, "parameter": "missing", "row": 2**40, "column": "age"},
        {"row": 0, "column": ""},
    ],
)
def test_failed_job_keeps_its_error_fields(repository, start_runner, fields):
    job_repository, expected = create_job(repository), covey.InvalidArgument("the message", **fields)
    start_runner(create_failing_executor(expected))
    error = get_job_error(wait_for_outcome(job_repository))
    assert (type(error), str(error), vars(error)) == (covey.InvalidArgument, "the message", vars(expected))


def test_outcome_without_error_fields_uses_the_code_as_reason():
    error = get_job_error(pb.Job(error_code="NOT_FOUND", error_message="the message"))
    assert (type(error), error.reason, error.row) == (covey.NotFound, "NOT_FOUND", None)


def test_memory_error_has_the_memory_limit_reason(repository, start_runner):
    job_repository = create_job(repository)
    start_runner(create_failing_executor(MemoryError()))
    assert wait_for_outcome(job_repository).error_reason == covey.Reason.MEMORY_LIMIT


def test_job_fails_after_five_owner_crashes(repository, start_runner):
    job_repository = create_job(repository)
    job_repository.acquire_lease(5, StoredJob(deaths=4))
    start_runner(create_failing_executor())
    assert "5 servers stopped" in wait_for_outcome(job_repository).error_message


def test_job_with_missing_request_fails_and_the_next_job_runs(repository, start_runner):
    corrupted, intact = create_job(repository), create_job(repository)
    repository.objects.delete_object(f"spaces/default/runs/{corrupted.id}/request")
    start_runner(create_failing_executor())
    assert (wait_for_outcome(corrupted).error_code, wait_for_outcome(intact).state) == (
        "DATA_LOSS",
        pb.JOB_STATE_SUCCEEDED,
    )


def test_error_of_former_owner_does_not_fail_the_job(repository, start_runner):
    job_repository, lease_lost = create_job(repository), threading.Event()

    def execute_job(owned_job, execution, emit):
        if owned_job.attempt == 1:
            job_repository.acquire_lease(2, StoredJob(released=True))
            lease_lost.set()
            raise covey.InvalidArgument("late")

    start_runner(execute_job)
    job = wait_for_outcome(job_repository)
    assert (lease_lost.is_set(), job.state, job.attempts) == (True, pb.JOB_STATE_SUCCEEDED, 3)


def test_files_of_interrupted_start_or_deletion_are_deleted(repository, start_runner, monkeypatch):
    repository.delete_resource("default", create_job(repository).id)
    monkeypatch.setattr(runner, "ABANDONED_SECONDS", 0)
    start_runner(create_failing_executor())
    wait_until(
        lambda: (
            not repository.objects.list_entries("spaces") and not repository.objects.list_entries("pending")
        )
    )


def test_unfinished_jobs_are_limited_per_namespace(repository):
    jobs = [create_job(repository) for _ in range(100)]
    with pytest.raises(covey.ResourceExhausted, match="100 jobs") as raised:
        create_job(repository)
    assert raised.value.reason == covey.Reason.LIMIT_EXCEEDED
    create_job(repository, "other")
    jobs[0].record_outcome(pb.Job(state=pb.JOB_STATE_CANCELLED))
    assert create_job(repository).get_status().state == pb.JOB_STATE_QUEUED


def test_namespaces_take_turns_at_one_slot(repository, start_runner):
    jobs, namespaces = [create_job(repository, namespace) for namespace in "aaaabbc"], []
    start_runner(lambda job, *_: namespaces.append(job.namespace))
    for job in jobs:
        wait_for_outcome(job)
    assert "".join(namespaces) == "abcabaa"


def test_free_slot_goes_to_the_namespace_with_the_fewest_running_jobs(repository, start_runner):
    jobs = [create_job(repository, namespace) for namespace in "aabbb"]
    namespaces, released = [], threading.Event()

    def execute_job(job, *_):
        namespaces.append(job.namespace)
        if job.namespace == "a":
            released.wait(30)

    start_runner(execute_job, slots=2)
    for job in jobs[2:]:
        wait_for_outcome(job)
    released.set()
    assert sorted(namespaces[:4]) == ["a", "b", "b", "b"]


def simulate_full_disk(monkeypatch):
    def reject_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for method_name in ("create_object", "replace_object"):
        monkeypatch.setattr(BucketBackend, method_name, reject_write)


def test_jobs_can_be_cancelled_and_deleted_on_a_full_disk(repository, start_runner, monkeypatch):
    jobs, started = [create_job(repository) for _ in range(2)], threading.Event()

    def execute_until_stopped(job, execution, emit):
        started.set()
        wait_until(execution.raise_if_stopped)

    job_runner = start_runner(execute_until_stopped)
    assert started.wait(30)
    with monkeypatch.context() as patch:
        simulate_full_disk(patch)
        for job in reversed(jobs):
            job.record_cancellation(job.get_status().attempts)
        wait_until(lambda: not job_runner.running_jobs, 10)
        jobs[1].delete_job()
    status = jobs[0].get_status()
    assert (status.state, status.attempts) == (pb.JOB_STATE_CANCELLED, 1)
    assert repository.objects.list_entries("pending") == []
    assert (jobs[0].list_files(), jobs[1].list_files(), jobs[1].has_record()) == (
        {"lease-000001"},
        set(),
        False,
    )
