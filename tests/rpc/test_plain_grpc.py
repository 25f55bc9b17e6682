"""The contract through generated stubs with default limits, without the SDK."""

import queue

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import ParseDict
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_status import rpc_status

from covey.v1 import evaluate_pb2, fit_pb2, job_pb2, predict_pb2, search_pb2, service_pb2_grpc, streams_pb2
from testkit.samples import make_planted_pair

KMEANS = {"kmeans": {"k": 2}}


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as open_channel:
        yield open_channel


@pytest.fixture
def stub(channel):
    return service_pb2_grpc.ClusteringServiceStub(channel)


def build_table(values):
    return {"rows": [{"values": list(row)} for row in values]}


def set_packed_table(message, values):
    ParseDict({"shape": list(values.shape), "type": "NUMBER_TYPE_FLOAT64"}, message.table.packed)
    message.table.packed.data = values.tobytes()
    return message


def capture_error(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value


def capture_status(call):
    error = capture_error(call)
    return error.code().name, error.details()


def unpack_details(error):
    """Return the ErrorInfo and the BadRequest of a failed call. An absent one is empty."""
    info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for detail in rpc_status.from_call(error).details:
        assert detail.Unpack(info) or detail.Unpack(bad_request)
    return info, bad_request


def test_health_and_reflection_are_served(channel):
    response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert response.status == health_pb2.HealthCheckResponse.SERVING
    assert "covey.v1.ClusteringService" in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_plain_rows_with_categories(stub):
    table = {
        "columns": [{"name": "x"}],
        "rows": [{"values": [x], "categories": {"kind": kind}} for x, kind in zip([0, 1, 10, 11], "aabb")],
    }
    model = stub.Fit(ParseDict({"table": table, "algorithm": KMEANS}, fit_pb2.FitRequest())).model
    labels = list(model.labels.integers)
    assert labels[0] == labels[1] != labels[2] == labels[3]
    assert (list(model.features), list(model.centers.shape), model.inertia) == (
        ["x", "kind=a", "kind=b"],
        [2, 3],
        1,
    )
    table["rows"].reverse()
    request = ParseDict({"model": model.info.id, "table": table}, predict_pb2.PredictRequest())
    assert list(stub.Predict(request).labels.integers) == labels[::-1]
    request = {"table": table, "labels": {"integers": labels}, "truth": {"integers": [5, 5, 5, 7]}}
    assert stub.Evaluate(ParseDict(request, evaluate_pb2.EvaluateRequest())).scores["purity"] == 0.75


def test_search_streams_progress_clusters_and_summary(stub):
    request = {
        "table": build_table(make_planted_pair().tolist()),
        "method": {"subclu": {"eps": 0.01, "min_points": 30}},
    }
    responses = list(stub.SearchSubspaces(ParseDict(request, search_pb2.SearchSubspacesRequest())))
    assert [response.WhichOneof("event") for response in (responses[0], responses[-1])] == [
        "progress",
        "summary",
    ]
    best = next(response.batch.clusters[0] for response in responses if response.HasField("batch"))
    assert list(best.columns) == [1, 3]
    assert set(best.rows) >= set(range(200))


def test_large_search_result_fits_default_limits(stub):
    values = np.repeat(np.random.default_rng(0).random((4, 11)), 700, axis=0)
    request = {"method": {"subclu": {"eps": 1e-9, "min_points": 2}}, "redundant": True}
    responses = stub.SearchSubspaces(
        set_packed_table(ParseDict(request, search_pb2.SearchSubspacesRequest()), values)
    )
    assert (
        sum(len(cluster.rows) for response in responses for cluster in response.batch.clusters) == 2047 * 2800
    )


def test_oversized_unary_call_names_streaming_rpc(stub):
    values = np.random.default_rng(0).random((300_000, 2))
    request = set_packed_table(ParseDict({"algorithm": KMEANS}, fit_pb2.FitRequest()), values)
    error = capture_error(lambda: stub.Fit(request))
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "FitStream" in error.details()
    assert unpack_details(error)[0].reason == "REQUEST_TOO_LARGE"

    mixture = ParseDict({"algorithm": {"gaussian_mixture": {"k": 8}}}, fit_pb2.FitRequest())
    model = stub.Fit(set_packed_table(mixture, values[:500])).model.info.id
    request = set_packed_table(predict_pb2.PredictRequest(model=model), values[:100_000])
    error = capture_error(lambda: stub.Predict(request))
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    # SDKs of version 0.1.0 retry on this text.
    assert error.details() == (
        "the result is over the 4 MiB of one message: call PredictStream, which takes any size"
    )
    assert unpack_details(error)[0].reason == "RESULT_TOO_LARGE"


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"table": build_table([[1, 2], [3]])}, "row 1 has 1 values"),
        ({"table": build_table([[1, 2], [3, "NaN"]])}, "row 1, column 1"),
        ({"table": {}}, "no rows"),
        ({"table": build_table([[1], [2]]) | {"columns": [{"name": "a"}, {"name": "b"}]}}, "names 2 columns"),
        (
            {"table": build_table([[1, 1], [2, 2]]) | {"columns": [{"name": "a"}, {"name": "a"}]}},
            "two columns are named",
        ),
        (
            {"table": build_table([[0], [2]]) | {"columns": [{"name": "a", "categories": ["x"]}]}},
            "row 1, column 'a'",
        ),
        (
            {"table": {"packed": {"shape": [9, 9], "type": "NUMBER_TYPE_FLOAT64", "data": "AAAA"}}},
            "648 bytes",
        ),
        ({"table": {"packed": {"shape": [2, 1], "slot": 1}}}, "streaming call"),
        ({"table": build_table([[1], [2]]) | {"dataset_id": "d"}}, "only one of"),
        ({"table": build_table([[1], [2]]), "algorithm": {}}, "algorithm must name"),
        ({"table": build_table([[1], [2]]), "scale": 77}, "scale must be one of"),
    ],
)
def test_malformed_request_error_names_cause(stub, request_fields, cause):
    request = ParseDict({"algorithm": KMEANS} | request_fields, fit_pb2.FitRequest())
    code, details = capture_status(lambda: stub.Fit(request))
    assert code == "INVALID_ARGUMENT"
    assert cause in details


