"""Reloading of the credentials file and the TLS files."""

from datetime import UTC, datetime, timedelta

import pytest
import trustme

import covey
from covey_service.rpc.authentication import Authenticator
from covey_service.rpc.certificates import ServerCertificates

DAY_SECONDS = 86_400


def poll_twice(files):
    files.poll_files()
    files.poll_files()


def write_certificate(directory, days_left, with_key=True):
    certificate = trustme.CA().issue_cert("127.0.0.1", not_after=datetime.now(UTC) + timedelta(days_left))
    certificate.cert_chain_pems[0].write_to_path(directory / "server.pem")
    if with_key:
        certificate.private_key_pem.write_to_path(directory / "server.key")


@pytest.mark.parametrize(
    ("damage_files", "cause"),
    [
        (lambda directory: write_certificate(directory, 20, with_key=False), "is not the key of"),
        (lambda directory: write_certificate(directory, -1), "has expired"),
        (lambda directory: (directory / "server.pem").write_text("-----BEGIN"), "PEM certificates"),
        (lambda directory: (directory / "server.key").write_text(""), "PEM key"),
        (lambda directory: (directory / "server.key").unlink(), "cannot read"),
    ],
)
def test_invalid_tls_files_keep_the_previous_certificate(tmp_path, damage_files, cause):
    write_certificate(tmp_path, 10)
    certificates = ServerCertificates(tmp_path / "server.pem", tmp_path / "server.key", None)
    certificates.create_credentials()
    damage_files(tmp_path)
    poll_twice(certificates.files)
    assert cause in certificates.files.error_message
    assert certificates.get_seconds_to_expiry() == {"server": pytest.approx(10 * DAY_SECONDS, abs=600)}
    write_certificate(tmp_path, 30)
    poll_twice(certificates.files)
    assert not certificates.files.error_message
    assert certificates.get_seconds_to_expiry() == {"server": pytest.approx(30 * DAY_SECONDS, abs=600)}


def test_mismatched_key_is_rejected_at_startup(tmp_path):
    write_certificate(tmp_path, 10)
    write_certificate(tmp_path, 10, with_key=False)
    with pytest.raises(covey.InvalidArgument, check=lambda error: error.parameter == "tls_key"):
        ServerCertificates(tmp_path / "server.pem", tmp_path / "server.key", None)


def test_credentials_change_only_when_stable_and_valid(tmp_path):
    path = tmp_path / "credentials.toml"

    def write_token(token, namespace):
        path.write_text(f'credential = [{{ token = "{token}", namespace = "{namespace}" }}]')

    def list_namespaces():
        return [credential.namespace for credential in file.value.by_token_digest.values()]

    write_token("0123456789abcdef", "red")
    file = Authenticator(path, mutual_tls=False).file
    write_token("hunter2", "blue")
    poll_twice(file)
    assert list_namespaces() == ["red"]
    assert "at least 16" in file.error_message
    assert "hunter2" not in file.error_message
    write_token("0123456789abcdef", "blue")
    file.poll_files()
    assert list_namespaces() == ["red"]
    file.poll_files()
    assert (list_namespaces(), file.error_message) == (["blue"], "")
