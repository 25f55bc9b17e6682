"""A value that is parsed from files, and follows changes to them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from covey.errors import CoveyError, InvalidArgument
from covey_service.rpc.logs import log

Value = TypeVar("Value", covariant=True)
_Contents = tuple[bytes, ...]


class ReloadedFiles(Generic[Value]):
    """`value` is `parse` of the contents of `paths`. `source` names them in logs and metrics.

    `parse` raises a `CoveyError` whose text holds no secret. The constructor passes it on.
    """

    def __init__(self, source: str, paths: Sequence[Path], parse: Callable[..., Value]) -> None:
        self.source, self._paths, self._parse = source, paths, parse
        self._loaded_contents = self._polled_contents = self._read_files()
        self.value = parse(*self._loaded_contents)
        self.error_message = ""  # why the current files are not in use

    def _read_files(self) -> _Contents:
        try:
            return tuple(path.read_bytes() for path in self._paths)
        except OSError as error:
            raise InvalidArgument(f"cannot read {error.filename}: {error.strerror}") from None

    def poll_files(self) -> None:
        """Load changed files once two consecutive polls agree: a partly written file can be valid."""
        try:
            previous_contents, self._polled_contents = self._polled_contents, self._read_files()
            if self._polled_contents != previous_contents:
                return
            if self._polled_contents != self._loaded_contents:
                self.value = self._parse(*self._polled_contents)
                self._loaded_contents = self._polled_contents
                log.info("reloaded", source=self.source)
            self.error_message = ""
        except CoveyError as error:
            if str(error) != self.error_message:
                log.error("reload failed", source=self.source, cause=str(error))
            self.error_message = str(error)