MISSING_CELL = {"table": build_table([[1, 2], [3, "NaN"]]) | {"columns": [{"name": "a"}, {"name": "b"}]}}
MISSING_CELL_FIELDS = {"parameter": "missing", "row": "1", "column": "b"}


@pytest.mark.parametrize(
    ("request_fields", "reason", "metadata", "violated_fields"),
    [
        (MISSING_CELL, "MISSING_VALUE", MISSING_CELL_FIELDS, ["missing"]),
        ({"table": build_table([[1, 2], [3]])}, "INVALID_VALUE", {"row": "1"}, ["table"]),
        ({"ttl": "0s"}, "INVALID_ARGUMENT", {"parameter": "ttl"}, ["ttl"]),
        ({"algorithm": {"kmeans": {"k": 100_001}}}, "LIMIT_EXCEEDED", {"parameter": "max_k"}, []),
        ({"table": {"dataset_id": "absent"}}, "NOT_FOUND", {}, []),
    ],
)
def test_error_details_have_reason_and_fields(stub, request_fields, reason, metadata, violated_fields):
    defaults = {"table": build_table([[1], [2]]), "algorithm": KMEANS}
    request = ParseDict(defaults | request_fields, fit_pb2.FitRequest())
    headers = [("x-request-id", "trace-1")]
    for call in (
        lambda: stub.Fit(request, metadata=headers),
        lambda: list(stub.FitStream(iter([streams_pb2.FitStreamRequest(request=request)]), metadata=headers)),
    ):
        error = capture_error(call)
        info, bad_request = unpack_details(error)
        assert (info.domain, info.reason, dict(info.metadata)) == ("covey", reason, metadata)
        assert [violation.field for violation in bad_request.field_violations] == violated_fields
        assert dict(error.trailing_metadata())["x-request-id"] == "trace-1"


def test_failed_job_has_error_details_of_direct_call(channel):
    jobs = service_pb2_grpc.JobServiceStub(channel)
    request = ParseDict({"fit": MISSING_CELL | {"algorithm": KMEANS}}, job_pb2.StartJobRequest())
    job_id = jobs.StartJob(request).job.id
    job = list(jobs.WatchJob(job_pb2.WatchJobRequest(job_id=job_id)))[-1].job
    assert (job.state, job.error_row, job.error_column) == (job_pb2.JOB_STATE_FAILED, 1, "b")
    error = capture_error(lambda: list(jobs.GetJobResult(job_pb2.GetJobResultRequest(job_id=job_id))))
    info, _ = unpack_details(error)
    assert (info.reason, dict(info.metadata)) == ("MISSING_VALUE", MISSING_CELL_FIELDS)


def test_long_non_ascii_error_fits_trailer_limit(stub):
    column = {"name": "\N{BIRD}" * 5000}
    table = build_table([[1, 1], [2, 2]]) | {"columns": [column, column]}
    request = ParseDict({"table": table, "algorithm": KMEANS}, fit_pb2.FitRequest())
    error = capture_error(lambda: stub.Fit(request))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert unpack_details(error)[0].metadata["column"] == column["name"][:200]
    # gRPC rejects trailers over 8 KB only with some probability, so check their encoded size.
    details_bytes = len(dict(error.trailing_metadata())["grpc-status-details-bin"])
    assert 3 * len(error.details().encode()) + details_bytes * 4 // 3 < 7800


