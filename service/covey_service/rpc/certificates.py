"""The server's TLS certificate, key and client authority, which can change while it runs."""

import time
from dataclasses import dataclass
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from covey.errors import InvalidArgument
from covey_service.rpc.reloading import ReloadedFiles


@dataclass(frozen=True)
class _TlsConfiguration:
    grpc_configuration: grpc.ServerCertificateConfiguration
    expiry_times: dict[str, float]  # Unix times, by the `certificate` label of the metric


def _parse_certificates(pem: bytes, path: Path, parameter: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        raise InvalidArgument(f"{path} does not hold PEM certificates", parameter=parameter) from None


class ServerCertificates:
    """With `client_ca`, callers must present a certificate. A change applies to new connections."""

    def __init__(self, certificate: Path, key: Path, client_ca: Path | None) -> None:
        self._certificate, self._key, self._client_ca = certificate, key, client_ca
        self._served: _TlsConfiguration | None = None  # the last one that gRPC received
        paths = [certificate, key, *([client_ca] if client_ca else [])]
        self.files = ReloadedFiles("tls", paths, self._parse_files)

    def _parse_files(
        self, chain_pem: bytes, key_pem: bytes, ca_pem: bytes | None = None
    ) -> _TlsConfiguration:
        leaf = _parse_certificates(chain_pem, self._certificate, "tls_certificate")[0]
        try:
            is_matching_key = load_pem_private_key(key_pem, None).public_key() == leaf.public_key()
        except (ValueError, TypeError, UnsupportedAlgorithm):
            message = f"{self._key} does not hold an unencrypted PEM key"
            raise InvalidArgument(message, parameter="tls_key") from None
        if not is_matching_key:
            raise InvalidArgument(f"{self._key} is not the key of {self._certificate}", parameter="tls_key")
        expiry_times = {"server": leaf.not_valid_after_utc.timestamp()}
        is_current = leaf.not_valid_before_utc.timestamp() <= time.time() < expiry_times["server"]
        if self._served and not is_current:  # at startup there is no other certificate to keep
            message = f"{self._certificate} has expired, or is not valid yet"
            raise InvalidArgument(message, parameter="tls_certificate")
        if self._client_ca and ca_pem is not None:
            authorities = _parse_certificates(ca_pem, self._client_ca, "tls_client_ca")
            # A bundle keeps the previous authority during a rotation, so the last expiry is what matters.
            expiry_times["client_ca"] = max(ca.not_valid_after_utc.timestamp() for ca in authorities)
        configuration = grpc.ssl_server_certificate_configuration([(key_pem, chain_pem)], ca_pem)
        return _TlsConfiguration(configuration, expiry_times)

    def _fetch_changed_configuration(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this before each handshake."""
        previous, self._served = self._served, self.files.value
        return None if self._served is previous else self._served.grpc_configuration

    def create_credentials(self) -> grpc.ServerCredentials:
        self._served = self.files.value
        return grpc.dynamic_ssl_server_credentials(
            self._served.grpc_configuration,
            self._fetch_changed_configuration,  # type: ignore[arg-type]  # the stubs omit the documented None
            self._client_ca is not None,
        )

    def get_seconds_to_expiry(self) -> dict[str, float]:
        return {name: expiry - time.time() for name, expiry in self.files.value.expiry_times.items()}
