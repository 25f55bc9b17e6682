"""Tokens, client certificates and namespace isolation."""

import subprocess
import threading
import uuid
from contextlib import ExitStack

import grpc
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import covey
from covey.v1 import service_pb2_grpc, streams_pb2
from testkit.samples import make_three_blobs
from testkit.servers import COVEY_EXECUTABLE, ServerProcess, wait_until
from tests import certificates

RED, BLUE, RED_READER = "red-0123456789abcdef", "blue-0123456789abcdef", "reader-0123456789abcdef"
CREDENTIALS = f"""
credential = [
    {{ token = "{RED}", namespace = "red" }},
    {{ token = "{BLUE}", namespace = "blue" }},
    {{ token = "{RED_READER}", namespace = "red", predict_only = true }},
]
"""


@pytest.fixture(scope="module")
def tls_files(tmp_path_factory):
    return certificates.issue_certificates(tmp_path_factory.mktemp("tls"))


def start_tls_server(directory, tls_files, *flags, credentials=None):
    if credentials:
        (directory / "credentials.toml").write_text(credentials)
        flags = (*flags, "--credentials", directory / "credentials.toml")
    return ServerProcess(
        directory,
        "--tls-certificate",
        tls_files.server[0],
        "--tls-key",
        tls_files.server[1],
        *flags,
        wait=False,
    )


@pytest.fixture(scope="module")
def secured_server(tmp_path_factory, tls_files):
    with start_tls_server(
        tmp_path_factory.mktemp("secured_server"),
        tls_files,
        "--max-streams",
        4,
        "--memory",
        "1GiB",
        credentials=CREDENTIALS,
    ) as server:
        server.connect_with_token = lambda token: server.create_client(
            token=token, tls=covey.Tls(ca=tls_files.ca)
        )
        yield server


@pytest.mark.parametrize("token", [None, "wrong-0123456789abcdef"])
def test_unknown_token_is_rejected(secured_server, token):
    with secured_server.connect_with_token(token) as client:
        for call in (client.list_models, lambda: client.fit(make_three_blobs()[0], covey.KMeans(3))):
            with pytest.raises(covey.Unauthenticated):
                call()


def test_namespaces_are_isolated(secured_server):
    values, _ = make_three_blobs()
    with secured_server.connect_with_token(RED) as red, secured_server.connect_with_token(BLUE) as blue:
        model, dataset = red.fit(values, covey.KMeans(3), name="segments"), red.upload(values)
        job = red.start_fit(dataset, covey.KMeans(2))
        red.predict("segments", values)  # now in the cache
        assert blue.list_models() == blue.list_datasets() == blue.list_jobs() == []
        for call in (
            lambda: blue.predict(model.id, values),
            lambda: blue.predict("segments", values),
            lambda: blue.get_model(f"../../red/models/{model.id}"),
            lambda: blue.delete_model(model.id),
            lambda: blue.export_model(model.id),
            lambda: blue.fit(dataset, covey.KMeans(2)),
            lambda: blue.cancel_job(job),
            lambda: blue.job_result(job),
        ):
            with pytest.raises(covey.NotFound):
                call()
        assert len(red.job_result(job).centers) == 2


def test_stalled_uploads_leave_other_namespaces_their_share(secured_server, tls_files):
    finished = threading.Event()
    row_count = int(secured_server.get_metric("covey_memory_limit_bytes")) // 32

    def iter_stalled_frames():
        table = {"packed": {"shape": [row_count, 1], "type": "NUMBER_TYPE_FLOAT64", "slot": 1}}
        yield streams_pb2.FitStreamRequest(request={"table": table})
        finished.wait(60)

    def get_usage(name):
        return secured_server.get_metric(f"covey_namespace_{name}", namespace="red")

    with ExitStack() as stack:
        stack.callback(finished.set)
        credentials = grpc.ssl_channel_credentials(tls_files.ca.read_bytes())
        channel = stack.enter_context(grpc.secure_channel(secured_server.address, credentials))
        stub, metadata = service_pb2_grpc.ClusteringServiceStub(channel), [("authorization", f"Bearer {RED}")]
        calls = []
        for count in range(1, 5):
            calls.append(stub.FitStream(iter_stalled_frames(), metadata=metadata))
            wait_until(lambda count=count: get_usage("memory_reserved_bytes") == count * 8 * row_count)
        with secured_server.connect_with_token(RED) as red, secured_server.connect_with_token(BLUE) as blue:
            with pytest.raises(covey.ResourceExhausted, match="--max-streams"):
                red.fit(make_three_blobs()[0], covey.KMeans(3), progress=print)
            assert len(blue.fit(make_three_blobs(50_000)[0], covey.KMeans(3), store=False).labels) == 50_000
        with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*share of the memory"):
            list(calls[-1])
        assert calls[0].is_active()
    wait_until(lambda: get_usage("streams_open") == get_usage("memory_reserved_bytes") == 0)
    assert secured_server.get_metric("covey_namespace_compute_seconds_total", namespace="blue") > 0
    assert secured_server.get_metric("covey_certificate_expiry_seconds", certificate="server") > 0
    assert secured_server.get_metric("covey_call_cpu_seconds_total") > 0