def build_first_frame(shape):
    table = {"packed": {"shape": shape, "type": "NUMBER_TYPE_FLOAT64", "slot": 1}}
    return ParseDict({"request": {"table": table, "algorithm": KMEANS}}, streams_pb2.FitStreamRequest())


def build_chunk(data, slot=1):
    return streams_pb2.FitStreamRequest(chunk={"slot": slot, "data": data})


def test_stream_accepts_chunks_of_any_length(stub):
    data = np.array([0.0, 1.0, 10.0, 11.0]).tobytes()
    responses = list(
        stub.FitStream(iter([build_first_frame([4, 1]), build_chunk(data[:5]), build_chunk(data[5:])]))
    )
    assert responses[-1].response.model.inertia == 1


def test_stream_is_answered_without_a_half_close(stub):
    frames = queue.SimpleQueue()
    frames.put(build_first_frame([4, 1]))
    frames.put(build_chunk(np.array([0.0, 1.0, 10.0, 11.0]).tobytes()))
    responses = list(stub.FitStream(iter(frames.get, None), timeout=60))
    frames.put(None)
    assert responses[-1].response.model.inertia == 1


def test_surplus_chunk_during_the_work_is_rejected(stub):
    frames, first_frame = queue.SimpleQueue(), build_first_frame([5000, 4])
    first_frame.request.algorithm.kmeans.k, first_frame.request.algorithm.kmeans.restarts = 200, 100_000
    frames.put(first_frame)
    frames.put(build_chunk(np.random.default_rng(0).random((5000, 4)).tobytes()))
    responses = stub.FitStream(iter(frames.get, None), timeout=60)
    for _ in range(6):  # these progress messages outlast the server's wait for a half-close
        assert next(responses).HasField("progress")
    frames.put(build_chunk(bytes(8)))
    code, details = capture_status(lambda: list(responses))
    frames.put(None)
    assert code == "INVALID_ARGUMENT"
    assert "surplus chunk" in details


@pytest.mark.parametrize(
    ("frames", "expected", "cause"),
    [
        ([], "INVALID_ARGUMENT", "begin with its request"),
        ([build_chunk(b"1")], "INVALID_ARGUMENT", "begin with its request"),
        ([build_first_frame([4, 1]), build_chunk(bytes(8))], "INVALID_ARGUMENT", "24 bytes short"),
        ([build_first_frame([4, 1]), build_chunk(bytes(33))], "INVALID_ARGUMENT", "does not fit"),
        ([build_first_frame([4, 1]), build_chunk(bytes(32), slot=2)], "INVALID_ARGUMENT", "slot 2"),
        ([build_first_frame([4, 1]), *[build_chunk(bytes(32))] * 2], "INVALID_ARGUMENT", "surplus chunk"),
        ([build_first_frame([4, 1]), build_chunk(bytes(32))] * 2, "INVALID_ARGUMENT", "second request"),
        ([build_first_frame([2**31, 1000])], "RESOURCE_EXHAUSTED", "--max-upload"),
        ([build_first_frame([1, 1_000_000])], "RESOURCE_EXHAUSTED", "--max-columns"),
    ],
)
def test_malformed_stream_error_names_cause(stub, frames, expected, cause):
    code, details = capture_status(lambda: list(stub.FitStream(iter(frames))))
    assert code == expected
    assert cause in details


def test_latency_is_counted_by_method_algorithm_and_status(server, stub):
    labels = {"method": "Fit", "algorithm": "dbscan"}
    before = [
        server.get_metric("covey_server_latency_seconds_count", **labels, status=status)
        for status in ("OK", "INVALID_ARGUMENT")
    ]
    request = ParseDict(
        {"table": build_table([[1], [2]]), "algorithm": {"dbscan": {"eps": 1}}}, fit_pb2.FitRequest()
    )
    stub.Fit(request)
    request.algorithm.dbscan.eps = -1
    capture_status(lambda: stub.Fit(request))
    after = [
        server.get_metric("covey_server_latency_seconds_count", **labels, status=status)
        for status in ("OK", "INVALID_ARGUMENT")
    ]
    assert after == [count + 1 for count in before]
    assert (
        server.get_metric("covey_queue_seconds_count", **labels)
        == server.get_metric("covey_compute_seconds_count", **labels)
        > 0
    )
