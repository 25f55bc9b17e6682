"""The kernel cache: import tracking in its source fingerprint, and recovery from damaged files."""

import ast
from pathlib import Path

import pytest

import covey_service
from covey_service.runtime import kernel_cache
from covey_service.runtime.jit import kernel


def test_fingerprint_changes_with_a_transitive_import(tmp_path, monkeypatch):
    package = tmp_path / "covey_service"
    package.mkdir()
    (package / "caller.py").write_text("from covey_service import (\n    intermediate,\n)\n")
    (package / "intermediate.py").write_text("from covey_service.callee import step\n")
    monkeypatch.setattr(kernel_cache, "_SOURCE_ROOT", tmp_path)
    fingerprints = set()
    for source in ("step = 1", "step = 2"):
        (package / "callee.py").write_text(source)
        kernel_cache._scan_module.cache_clear()
        fingerprints.add(kernel_cache.compute_source_fingerprint.__wrapped__(package / "caller.py"))
    assert len(fingerprints) == 2


def test_service_uses_only_tracked_import_forms():
    package = Path(covey_service.__file__).parent
    assert package.parent == kernel_cache._SOURCE_ROOT
    for path in package.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        expected_modules = []
        for statement in ast.parse(source).body:
            if isinstance(statement, ast.Import):
                expected_modules += [name.name for name in statement.names if "covey_service" in name.name]
            elif isinstance(statement, ast.ImportFrom) and (
                statement.level or "covey_service" in statement.module
            ):
                expected_modules.append(statement.module)
        assert [module for module, _ in kernel_cache._IMPORT_PATTERN.findall(source)] == expected_modules, (
            path
        )


def double_value(value):
    return 2 * value


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))],
    ids=["empty", "truncated", "zeroed"],
)
def test_damaged_cache_file_is_compiled_again_and_replaced(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr(kernel_cache, "CACHE_DIRECTORY", tmp_path)

    def count_cache_hits():
        dispatcher = kernel(double_value)
        assert dispatcher(21) == 42
        return dispatcher.stats.cache_hits.total()

    assert count_cache_hits() == 0
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
