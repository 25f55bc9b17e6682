"""Opens the gRPC channel to a server."""

import ipaddress
import json
import threading
from contextlib import suppress
from typing import Any

import grpc

from covey.errors import InvalidArgument
from covey.transport.methods import RpcMethod
from covey.transport.tls import Tls, read_pem

Stub = Any  # grpcio's callables differ by cardinality
PemContents = tuple[bytes | None, bytes | None, bytes | None]  # the authority, the key and the certificate

KEEPALIVE_MS = 30_000
# A chunk then travels in one frame and one write, not in 64.
LARGE_FRAME_OPTIONS = [("grpc.http2.max_frame_size", 4 << 20), ("grpc.http2.write_buffer_size", 4 << 20)]


def is_loopback(address: str) -> bool:
    """Whether `address` (HOST:PORT, or gRPC's ipv4:HOST:PORT,HOST:PORT) has only loopback hosts."""
    if address.startswith("ipv4:"):
        return all(map(is_loopback, address.removeprefix("ipv4:").split(",")))
    host = address.rpartition(":")[0].removeprefix("[").removesuffix("]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _open_channel(address: str, pem_contents: PemContents | None) -> grpc.Channel:
    options = [
        # No retry policy: gRPC's retries skip large requests, so the SDK retries.
        ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.keepalive_time_ms", KEEPALIVE_MS),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),  # by default, a new replica is unknown for 30 s
        ("grpc.enable_http_proxy", int(not is_loopback(address))),
        ("grpc.max_receive_message_length", -1),
        *LARGE_FRAME_OPTIONS,
    ]
    if pem_contents is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pem_contents), options)


class ReloadingChannel:
    """A round-robin channel to `address`, in plaintext if `tls` is None, that can follow rotated files."""

    def __init__(self, address: str, tls: Tls | None) -> None:
        if tls and (tls.certificate is None) != (tls.key is None):
            raise InvalidArgument("mutual TLS needs both a certificate and its key", parameter="tls")
        self.address, self._tls = address, tls
        self._pem_contents = self._read_tls_files()
        self._channel = _open_channel(address, self._pem_contents)
        self._replaced_channels: list[grpc.Channel] = []  # closing one would cancel its calls
        self._stubs: dict[str, Stub] = {}
        self._lock = threading.Lock()
        self.is_closed = False

    def _read_tls_files(self) -> PemContents | None:
        tls = self._tls
        return None if tls is None else (read_pem(tls.ca), read_pem(tls.key), read_pem(tls.certificate))

    def get_stub(self, method: RpcMethod) -> Stub:
        """Return the callable of `method`, which takes and returns serialized messages."""
        stubs = self._stubs
        if method.name not in stubs:
            channel = self._channel
            create_stub: Stub = channel.unary_stream if method.streams_responses else channel.unary_unary
            create_stub = channel.stream_stream if method.streams_requests else create_stub
            stubs[method.name] = create_stub(method.path, None, None, True)
        return stubs[method.name]

    def reload_tls_files(self) -> None:
        """Use a new channel for later calls if the files have changed and are readable."""
        with self._lock, suppress(InvalidArgument):
            pem_contents = self._read_tls_files()
            if pem_contents != self._pem_contents and not self.is_closed:
                self._replaced_channels.append(self._channel)
                self._channel, self._pem_contents = _open_channel(self.address, pem_contents), pem_contents
                self._stubs = {}

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
        for channel in (*self._replaced_channels, self._channel):
            channel.close()
