"""Jobs and credentials, which only a server has."""

import numpy as np
import pandas as pd
import pytest

from testkit.servers import ServerProcess
from tests import certificates
from tests.cli.conftest import KMEANS

OWNER_TOKEN, PREDICT_TOKEN = "owner-0123456789abcdef", "reader-0123456789abcdef"


@pytest.mark.parametrize(
    ("arguments", "key"),
    [("search --truth group", "clusters"), ("fit -k 3", "labels"), ("select-k --ks 2-4", "scores")],
)
def test_job_result_matches_attached_command(remote_cli, subspace_csv, arguments, key):
    job = remote_cli.run_json(*arguments.split(), subspace_csv, "--detach")["id"]
    assert (
        remote_cli.run_json("jobs", "result", job)[key]
        == remote_cli.run_json(*arguments.split(), subspace_csv)[key]
    )


def test_job_watch_list_result_delete(remote_cli, blobs_csv):
    start = ("fit", blobs_csv, "--truth", "kind", "--detach", "--request-id", "cli-once")
    job = remote_cli.run_json(*start)["id"]
    assert f"covey jobs result {job} --server" in remote_cli.run_text(*start)
    assert remote_cli.run_json("jobs", "watch", job)["state"] == "succeeded"
    assert job in remote_cli.run_text("jobs", "list") and "succeeded" in remote_cli.run_text(
        "jobs", "get", job
    )
    assert "3 clusters" in remote_cli.run_text(
        "jobs", "result", job, "--input", blobs_csv, "--out", "out.csv"
    )
    assert sorted(pd.read_csv("out.csv")["cluster"].value_counts()) == [30, 40, 50]
    remote_cli.run_text("jobs", "delete", job)
    assert job in remote_cli.expect_error("jobs", "get", job)


def test_watch_fails_for_cancelled_job(remote_cli, tmp_path):
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).random((2000, 40)))
    job = remote_cli.run_json("search", "wide.npy", "--eps", 0.5, "--max-subspaces", 10**9, "--detach")["id"]
    remote_cli.run_text("jobs", "cancel", job)
    result = remote_cli("jobs", "watch", job)
    assert result.status == 1 and "cancelled" in result.stdout


def test_keep_flag_controls_server_storage(remote_cli, subspace_csv):
    assert remote_cli.run_json("fit", subspace_csv, *KMEANS, "-k", 2, "--no-keep")["id"] is None
    assert remote_cli.run_json("search", subspace_csv)["id"] is None
    assert (
        remote_cli.run_json("models", "get", remote_cli.run_json("search", subspace_csv, "--keep")["id"])[
            "kind"
        ]
        == "auto"
    )


def test_conflicting_options_are_rejected(remote_cli, blobs_csv):
    assert "--out cannot be used with --detach" in remote_cli.expect_error(
        "fit", blobs_csv, "--detach", "--out", "a.csv"
    )
    assert "--store cannot be used with --server" in remote_cli.expect_error(
        "models", "list", "--store", "here"
    )


def test_tokens_over_mutual_tls(local_cli, blobs_csv, tmp_path, monkeypatch):
    files = certificates.issue_certificates(tmp_path, "analyst")
    (tmp_path / "credentials.toml").write_text(
        f'credential = [{{ token = "{OWNER_TOKEN}", namespace = "a" }},'
        f' {{ token = "{PREDICT_TOKEN}", namespace = "a", predict_only = true }}]'
    )
    flags = ("--tls-certificate", files.server[0], "--tls-key", files.server[1], "--tls-client-ca", files.ca)
    with ServerProcess(tmp_path / "server", *flags, "--credentials", tmp_path / "credentials.toml") as server:
        pair = ("--tls-certificate", files.analyst[0], "--tls-key", files.analyst[1])
        remote_cli = local_cli.bind_arguments("--server", server.address, "--tls-ca", files.ca, *pair)
        assert "token" in remote_cli.expect_error("models", "list")
        labels = remote_cli.run_json(
            "fit", blobs_csv, "--truth", "kind", *KMEANS, "--name", "m", "--token", OWNER_TOKEN
        )["labels"]
        monkeypatch.setenv("COVEY_TOKEN", PREDICT_TOKEN)
        assert remote_cli.run_json("predict", "m", blobs_csv)["labels"] == labels
        assert "predict" in remote_cli.expect_error("models", "list").lower()
