"""The two distributions side by side, and the SDK on the oldest versions of its dependencies."""

import subprocess
import sys
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.deploy.programs import ROOT, skip_outside_ci

UV = Path(sys.executable).with_name("uv")
OLDEST_PYTHON = ROOT / "build/oldest-sdk/bin/python"
PROJECTS = {"covey-service": ROOT, "covey-client": ROOT / "client"}
FIND_PACKAGES = """
from importlib.util import find_spec
print([name for name in ("covey", "covey_service") if find_spec(name) and find_spec(name).origin])
"""
USE_SDK = """
import sys
import google.protobuf, numpy as np
import covey

assert google.protobuf.__version__.startswith("5.")
values = np.random.default_rng(0).normal(size=(90_000, 2)) + 20 * (np.arange(90_000) % 2)[:, None]
with covey.Client(sys.argv[1]) as client:
    model = client.fit({"x": values[:, 0], "y": values[:, 1]}, covey.KMeans(2), name="oldest")  # streamed
    model = client.rename_clusters(model, {int(model.labels[0]): "origin"})
    assert client.predict("oldest", [{"x": 0, "y": 0}]).names.tolist() == ["origin"]
    assert client.evaluate(values[:100], model.labels[:100], metrics=["silhouette"])["silhouette"] > 0.8
    assert client.job_result(client.start_fit(values[:100], covey.KMeans(2))).info.clusters == 2
    with client.open_predict_session("oldest") as session:
        prediction, error = session.predict_each([[{"x": 0, "y": 0}], [{"x": 0, "y": float("nan")}]])
    assert (prediction.names.tolist(), error.column) == (["origin"], "y")
    assert "points" in model.to_sql("points") and "origin" in str(model.get_rules())
    assert model.predict({"x": values[:500, 0] + 9, "y": values[:500, 1]}, drift=True).drift.findings
    model.save_report(sys.argv[2])
    try:
        client.fit([[1.0], [float("nan")]], covey.KMeans(1))
    except covey.InvalidArgument as error:
        print(error.reason, error.row)
"""


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("wheels"))
    return {
        name: next(iter(WheelBuilder(str(path)).build(directory=directory, versions=["standard"])))
        for name, path in PROJECTS.items()
    }


@pytest.mark.parametrize(
    ("removed", "expected"), [("covey-client", ["covey", "covey_service"]), ("covey-service", ["covey"])]
)
def test_uninstalling_one_distribution_leaves_the_other(wheels, tmp_path, removed, expected):
    python = tmp_path / "bin/python"
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path], check=True)
    subprocess.run(
        [UV, "pip", "install", "-q", "--python", python, "--no-deps", *wheels.values()], check=True
    )
    subprocess.run([UV, "pip", "uninstall", "-q", "--python", python, removed], check=True)
    assert subprocess.check_output([python, "-I", "-c", FIND_PACKAGES], text=True).strip() == str(expected)


@skip_outside_ci(not OLDEST_PYTHON.exists(), "run make test-integration")
def test_sdk_works_on_oldest_dependencies(server, tmp_path):
    command = [OLDEST_PYTHON, "-c", USE_SDK, server.address, tmp_path / "report.html"]
    output = subprocess.check_output(command, env={"PYTHONPATH": str(ROOT / "client")}, text=True)
    assert output.split() == ["MISSING_VALUE", "1"]
    assert "origin" in (tmp_path / "report.html").read_text()
