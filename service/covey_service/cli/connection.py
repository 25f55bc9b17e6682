"""The options that select a server or local mode, and the client that they open."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey_service.cli import terminal
from covey_service.cli.error_translation import FIT_MISSING_ADVICE, RowLocator, format_error
from covey_service.cli.options import create_option, reject_options

_COMPILE_NOTICE = "Compiling for this processor. That happens once; later runs start at once."


@dataclass(frozen=True)
class ConnectionOptions:
    context: typer.Context  # supplied by Typer; it is no option
    server: Annotated[str | None, create_option("HOST:PORT", "Call this server instead of running here.")] = (
        None
    )
    token: Annotated[
        str | None, create_option("TOKEN", "The server's bearer token.", envvar="COVEY_TOKEN")
    ] = None
    tls: Annotated[bool, typer.Option("--tls", help="Use TLS; any other --tls option implies it.")] = False
    tls_ca: Annotated[Path | None, create_option("PEM", "Trust this CA, not the public ones.")] = None
    tls_certificate: Annotated[Path | None, create_option("PEM", "The certificate for mutual TLS.")] = None
    tls_key: Annotated[Path | None, create_option("PEM", "That certificate's key.")] = None
    allow_plaintext_token: Annotated[
        bool, typer.Option("--allow-plaintext-token", help="Send the token beyond loopback without TLS.")
    ] = False
    timeout: Annotated[float | None, create_option("SECONDS", "The timeout of each call.")] = None
    store: Annotated[
        str | None, create_option("PATH_OR_URL", "The model store without --server; also COVEY_STORE.")
    ] = None
    keep_versions: Annotated[
        int | None,
        create_option(
            "N", "Without --server: keep only this many versions of a name that is stored.", minimum=1
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.timeout is not None and not self.timeout > 0:
            message = f"--timeout must be above 0, not {self.timeout:g}"
            raise covey.InvalidArgument(message, parameter="timeout")
        if self.server is not None:
            reject_options(
                "cannot be used with --server: a server has its own store",
                store=self.store,
                keep_versions=self.keep_versions,
            )
        else:
            reject_options(
                "needs --server",
                tls=self.tls,
                tls_ca=self.tls_ca,
                tls_certificate=self.tls_certificate,
                tls_key=self.tls_key,
            )

    def require_server(self, feature: str) -> None:
        """Reject `feature`, a command or flag that uses jobs, in local mode."""
        if self.server is None:
            message = f"{feature} needs --server: a job runs on a server"
            raise covey.InvalidArgument(message, parameter="server")

    @contextmanager
    def open_client(
        self, locate_row: RowLocator | None = None, missing_advice: str = FIT_MISSING_ADVICE
    ) -> Iterator[covey.Client]:
        """Yield a client, and rewrite its errors with `format_error`, which takes these arguments."""
        try:
            with ExitStack() as stack:
                if self.server is None:
                    from covey_service.runtime.compile_events import on_first_compile

                    stack.enter_context(on_first_compile(lambda: terminal.write_stderr(_COMPILE_NOTICE)))
                yield stack.enter_context(self._create_client())
        except covey.CoveyError as error:
            option_names = [
                parameter.name
                for parameter in self.context.command.params
                if parameter.name and parameter.param_type_name == "option"
            ]
            error.args = (format_error(error, option_names, locate_row, missing_advice),)
            raise

    def _create_client(self) -> covey.Client:
        if self.server is None:
            return covey.Client.local(
                store=self.store, keep_versions=self.keep_versions, timeout=self.timeout
            )
        tls_paths = (self.tls_ca, self.tls_certificate, self.tls_key)
        return covey.Client(
            self.server,
            token=self.token,
            tls=covey.Tls(*tls_paths) if any(tls_paths) else self.tls,
            allow_plaintext_token=self.allow_plaintext_token,
            timeout=self.timeout,
        )
