"""Lattice search jobs that an earlier version checkpointed resume from their stored levels.

Commit 7ee5314 wrote the fixture; never regenerate it. It holds a SUBCLU job and a dynamic-eps job on one
table, whose server got SIGKILL after each had stored two levels. Neither job has a ttl, and lease expiry is
timed by the server that reads the lease, so the files' modification times do not matter. expected.json has
the results of the same searches without interruption.
"""

import json
import shutil
from pathlib import Path

import pytest

from testkit.servers import ServerProcess

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "format-1-checkpoint"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
JOBS = EXPECTED["jobs"]
CHECKPOINTED_LEVEL_COUNT = EXPECTED["checkpointed_levels"]
TIMEOUT_SECONDS = 280  # includes kernel compilation if the cache is cold


def get_run_directory(root, method):
    return root / "store/spaces/default/runs" / JOBS[method]["id"]


def start_server(directory):
    return ServerProcess(directory, "--lease-seconds", 1, wait=False)


def get_strengths(result):
    """Maps each cluster's (columns, rows) to its strength, in rank order."""
    return {(cluster.columns, tuple(cluster.rows.tolist())): cluster.strength for cluster in result.clusters}


def get_expected_strengths(method):
    clusters = JOBS[method]["clusters"]
    return {(tuple(cluster["columns"]), tuple(cluster["rows"])): cluster["strength"] for cluster in clusters}


def select_level(strengths, level):
    """Keeps the clusters whose subspace has `level` columns."""
    return {(columns, rows): value for (columns, rows), value in strengths.items() if len(columns) == level}


@pytest.fixture
def fixture_copy(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "store", tmp_path / "store")
    return tmp_path


def test_checkpointed_jobs_finish_with_expected_clusters(fixture_copy):
    with start_server(fixture_copy) as server, server.create_client(timeout=TIMEOUT_SECONDS) as client:
        for method, job in JOBS.items():
            result = client.job_result(job["id"])
            actual, expected = get_strengths(result), get_expected_strengths(method)
            assert list(actual) == list(expected)
            assert actual == pytest.approx(expected, rel=1e-9)
            assert result.complete and result.subspaces == job["subspaces"]
            assert result.depth > CHECKPOINTED_LEVEL_COUNT
            assert client.get_job(job["id"]).attempts == 2
            # The stored model is built from the checkpoints' core flags and eps values.
            memberships = client.predict(method, EXPECTED["rows"]).memberships
            assert [indices.tolist() for indices in memberships] == job["memberships"]


def test_checkpointed_levels_are_read_not_recomputed(fixture_copy):
    """With the two jobs' checkpoints swapped, each must return the other's clusters at those levels."""
    sources = {"subclu": "dynamic_eps", "dynamic_eps": "subclu"}
    for method, source in sources.items():
        for checkpoint in get_run_directory(FIXTURE_DIRECTORY, source).glob("level-*"):
            shutil.copy(checkpoint, get_run_directory(fixture_copy, method))
    with start_server(fixture_copy) as server, server.create_client(timeout=TIMEOUT_SECONDS) as client:
        for method, source in sources.items():
            actual = get_strengths(client.job_result(JOBS[method]["id"]))
            for level in range(1, CHECKPOINTED_LEVEL_COUNT + 1):
                checkpointed = select_level(get_expected_strengths(source), level)
                recomputed = select_level(get_expected_strengths(method), level)
                assert checkpointed.keys() != recomputed.keys()
                assert select_level(actual, level) == pytest.approx(checkpointed, rel=1e-9)
