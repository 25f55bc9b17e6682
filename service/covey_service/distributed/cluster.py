"""The connection to the operator's Dask scheduler."""
# mypy: allow-untyped-calls

import asyncio
import logging
import re
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import structlog

from covey.errors import InvalidArgument
from covey.transport.channel import is_loopback
from covey_service.runtime.validation import require

try:
    from distributed import Client, Security
except ModuleNotFoundError:
    raise InvalidArgument(
        '--scheduler needs the dask extra: pip install ".[dask]"', parameter="scheduler"
    ) from None

from covey_service.distributed.execution import DistributedContext
from covey_service.distributed.session import ClusterStatus, ConnectionFailure

_CONNECT_TIMEOUT_SECONDS = 2
_RESPONSE_TIMEOUT_SECONDS = 15
_POLL_SECONDS = 0.5
_NO_RESPONSE = "it does not respond"
_INITIAL_STATUS = ConnectionFailure(_NO_RESPONSE)


def _create_security(address: str, tls_files: Sequence[Path | None]) -> Security | None:
    """Validate `address` and `tls_files`. Return the TLS configuration, or None for a tcp:// address."""
    match = re.fullmatch(r"(?:(tcp|tls)://)?((?:\[[0-9a-fA-F:.]+\]|[\w.-]+):\d{1,5})", address)
    if match is None:
        raise InvalidArgument("--scheduler must be tcp://HOST:PORT or tls://HOST:PORT", parameter="scheduler")
    is_tls = match[1] == "tls"
    require(
        is_tls or is_loopback(match[2]),
        "Dask executes the code that its peers send: a --scheduler beyond loopback must be tls://",
        parameter="scheduler",
    )
    require(
        all(is_tls == (path is not None) for path in tls_files),
        "a tls:// --scheduler requires --scheduler-ca, --scheduler-certificate and --scheduler-key, "
        "and a tcp:// one accepts none of them",
        parameter="scheduler",
    )
    if not is_tls:
        return None
    ca, certificate, key = map(str, tls_files)
    security = Security(True, tls_ca_file=ca, tls_client_cert=certificate, tls_client_key=key)
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InvalidArgument(f"the --scheduler TLS files are not valid: {error}") from None
    return security


def _silence_dask_loggers() -> None:
    """Disable Dask's log records and warnings, whose plain text would corrupt the JSON log.

    Dask gives some child loggers their own levels and handlers, so disabling their parents is not enough.
    """
    libraries = ("distributed", "tornado", "asyncio")
    for name in [*libraries, *logging.root.manager.loggerDict]:
        if name.partition(".")[0] in libraries:
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", module="distributed")


class DaskCluster:
    """Connects to the scheduler at `address` from a background thread, so the server can run without it.

    `tls_files` holds the paths of the CA certificate, the client certificate and its key. `data_roots` are
    the directories in which callers may access Parquet files. `DistributedContext` uses `local_seconds`.
    """

    def __init__(
        self, address: str, tls_files: Sequence[Path | None], data_roots: Sequence[str], local_seconds: float
    ) -> None:
        self._address, self._security = address, _create_security(address, tls_files)
        self.data_roots, self.local_seconds = data_roots, local_seconds
        self.status: ClusterStatus | ConnectionFailure = _INITIAL_STATUS
        self._is_closed = False
        _silence_dask_loggers()
        threading.Thread(
            target=asyncio.run, args=[self._maintain_connection()], name="covey-dask", daemon=True
        ).start()

    def create_execution(self) -> DistributedContext:
        return DistributedContext(self)

    def close(self) -> None:
        self._is_closed = True

    async def _maintain_connection(self) -> None:
        while not self._is_closed:
            client = Client(
                self._address,
                timeout=_CONNECT_TIMEOUT_SECONDS,
                security=self._security,
                set_as_default=False,
                asynchronous=True,
            )
            try:
                await asyncio.wait_for(client, _RESPONSE_TIMEOUT_SECONDS)
                await self._poll_status(client)
            except Exception as error:
                self._record_failure(error)
            with suppress(Exception):
                await asyncio.wait_for(client.close(), _CONNECT_TIMEOUT_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)

    async def _poll_status(self, client: Client) -> None:
        while not self._is_closed:
            if client.status != "running" or client.scheduler is None:
                raise ConnectionError("the connection was lost")
            totals = await asyncio.wait_for(client.scheduler.identity(n_workers=0), _RESPONSE_TIMEOUT_SECONDS)
            status = ClusterStatus(client, totals["total_threads"], totals["total_memory"])
            previous, self.status = self.status, status
            if status != previous:
                structlog.get_logger().info(
                    "cluster", threads=status.thread_count, memory=status.memory_bytes
                )
            await asyncio.sleep(_POLL_SECONDS)

    def _record_failure(self, error: Exception) -> None:
        previous = self.status
        # Dask's messages start with the repr of an object, whose memory address differs on each attempt.
        cause = re.sub(r"^in <.*?>: ", "", str(error.__cause__ or error))
        # A timeout has no text, and can interrupt the last of a series of refused connections.
        previous_cause = previous.cause if isinstance(previous, ConnectionFailure) else _NO_RESPONSE
        self.status = failure = ConnectionFailure(cause or previous_cause)
        if failure != previous or previous is _INITIAL_STATUS:
            structlog.get_logger().warning("scheduler unreachable", cause=failure.cause)
