"""The directory of the kernel cache, and the source fingerprint that invalidates its entries."""

import functools
import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import platformdirs

CACHE_DIRECTORY = Path(os.environ.get("COVEY_CACHE_DIR") or platformdirs.user_cache_dir("covey"))
_SOURCE_ROOT = Path(__file__).parents[2]
# Matches top-level `from covey_service... import`, which is faster than parsing each module at startup.
# A test checks that the service imports its modules in no other form.
_IMPORT_PATTERN = re.compile(r"^from (covey_service[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class _ModuleScan(NamedTuple):
    digest: bytes  # SHA-256 of the source text
    imported_paths: list[Path]  # the service modules that it imports directly


@functools.cache
def _scan_module(source_path: Path) -> _ModuleScan:
    source = source_path.read_text(encoding="utf-8")
    candidate_paths = []
    for module_name, imported_names in _IMPORT_PATTERN.findall(source):
        module_path = _SOURCE_ROOT.joinpath(*module_name.split("."))
        submodule_names = re.findall(r"\w+", imported_names) if module_path.is_dir() else []
        for target in (module_path, *(module_path / name for name in submodule_names)):
            candidate_paths += [target.with_suffix(".py"), target / "__init__.py"]
    imported_paths = [path for path in dict.fromkeys(candidate_paths) if path.is_file()]
    return _ModuleScan(hashlib.sha256(source.encode()).digest(), imported_paths)


@functools.cache
def compute_source_fingerprint(source_path: Path) -> bytes:
    """Hash a module and its transitive imports. numba alone misses an edit to a callee in another file."""
    visited_paths = [source_path]
    for path in visited_paths:
        visited_paths += [
            imported for imported in _scan_module(path).imported_paths if imported not in visited_paths
        ]
    return hashlib.sha256(b"".join(_scan_module(path).digest for path in visited_paths)).digest()
