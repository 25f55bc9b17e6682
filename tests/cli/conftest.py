"""Fixtures that run `covey` in this process, and its input files."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from covey_service.cli.main import run_command

KMEANS = ("--algorithm", "kmeans")  # faster than the default, for a test that is not about AutoCluster


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


class CommandRunner:
    """Runs `covey`, with `extra_arguments` after each call's own."""

    def __init__(self, capsys, *extra_arguments):
        self.capsys, self.extra_arguments = capsys, extra_arguments

    def __call__(self, *arguments):
        self.capsys.readouterr()
        status = run_command([*map(str, (*arguments, *self.extra_arguments))])
        return CommandResult(status, *self.capsys.readouterr())

    def bind_arguments(self, *extra_arguments):
        return CommandRunner(self.capsys, *extra_arguments)

    def run_text(self, *arguments):
        result = self(*arguments)
        assert result.status == 0, result.stderr
        return result.stdout

    def run_json(self, *arguments):
        return json.loads(self.run_text(*arguments, "--json"), parse_constant=pytest.fail)

    def expect_error(self, *arguments):
        """Assert that the command fails with one line on standard error, and return that line."""
        result = self(*arguments)
        [line] = [line for line in result.stderr.splitlines() if not line.startswith("Compiling")]
        assert result.status != 0 and result.stdout == "" and line.startswith("covey: ")
        return line


@pytest.fixture
def local_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COVEY_TOKEN", raising=False)
    return CommandRunner(capsys)


@pytest.fixture
def remote_cli(local_cli, server):
    return local_cli.bind_arguments("--server", server.address)


@pytest.fixture(params=["local", "remote"])
def cli(request):
    return request.getfixturevalue(f"{request.param}_cli")


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(columns, name="table.csv"):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_csv


@pytest.fixture
def blobs_csv(write_csv):
    """Three clusters of 30, 40 and 50 rows, in columns of very different scales."""
    labels = np.repeat([0, 1, 2], [30, 40, 50])
    noise = np.random.default_rng(0).normal(0, 0.5, (120, 2))
    points = np.array([[0, 0], [10, 0], [0, 10]])[labels] + noise
    classes = np.array(["ant", "bee", "cat"])[labels]
    return write_csv({"height": points[:, 0], "pay": 1000 * points[:, 1], "kind": classes}, "blobs.csv")


@pytest.fixture
def subspace_csv(write_csv):
    """300 rows, of which the first 90 form a cluster in columns b and d."""
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 100, (300, 5))
    values[:90, [1, 3]] = rng.normal([20, 70], 1, (90, 2))
    columns = {"id": range(300), **dict(zip("abcde", values.T)), "group": ["in"] * 90 + ["out"] * 210}
    return write_csv(columns, "subspace.csv")
