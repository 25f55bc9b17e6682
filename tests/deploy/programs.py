"""The programs that these tests need and pip does not install."""

import os
import shutil
import socket
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require_programs(*programs):
    """Return a mark that skips a test without `programs`. In CI the test runs, and so fails."""
    missing = [program for program in programs if not shutil.which(program)]
    return skip_outside_ci(bool(missing), f"not on PATH: {', '.join(missing)}; run make tools")


def skip_outside_ci(condition, reason):
    return pytest.mark.skipif(condition and not os.environ.get("CI"), reason=reason)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_responding(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
