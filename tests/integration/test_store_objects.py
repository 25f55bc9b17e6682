"""The object store on a real S3 server, with faults injected by a proxy."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import covey
from covey_service.storage import bucket_backend, multipart
from covey_service.storage.object_store import ObjectStore
from testkit.s3_proxy import DROP_RESPONSE, ErrorResponse

PART_BYTES = 5 << 20  # the minimum that S3 accepts
CONFLICT = ErrorResponse(409, "ConditionalRequestConflict")


@pytest.fixture
def objects(s3_server, s3_proxy):
    return ObjectStore(s3_server.create_url())


@pytest.fixture
def large_data(monkeypatch):
    """Content that is uploaded in two parts."""
    monkeypatch.setattr(bucket_backend, "_MULTIPART_BYTES", PART_BYTES)
    monkeypatch.setattr(multipart, "_MIN_PART_BYTES", PART_BYTES)
    return np.random.default_rng(0).bytes(PART_BYTES + 1000)


def fail_requests(method, fault, count, path_text=""):
    """Return an interceptor that injects `fault` into the first `count` matching requests."""
    counter = itertools.count()
    return lambda request: (
        request.method == method and path_text in request.path and next(counter) < count and fault
    )


def test_listings_are_sorted_and_resume_after_a_key(objects):
    for key in ("a/b/3", "a/b/1", "a/b/2", "a/bc/4"):
        objects.create_object(key, b"")
    assert list(objects.iter_keys("a/b")) == ["1", "2", "3"]
    assert list(objects.iter_keys("a/b", after="1")) == ["2", "3"]
    assert [entry.key for entry in objects.list_entries("a")] == ["b/1", "b/2", "b/3", "bc/4"]
    objects.delete_object("a/b/2")
    assert list(objects.iter_keys("a/b", after="2")) == ["3"]
    assert (objects.read_object("a/b/1", 20), objects.read_object("a/b/2", 20)) == (b"", None)
    assert list(objects.iter_keys("absent")) == []


def test_exactly_one_concurrent_create_of_identical_content_succeeds(objects):
    # SeaweedFS retries a contended key's lock every 2 seconds, so many more writers would time out.
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: objects.create_object("a/lease", b"same"), range(4))) == 1


def test_conflict_is_retried_and_never_means_that_the_key_exists(objects, s3_proxy):
    with s3_proxy.intercept_requests(fail_requests("PUT", CONFLICT, 2)):
        assert objects.create_object("a/b", b"content")
    assert objects.read_object("a/b") == b"content"
    with s3_proxy.intercept_requests(lambda _: CONFLICT), pytest.raises(covey.Unavailable):
        objects.create_object("a/c", b"content")


@pytest.mark.parametrize(
    ("fault", "count"),
    [(DROP_RESPONSE, 1), (DROP_RESPONSE, 99), (ErrorResponse(500, "InternalError", is_forwarded=True), 1)],
)
def test_only_the_writer_claims_a_write_whose_response_was_lost(objects, s3_proxy, fault, count):
    for is_first_writer in (True, False):
        with s3_proxy.intercept_requests(fail_requests("PUT", fault, count)):
            assert objects.create_object("a/lease", b"same") == is_first_writer


@pytest.mark.parametrize(
    ("response", "error"),
    [
        (ErrorResponse(301, "PermanentRedirect"), covey.FailedPrecondition),
        (ErrorResponse(400, "AuthorizationHeaderMalformed"), covey.FailedPrecondition),
        (ErrorResponse(400, "RequestTimeout"), covey.Unavailable),
        (ErrorResponse(503, "SlowDown"), covey.Unavailable),
    ],
)
def test_only_transient_errors_are_unavailable(objects, s3_proxy, response, error):
    with s3_proxy.intercept_requests(lambda _: response):
        for operation in (lambda: objects.create_object("a/b", b""), lambda: objects.read_object("a/b")):
            with pytest.raises(error, match="--store"):
                operation()


def test_access_check_passes_only_for_an_existing_bucket_and_valid_keys(s3_server, s3_proxy, monkeypatch):
    ObjectStore(s3_server.create_url()).check_access()
    with pytest.raises(covey.FailedPrecondition, match="does not exist"):
        ObjectStore("s3://absent-bucket/store").check_access()
    with s3_proxy.refuse_connections(), pytest.raises(covey.Unavailable):
        ObjectStore(s3_server.create_url()).check_access()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "incorrect-secret")
    objects = ObjectStore(s3_server.create_url())
    for operation in (
        objects.check_access,
        lambda: objects.get_size("a/b"),
        lambda: objects.create_object("a/b", b""),
    ):
        with pytest.raises(covey.FailedPrecondition, match="credentials"):
            operation()


def test_multipart_upload_loses_to_a_write_that_completes_first(objects, s3_server, s3_proxy, large_data):
    competing_results = []

    def write_before_completion(request):
        if request.method == "POST" and "uploadId" in request.path:
            competing_results.append(objects.create_object("a/b", b"first"))

    with s3_proxy.intercept_requests(write_before_completion):
        assert not objects.create_object("a/b", large_data)
    assert competing_results == [True]
    assert objects.read_object("a/b") == b"first"
    assert not s3_server.create_s3_client().list_multipart_uploads(Bucket=s3_server.bucket).get("Uploads")


@pytest.mark.parametrize(("fault", "part_count"), [(CONFLICT, 4), (DROP_RESPONSE, 2)])
def test_multipart_upload_survives_a_failed_completion(objects, s3_proxy, large_data, fault, part_count):
    requests = []
    with (
        s3_proxy.intercept_requests(requests.append),
        s3_proxy.intercept_requests(fail_requests("POST", fault, 1, "uploadId")),
    ):
        assert objects.create_object("a/b", large_data)
    assert sum("partNumber" in request.path for request in requests) == part_count
    assert bytes(objects.read_object("a/b")) == large_data
