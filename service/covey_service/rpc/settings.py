"""The server's settings: each is a flag of `covey serve`, and a `COVEY_*` variable."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    FilePath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from covey.transport.channel import is_loopback
from covey_service.operations.limits import Limits
from covey_service.storage.object_store import get_default_location


def _validate_address(text: str) -> str:
    match = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:50051")
    return text


Address = Annotated[str, AfterValidator(_validate_address)]


class Settings(BaseSettings):
    """Starts the service. Each flag is also a variable: --max-rows is COVEY_MAX_ROWS."""

    model_config = SettingsConfigDict(
        env_prefix="COVEY_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        cli_prog_name="covey serve",
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
    )

    listen: Address = "127.0.0.1:50051"
    """The address of the gRPC server."""
    metrics_listen: Address = "127.0.0.1:9464"
    """The address of /metrics, /healthz and /readyz, in plain HTTP."""
    store: str = Field(default_factory=get_default_location)
    """A directory, or s3://bucket/prefix for replicas to share."""
    quota: ByteSize = ByteSize(20 << 30)
    """The maximum bytes that one namespace may store."""
    keep_versions: PositiveInt | None = None
    """Storing a model deletes all but this many of the newest versions of its name; by default none."""
    cache: ByteSize | None = None
    """The capacity of the model cache; by default a sixteenth of --memory, at most 1 GiB."""
    memory: ByteSize | None = None
    """The memory that the server may use; by default the cgroup's limit, or the machine's."""
    slots: PositiveInt | None = None
    """Compute-heavy calls and jobs that run concurrently; by default half of the cores, and at least 2."""
    queue: NonNegativeInt = 32
    """Compute-heavy calls that may wait for a slot."""
    max_rows: int = Field(Limits.max_rows, gt=0, lt=2**31)
    """Maximum rows in a table."""
    max_columns: PositiveInt = Limits.max_columns
    """Maximum columns in a table."""
    max_categories: int = Field(Limits.max_categories, gt=0, le=1_000_000)
    """Maximum categories in a column."""
    max_k: PositiveInt = Limits.max_k
    """Maximum value of k."""
    max_configurations: PositiveInt = Limits.max_configurations
    """Maximum configurations in a sweep."""
    max_upload: ByteSize = ByteSize(Limits.max_upload)
    """Maximum bytes in a request, including its chunks."""
    max_streams: PositiveInt = Limits.max_streams
    """Maximum concurrent streaming calls."""
    stall_seconds: float = Field(30, gt=0)
    """The idle timeout of an upload."""
    lease_seconds: float = Field(15, ge=1)
    """How long a job's lease lasts without a heartbeat before another replica takes over."""
    shutdown_delay_seconds: NonNegativeFloat = 5
    """How long the server keeps serving after SIGTERM, while it reports not ready."""
    drain_seconds: NonNegativeFloat = 25
    """How long calls may continue after that delay."""
    connection_seconds: float = Field(30, gt=0, le=1e6)
    """The age at which a client reconnects, and so finds new replicas. Calls continue."""
    tls_certificate: FilePath | None = None
    """The server's PEM certificate chain; turns on TLS. The TLS and credentials files are reloaded."""
    tls_key: FilePath | None = None
    """Its PEM key."""
    tls_client_ca: FilePath | None = None
    """Requires client certificates signed by this PEM authority."""
    credentials: FilePath | None = None
    """A TOML file of tokens and certificate names, with their namespaces."""
    allow_unauthenticated: bool = False
    """Listen beyond loopback without authentication."""
    scheduler: str | None = None
    """A Dask scheduler for heavy work: tcp:// on loopback, or tls://."""
    scheduler_ca: FilePath | None = None
    """The PEM authority of the Dask cluster."""
    scheduler_certificate: FilePath | None = None
    """The PEM certificate that this server presents to the cluster."""
    scheduler_key: FilePath | None = None
    """Its PEM key."""
    local_seconds: NonNegativeFloat = 0.5
    """How long a call's tasks run on the server before they move to the cluster."""
    data_roots: str = ""
    """Comma-separated directories in which callers may name Parquet data. {namespace} is the caller's."""
    trace_endpoint: str | None = None
    """The URL of an OTLP/gRPC collector for traces, such as http://collector:4317; needs the otel extra."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """At debug, each successful unary Predict is logged too."""

    @model_validator(mode="after")
    def _validate_access(self) -> Self:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("TLS needs both --tls-certificate and --tls-key")
        if self.tls_client_ca and not self.tls_certificate:
            raise ValueError("--tls-client-ca needs --tls-certificate and --tls-key")
        if not (
            is_loopback(self.listen) or self.credentials or self.tls_client_ca or self.allow_unauthenticated
        ):
            raise ValueError(
                f"anyone could call {self.listen}: give --credentials or --tls-client-ca, "
                "or --allow-unauthenticated"
            )
        return self

    @property
    def limits(self) -> Limits:
        return Limits(
            max_rows=self.max_rows,
            max_columns=self.max_columns,
            max_categories=self.max_categories,
            max_k=self.max_k,
            max_configurations=self.max_configurations,
            max_upload=int(self.max_upload),
            max_streams=self.max_streams,
        )