def test_predict_only_token_denies_other_methods(secured_server):
    values, _ = make_three_blobs()
    with (
        secured_server.connect_with_token(RED) as owner,
        secured_server.connect_with_token(RED_READER) as reader,
    ):
        model = owner.fit(values, covey.KMeans(3))
        assert reader.predict(model.id, values).labels.tolist() == model.labels.tolist()
        for call in (reader.list_models, lambda: reader.export_model(model), lambda: reader.upload(values)):
            with pytest.raises(covey.PermissionDenied):
                call()


def test_logs_contain_no_token_or_data(secured_server):
    with secured_server.connect_with_token(RED) as client, pytest.raises(covey.InvalidArgument):
        client.fit(
            {"ssn": [123456.789, None], "illness": ["gout", "flu"]}, covey.KMeans(2), request_id="trace-me"
        )
    log_entry = next(event for event in secured_server.read_events() if event.get("request_id") == "trace-me")
    assert (log_entry["namespace"], log_entry["method"], log_entry["status"]) == (
        "red",
        "Fit",
        "INVALID_ARGUMENT",
    )
    assert not any(
        secret in secured_server.log.read_text() for secret in (RED, "123456.789", "gout", "Traceback")
    )


def test_tls_server_rejects_plaintext(secured_server):
    with secured_server.create_client(token=RED, retries=0) as client, pytest.raises(covey.Unavailable):
        client.list_models()


def issue_client_certificate(authority, alternative_names, common_name):
    """Return a key and its certificate as PEM. trustme itself cannot issue a URI name."""
    leaf = authority.issue_cert("localhost", common_name=common_name)
    template = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
    names = [
        (x509.UniformResourceIdentifier if ":" in name else x509.DNSName)(name) for name in alternative_names
    ]
    builder = x509.CertificateBuilder(
        template.issuer,
        template.subject if common_name else x509.Name([]),
        template.public_key(),
        template.serial_number,
        template.not_valid_before_utc.replace(tzinfo=None),
        template.not_valid_after_utc.replace(tzinfo=None),
    ).add_extension(x509.SubjectAlternativeName(names), critical=True)
    signing_key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    certificate = builder.sign(signing_key, hashes.SHA256())
    return leaf.private_key_pem.bytes() + certificate.public_bytes(serialization.Encoding.PEM)


@pytest.mark.parametrize("has_credentials", [True, False])
def test_client_certificate_maps_to_namespace(tmp_path, tls_files, has_credentials):
    names = ("billing", "billing.internal", "spiffe://example.org/billing")
    credentials = "".join(
        f'[[credential]]\ncertificate_name = "{name}"\nnamespace = "red"\n' for name in names
    )
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "client-ca.pem")

    def connect_client(*alternative_names, common_name=None):
        path = tmp_path / f"{uuid.uuid4()}.pem"
        path.write_bytes(issue_client_certificate(authority, alternative_names, common_name))
        return server.create_client(tls=covey.Tls(tls_files.ca, path, path))

    with start_tls_server(
        tmp_path,
        tls_files,
        "--tls-client-ca",
        tmp_path / "client-ca.pem",
        credentials=credentials if has_credentials else None,
    ) as server:
        for identities, common_name in ((["localhost"], names[0]), (names[1:2], None), (names[1:], None)):
            with connect_client(*identities, common_name=common_name) as billing:
                model = billing.fit(make_three_blobs()[0], covey.KMeans(3))
            with connect_client(*identities, common_name=common_name) as renewed:
                assert renewed.get_model(model.id).id == model.id
            for unlisted in (
                connect_client(*identities, common_name="unlisted"),
                connect_client("unlisted.internal"),
            ):
                with unlisted, pytest.raises(covey.Unauthenticated if has_credentials else covey.NotFound):
                    unlisted.get_model(model.id)
        with (
            server.create_client(tls=covey.Tls(tls_files.ca), retries=0) as anonymous,
            pytest.raises(covey.Unavailable),
        ):
            anonymous.list_models()


def test_invalid_credentials_error_omits_token(tmp_path):
    (tmp_path / "credentials.toml").write_text('credential = [{ token = "hunter2", namespace = "red" }]')
    command = [COVEY_EXECUTABLE, "serve", "--credentials", tmp_path / "credentials.toml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode
    assert "at least 16" in result.stderr
    assert "hunter2" not in result.stderr
