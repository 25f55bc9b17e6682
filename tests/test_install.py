"""What each distribution holds."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("project", "targets"),
    [
        (".", {"client/covey": "covey_service_sdk/", "service/covey_service": ""}),
        ("client", {"client/covey": ""}),
    ],
)
def test_wheel_contains_every_package_file(tmp_path, project, targets):
    [wheel] = WheelBuilder(str(ROOT / project)).build(directory=str(tmp_path), versions=["standard"])
    packaged_files = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    expected = {"covey_service_sdk.pth"} if project == "." else set()
    expected |= {
        prefix + str(file.relative_to((ROOT / package).parent))
        for package, prefix in targets.items()
        for file in (ROOT / package).rglob("*")
        if file.is_file() and file.suffix != ".pyc"
    }
    assert packaged_files == expected


def test_service_rejects_an_sdk_of_another_version():
    code = "import covey.version; covey.version.__version__ = '0.1.0'; import covey_service"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "cannot use covey-client 0.1.0: uninstall covey-client" in result.stderr
