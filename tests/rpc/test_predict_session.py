"""The persistent Predict stream: results, per-request errors, limits and reconnection."""

import asyncio
import time

import grpc
import numpy as np
import pytest

import covey
from covey.v1 import service_pb2_grpc
from covey.v1.predict_session_pb2 import PredictSessionRequest
from testkit.minio import find_free_port
from testkit.samples import make_customers, make_three_blobs
from testkit.servers import ServerProcess, wait_until

VALUES, _ = make_three_blobs(600)
ROWS = VALUES[:, None, :]
TOKEN, READER_TOKEN = "owner-0123456789abcdef", "reader-0123456789abcdef"


def list_labels(predictions):
    return [prediction.labels[0] for prediction in predictions]


def test_pipelined_results_equal_predict(client):
    model = client.fit(VALUES, covey.KMeans(3))
    with client.open_predict_session(model, outlier_scores=True) as session:
        predictions = list(session.predict_each(ROWS))
        last_future = session.submit(ROWS[0])
    expected = client.predict(model, VALUES, outlier_scores=True)
    assert list_labels(predictions) == expected.labels.tolist()
    scores = [prediction.outlier_scores[0] for prediction in predictions]
    assert scores == pytest.approx(expected.outlier_scores)
    assert last_future.result(0).labels == model.labels[0]
    with pytest.raises(covey.FailedPrecondition, match="closed"):
        session.submit(ROWS[0])


def test_invalid_request_fails_alone(client):
    model = client.fit(VALUES, covey.KMeans(3))
    with client.open_predict_session(model) as session:
        first, missing, unconvertible, last = session.predict_each(
            [ROWS[0], [[1, 2, np.nan, 4]], None, ROWS[1]]
        )
    assert list_labels([first, last]) == model.labels[:2].tolist()
    assert (type(missing), missing.reason) == (covey.InvalidArgument, covey.Reason.MISSING_VALUE)
    assert (missing.row, missing.column) == (0, "2")
    assert isinstance(unconvertible, covey.InvalidArgument)


def test_name_is_resolved_for_each_request(client):
    with client.open_predict_session("session-model") as session:
        with pytest.raises(covey.NotFound):
            session.predict(ROWS[0])
        models = []
        for k in (2, 3):
            models.append(client.fit(VALUES, covey.KMeans(k), name="session-model"))
            assert session.predict(ROWS[0]).model_id == models[-1].id
    for model in models:
        client.delete_model(model)


def test_withheld_text_column_is_sent_on_demand(client):
    table, _ = make_customers(1200)
    model = client.fit(table, covey.KMeans(2), scale="standard")
    columns = {name: table[name].tolist() for name in table}
    columns["plan"][0] = "x" * 70_000
    with client.open_predict_session(model.id) as session:
        assert session.predict(columns).labels[1:].tolist() == model.labels[1:].tolist()


def test_async_predictions_share_a_session(server):
    async def predict_rows():
        async with covey.AsyncClient(server.address) as client:
            model = await client.fit(VALUES, covey.KMeans(3))
            async with client.open_predict_session(model) as session:
                return model, await asyncio.gather(*map(session.predict, ROWS[:50]))

    model, predictions = asyncio.run(predict_rows())
    assert list_labels(predictions) == model.labels[:50].tolist()


def test_size_limits_apply_to_each_request_and_result(server):
    with server.create_client() as client:
        model = client.fit(VALUES[:, :1], covey.KMeans(3))
        tables = [np.zeros((row_count, 1)) for row_count in (600_000, 500_000, 200_000, 200_000, 200_000)]
        with client.open_predict_session(model) as session:
            large_request, large_result, *predictions = session.predict_each(tables)
    assert (large_request.reason, large_result.reason) == ("REQUEST_TOO_LARGE", "RESULT_TOO_LARGE")
    assert [len(prediction.labels) for prediction in predictions] == [200_000] * 3


def test_generated_stub_gets_plain_numbers_and_errors(server):
    with server.create_client() as client, grpc.insecure_channel(server.address) as channel:
        model, table = client.fit(VALUES, covey.KMeans(3)), {"rows": [{"values": VALUES[1]}]}
        requests = [{"model": "absent", "table": table}, {"model": model.id, "table": table}]
        frames = [PredictSessionRequest(), PredictSessionRequest(requests=requests)]
        responses = service_pb2_grpc.ClusteringServiceStub(channel).PredictSession(iter(frames))
        failure, success = [result for response in responses for result in response.results]
    assert (failure.error.code, success.response.labels.integers) == ("NOT_FOUND", [model.labels[1]])


def test_unreachable_server_fails_or_times_out_pending_requests():
    address = f"127.0.0.1:{find_free_port()}"
    with covey.Client(address, retries=1) as client, client.open_predict_session("name") as session:
        assert [type(error) for error in session.predict_each(ROWS[:3])] == [covey.Unavailable] * 3
    with covey.Client(address, retries=50) as client:
        session = client.open_predict_session("name", timeout=0.05)
        future = session.submit(ROWS[0])
        with pytest.raises(covey.DeadlineExceeded):
            session.predict(ROWS[0])
        session.close()
        assert isinstance(future.exception(10), covey.Cancelled)


def write_credentials(path, *reader_tokens):
    entries = [f'token = "{TOKEN}"', *(f'token = "{token}"\npredict_only = true' for token in reader_tokens)]
    path.write_text("".join(f'[[credential]]\nnamespace = "red"\n{entry}\n' for entry in entries))


def test_session_survives_its_age_limit_and_a_restart_but_not_a_revoked_token(tmp_path):
    write_credentials(credentials := tmp_path / "credentials.toml", READER_TOKEN)
    flags = "--credentials", credentials, "--listen", f"127.0.0.1:{find_free_port()}"
    with (
        ServerProcess(tmp_path, *flags, "--connection-seconds", 0.2, wait=False) as server,
        server.create_client(token=TOKEN) as owner,
        server.create_client(token=READER_TOKEN, retries=30) as reader,
        reader.open_predict_session("segments") as session,
    ):
        expected = owner.fit(VALUES, covey.KMeans(3), name="segments").labels.tolist()

        def count_ended_streams():
            assert list_labels(session.predict_each(ROWS)) == expected
            return server.get_metric(
                "covey_server_latency_seconds_count", method="PredictSession", status="OK"
            )

        wait_until(lambda: count_ended_streams() >= 3, 120)
        server.process.terminate()
        futures = []
        while server.process.poll() is None and len(futures) < 250:
            futures.append(session.submit(ROWS[len(futures)]))
            time.sleep(0.01)
        assert server.process.wait(20) == 0
        futures.append(session.submit(ROWS[len(futures)]))
        with ServerProcess(tmp_path, *flags, wait=False) as replacement:
            assert list_labels(future.result(120) for future in futures) == expected[: len(futures)]
            write_credentials(credentials)
            replacement.wait_for_event("reloaded")
            with pytest.raises(covey.Unauthenticated):
                session.predict(ROWS[0])
