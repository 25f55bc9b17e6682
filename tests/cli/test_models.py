"""The commands that use a stored model, and evaluate."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import covey as sdk
from tests.cli.conftest import KMEANS


def test_predict_matches_columns_by_name_and_scores_outliers(cli, blobs_csv, write_csv):
    labels = cli.run_json("fit", blobs_csv, "--truth", "kind", *KMEANS, "-k", 3, "--name", "cli-blobs")[
        "labels"
    ]
    new_rows = write_csv({"note": ["x", "y", "z"], "pay": [10_000, 0, 0], "height": [0, 10, 40]})
    result = cli.run_json("predict", "cli-blobs", new_rows, "--outliers", "--out", "out.csv")
    assert result["labels"] == [labels[-1], labels[30], labels[30]]
    assert max(result["outlier_scores"][:2]) < 2 < 20 < result["outlier_scores"][2]
    assert list(pd.read_csv("out.csv")) == ["note", "pay", "height", "cluster", "outlier_score"]
    assert "outlier score\nline 4" in cli.run_text("predict", "cli-blobs", new_rows, "--outliers")


def test_predict_rejects_or_skips_missing_value(local_cli, blobs_csv, write_csv):
    local_cli.run_text("fit", blobs_csv, "--truth", "kind", *KMEANS, "-k", 3, "--name", "m")
    new_rows = write_csv({"pay": [0, np.nan], "height": [0.5, 1.5]})
    assert "line 3, column 'pay' has no value: add --missing skip" in local_cli.expect_error(
        "predict", "m", new_rows
    )
    result = local_cli.run_json("predict", "m", new_rows, "--missing", "skip")
    assert result["labels"][1] == -1 and result["distances"][1] is None


def test_unnamed_columns_match_by_position(local_cli, local, write_csv):
    labels = local.fit([[0, 0], [0, 1], [9, 9]], sdk.KMeans(2), name="bare").labels
    result = local_cli.run_json("predict", "bare", write_csv({"a": [8.5, 0.5], "b": [8.5, 0.5]}))
    assert result["labels"] == [labels[2], labels[0]]


def test_model_list_get_export_import_delete(cli, blobs_csv):
    fitted = cli.run_json("fit", blobs_csv, "--truth", "kind", *KMEANS, "-k", 3, "--name", "cli-a")
    assert fitted["id"] in [model["id"] for model in cli.run_json("models", "list")["models"]]
    assert "cli-a" in cli.run_text("models", "list") and "high pay" in cli.run_text("models", "get", "cli-a")
    cli.run_text("models", "export", "cli-a", "a.covey")
    cli.run_text("models", "delete", "cli-a")
    assert "there is no model 'cli-a'" in cli.expect_error("models", "get", "cli-a")
    assert cli.run_json("models", "import", "a.covey", "--name", "cli-b", "--ttl", 600)["expires"]
    assert cli.run_json("models", "get", "cli-b")["centers"] == fitted["centers"]


def test_cut_matches_refit(cli, blobs_csv, write_csv):
    arguments = ("fit", blobs_csv, "--truth", "kind", "--linkage", "average")
    cli.run_text(*arguments, "-k", 2, "--name", "cli-tree")
    cut = ("models", "cut", "cli-tree", "-k", 3, "--out", "out.csv", "--input")
    labels = cli.run_json(*cut, blobs_csv)["labels"]
    assert labels == cli.run_json(*arguments, "-k", 3)["labels"] == pd.read_csv("out.csv")["cluster"].tolist()
    assert "has 2 rows, but the result is for 120" in cli.expect_error(*cut, write_csv({"x": [1, 2]}))
    assert "scaled units" in cli.run_text("models", "cut", "cli-tree", "--threshold", 1)


def test_evaluate_agrees_with_scikit_learn(cli, blobs_csv):
    cli.run_text("fit", blobs_csv, "--truth", "kind", *KMEANS, "-k", 2, "--out", "out.csv")
    table = pd.read_csv("out.csv")
    result = cli.run_json("evaluate", "out.csv", "--truth", "kind", "--scale", "none")
    silhouette = metrics.silhouette_score(table[["height", "pay"]], table["cluster"])
    assert result["scores"]["silhouette"] == pytest.approx(silhouette)
    assert result["scores"]["ari"] == pytest.approx(
        metrics.adjusted_rand_score(table["kind"], table["cluster"])
    )
    assert np.sum(result["contingency"]["counts"]) == 120


def test_external_scores_need_no_features(local_cli, write_csv):
    path = write_csv({"mine": [0, 0, 1, 1, -1], "real": ["a", "a", "b", "a", "b"]})
    text = local_cli.run_text("evaluate", path, "--labels", "mine", "--truth", "real")
    assert (
        text.startswith("2 clusters in 5 rows, coverage 80.0%")
        and "in a" in text
        and "silhouette" not in text
    )
    result = local_cli.run_json(
        "evaluate", path, "--labels", "mine", "--truth", "real", "--metrics", "purity,pair-f1"
    )
    assert set(result["scores"]) == {"purity", "pair_f1"}


def test_undefined_score_is_null_with_reason(local_cli, write_csv):
    result = local_cli.run_json(
        "evaluate", write_csv({"x": [1.5, 2.5, 4.5], "cluster": 0}), "--metrics", "silhouette"
    )
    assert result["scores"] == {"silhouette": None} and result["undefined"]["silhouette"]
