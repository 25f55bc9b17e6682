"""The `covey serve` command."""

import os
import sys

import typer

from covey.errors import InvalidArgument
from covey_service.cli.options import format_flag

# The flags are the fields of `Settings`, so pydantic-settings parses them and prints the help.
CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def run_serve(context: typer.Context) -> None:
    """Start the service."""
    from pydantic import ValidationError

    from covey_service.rpc.settings import Settings

    try:
        settings = Settings(_cli_parse_args=context.args)  # type: ignore[call-arg]
    except ValidationError as error:
        first_error = error.errors()[0]
        setting = str(first_error["loc"][0]) if first_error["loc"] else None
        prefix = f"{format_flag(setting)}: " if setting else ""
        message = prefix + first_error["msg"].removeprefix("Value error, ")
        raise InvalidArgument(message, parameter=setting) from None

    from covey_service.rpc import server

    stopped_by_signal = server.run_server(settings)
    sys.stderr.flush()
    # A thread may still be compiling, and would crash during interpreter shutdown.
    os._exit(0 if stopped_by_signal else 1)
