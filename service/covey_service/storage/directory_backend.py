"""A store in a local directory, with one file for each key.

It uses only system calls. obstore's `LocalStore` waits for its own threads, which a forked child lacks.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from covey_service.storage.backend import ObjectMetadata

_MAX_WRITE_ATTEMPTS = 100
_CAN_FSYNC_DIRECTORY = os.name == "posix"  # Windows cannot open a directory as a file


class DirectoryBackend:
    """A `Backend`. A write goes to the temporary file `key#n` first, which listings omit."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def create_object(self, key: str, data: bytes) -> bool:
        temporary_path = self._write_temporary_file(key, data, is_durable=True)
        try:
            os.link(temporary_path, self.root / key)  # unlike a rename, it fails if the target exists
            is_created = True
        except FileExistsError:
            is_created = False
        finally:
            temporary_path.unlink()
        self._fsync_parents(key)  # also if the file existed: its writer may have been killed before fsync
        return is_created

    def replace_object(self, key: str, data: bytes) -> None:
        self._write_temporary_file(key, data, is_durable=False).replace(self.root / key)

    def read_object(self, key: str, length: int | None) -> memoryview:
        with self._find_file(key).open("rb") as file:
            return memoryview(file.read(length))

    def get_size(self, key: str) -> int:
        return self._find_file(key).stat().st_size

    def delete_object(self, key: str) -> None:
        self._find_file(key).unlink()
        with suppress(OSError):  # stops at the first directory that is not empty
            for parent in PurePosixPath(key).parents[:-1]:
                (self.root / parent).rmdir()

    def iter_key_pages(self, prefix: str, after: str) -> Iterator[tuple[list[str], bool]]:
        """It reads only names, so it cannot miss both a deleted file and the one added just before that."""
        names = []
        with suppress(FileNotFoundError, NotADirectoryError):
            names = [path.name for path in (self.root / prefix).iterdir()]
        yield sorted(name for name in names if name > after and "#" not in name), True

    def list_entries(self, prefix: str) -> list[ObjectMetadata]:
        entries = []
        for directory, _, names in os.walk(self.root / prefix, onerror=_raise_unless_absent):
            for path in (Path(directory, name) for name in names if "#" not in name):
                with suppress(FileNotFoundError):
                    key, status = path.relative_to(self.root / prefix).as_posix(), path.stat()
                    entries.append(ObjectMetadata(key, status.st_size, status.st_mtime))
        return entries

    def delete_temporary_files(self, prefix: str, min_age_seconds: float) -> None:
        for path in self.root.glob(f"{prefix}/**/*#[0-9]*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > min_age_seconds:
                    path.unlink()

    def _find_file(self, key: str) -> Path:
        """Return the path of `key`, or raise `FileNotFoundError` if that is not a regular file."""
        path = self.root / key
        if not path.is_file():
            raise FileNotFoundError(key)
        return path

    def _write_temporary_file(self, key: str, data: bytes, is_durable: bool) -> Path:
        path = self.root / f"{key}#{secrets.randbits(63)}"
        # Deleting a directory's last file removes the directory, which races with `mkdir` and `open`.
        for _ in range(_MAX_WRITE_ATTEMPTS):
            with suppress(FileNotFoundError, FileExistsError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                break
        try:
            with path.open("wb") as file:
                file.write(data)
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path

    def _fsync_parents(self, key: str) -> None:
        """Flush each directory from that of `key` up to the root, so that `key` survives a power failure."""
        for parent in PurePosixPath(key).parents if _CAN_FSYNC_DIRECTORY else ():
            with suppress(FileNotFoundError):
                descriptor = os.open(self.root / parent, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
