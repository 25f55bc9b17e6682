"""The entry point of `covey`, which maps every outcome to an exit status."""

import gc
import io
import sys
from collections.abc import Sequence

EXIT_INTERRUPTED, EXIT_CLOSED_PIPE = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def run_command(arguments: Sequence[str]) -> int:
    """Run the command line `arguments`, without the program name, and return the exit status."""
    import typer

    from covey.errors import CoveyError
    from covey_service.cli import terminal
    from covey_service.cli.app import app

    try:
        return app(list(arguments) or ["--help"], prog_name="covey", standalone_mode=False) or 0
    except typer.TyperException as error:
        # Only a usage error has a context, and Typer does not export that class.
        context = getattr(error, "ctx", None)
        command_path = context.command_path if context else "covey"
        terminal.write_stderr(f"covey: {error.format_message().rstrip('.')}; see {command_path} --help")
        return error.exit_code
    except CoveyError as error:
        terminal.write_stderr(f"covey: {error}")
        return 1
    except terminal.ClosedPipeError:
        return EXIT_CLOSED_PIPE
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # how DuckDB reports SIGINT
            return EXIT_INTERRUPTED
        raise


def main() -> None:
    if sys.argv[1:2] != ["serve"]:
        gc.set_threshold(100_000)  # a short command spends its time on imports, which leave no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(run_command(sys.argv[1:]))
    except KeyboardInterrupt:  # during the imports; Typer handles a later one
        sys.exit(EXIT_INTERRUPTED)
    finally:
        gc.freeze()  # avoids several collections over numba's objects at exit
