"""Tests that need a separate process: imports, pipes, signals and the terminal."""

import contextlib
import functools
import json
import os
import pty
import signal
import subprocess

import numpy as np

from covey import __version__
from testkit.servers import COVEY_EXECUTABLE


def run_executable(*arguments, **options):
    return subprocess.run([COVEY_EXECUTABLE, *map(str, arguments)], capture_output=True, text=True, **options)


def list_imported_modules(*arguments):
    process_result = run_executable(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert process_result.returncode == 0, process_result.stderr
    return {line.rpartition("|")[2].strip() for line in process_result.stderr.splitlines()}


def test_version_flag_prints_version():
    assert run_executable("--version").stdout == f"covey {__version__}\n"


def test_help_imports_no_engine_reader_or_template():
    modules = list_imported_modules("fit", "--help")
    assert "typer" in modules and not modules & {"numba", "duckdb", "jinja2"}


def test_remote_call_does_not_import_numba(server, subspace_csv):
    modules = list_imported_modules("search", subspace_csv, "--server", server.address)
    assert "duckdb" in modules and "numba" not in modules


def test_reads_stdin_and_writes_only_json_to_stdout(subspace_csv):
    process_result = run_executable(
        "search", "-", "--ignore", "group", "--json", input=subspace_csv.read_text()
    )
    assert (
        json.loads(process_result.stdout)["clusters"][0]["names"] == ["b", "d"]
        and "standardized" in process_result.stderr
    )


def test_compile_notice_appears_only_on_first_run(write_csv, tmp_path):
    arguments = (
        "search",
        write_csv({"x": [1.5, np.nan], "y": 2.5}),
    )  # rejected after its first kernel has run
    env = os.environ | {"COVEY_CACHE_DIR": str(tmp_path / "kernels")}
    assert run_executable(*arguments, env=env).stderr.count("Compiling") == 1
    assert "Compiling" not in run_executable(*arguments, env=env).stderr


def test_closed_pipe_exits_141_without_message():
    reader, writer = os.pipe()
    os.close(reader)
    process_result = subprocess.run([COVEY_EXECUTABLE, "--version"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process_result.returncode, process_result.stderr) == (141, b"")


def test_terminal_shows_progress_bar_and_sigint_exits_130(tmp_path):
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).random((2000, 40)))
    command = [
        COVEY_EXECUTABLE,
        "search",
        tmp_path / "wide.npy",
        "--eps",
        "0.5",
        "--max-subspaces",
        "1000000000",
    ]
    controller_fd, terminal_fd = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    restore_sigint = functools.partial(
        signal.signal, signal.SIGINT, signal.SIG_DFL
    )  # a background job ignores it
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal_fd, env=env, preexec_fn=restore_sigint
    ) as process:
        os.close(terminal_fd)
        try:
            output = b""
            while b"pending" not in output:
                output += os.read(controller_fd, 4096)
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(OSError):  # how Linux reports that the other end has closed
                while chunk := os.read(controller_fd, 4096):
                    output += chunk
            assert (process.wait(), process.stdout.read()) == (130, b"")
        finally:
            process.kill()
            os.close(controller_fd)
    assert b"searching" in output and b"Traceback" not in output


def test_unencodable_column_name_is_escaped(write_csv):
    path = write_csv({"größe": [1.5, 1.6, 9.5], "cluster": [0, 0, 1]})
    process_result = run_executable(
        "evaluate", path, "--metrics", "inertia", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert r"gr\xf6\xdfe" in process_result.stdout
