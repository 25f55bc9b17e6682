"""The files of a TLS connection."""

import os
from dataclasses import dataclass
from pathlib import Path

from covey.errors import InvalidArgument


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca` the public roots are trusted; `certificate` and `key` are for mutual TLS."""

    ca: str | os.PathLike[str] | None = None
    certificate: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None


def read_pem(path: str | os.PathLike[str] | None) -> bytes | None:
    try:
        return None if path is None else Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
