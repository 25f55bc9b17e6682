"""The fit and select-k commands."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import covey as sdk
from testkit import public_data
from tests.cli.conftest import KMEANS

BLOB_LABELS = np.repeat([0, 1, 2], [30, 40, 50])


def test_sweep_selects_k_for_a_named_algorithm(cli, blobs_csv):
    text = cli.run_text("fit", blobs_csv, "--truth", "kind", *KMEANS)
    assert "k = 3 was chosen by silhouette from 2 to 20" in text
    assert text.startswith("kmeans: 3 clusters in 120 rows") and "purity 1.000" in text
    [cats] = [line for line in text.splitlines() if "cat (100%)" in line]
    assert " 50 " in cats and "high pay" in cats
    assert ("Stored as model m-" in text) == bool(cli.extra_arguments)


def test_missing_value_error_names_a_flag_that_fixes_it(local_cli):
    arguments = ("fit", public_data.get_path("as-found/penguins.csv"), "--truth", "species", *KMEANS)
    message = local_cli.expect_error(*arguments)
    assert "line 5, column 'bill_length_mm'" in message and "--missing impute" in message
    text = local_cli.run_text(*arguments, "--missing", "impute")
    [gentoo] = [line for line in text.splitlines() if "Gentoo (100%)" in line]
    assert "high flipper_length_mm" in gentoo and "year (a date)" in text
    assert local_cli.run_json(*arguments, "--missing", "impute")["scores"]["ari"] > 0.6


@pytest.mark.parametrize("flags", [(), KMEANS])
def test_unimodal_data_gets_a_partition_with_a_warning(local_cli, write_csv, flags):
    path = write_csv(np.random.default_rng(0).normal(size=(300, 3)))
    text = local_cli.run_text("fit", path, *flags)
    assert text.splitlines()[1].startswith("No clear structure") and "what sets it apart" in text
    assert local_cli.run_json("fit", path, *flags)["has_structure"] is False


@pytest.mark.parametrize("flags", [("--ks", "2-4"), ("--criterion", "elbow"), ("--restarts", 2)])
def test_flags_that_auto_cluster_lacks_select_a_kmeans_sweep(local_cli, blobs_csv, flags):
    result = local_cli.run_json("fit", blobs_csv, "--truth", "kind", *flags)
    assert (result["kind"], result["best_k"], result["has_structure"]) == ("kmeans", 3, True)
    assert result["stability"] is None


def make_survey_columns(row_count):
    rng, groups = np.random.default_rng(0), np.arange(row_count) % 2
    responses = np.where(rng.random((4, row_count)) < 0.05, 1 - groups, groups)
    columns = {f"q{index}": np.array(["agree", "object"])[codes] for index, codes in enumerate(responses)}
    return columns | {"age": rng.normal(30 + 20 * groups, 3), "group": groups}


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--ignore age,group --algorithm kmeans", "kmeans with hamming"),
        ("--ignore group --algorithm kmedoids", "kmedoids with gower"),
        ("--ignore group --metric gower", "kmedoids with gower"),
        ("--ignore group --linkage average", "agglomerative with average linkage and gower"),
        ("--ignore group --algorithm kmeans", "kmeans:"),
        ("--columns age --algorithm kmedoids", "kmedoids:"),
    ],
)
def test_default_metric_follows_column_types(local_cli, write_csv, flags, name):
    text = local_cli.run_text("fit", write_csv(make_survey_columns(200)), *flags.split(), "-k", 2)
    assert text.startswith(name) and "seeded sample" not in text


def test_medoid_sampling_is_reported(local_cli, write_csv):
    path = write_csv(make_survey_columns(400))
    text = local_cli.run_text("fit", path, "--truth", "group", "-k", 2, "--sample", 100)
    assert "seeded samples of 100 rows" in text and "purity 1.000" in text


def test_select_k_without_an_algorithm_accepts_a_mixed_table_with_missing_values(local_cli, write_csv):
    columns = make_survey_columns(200)
    columns["age"][3] = np.nan
    assert local_cli.run_json("select-k", write_csv(columns), "--truth", "group", "--ks", "2,3")["best_k"]


def test_missing_value_in_k_selection_sample_reports_file_line(local_cli, write_csv):
    values = np.random.default_rng(0).random((30_000, 2))
    values[29_000:, 1] = np.nan
    message = local_cli.expect_error("fit", write_csv({"x": values[:, 0], "y": values[:, 1]}), *KMEANS)
    assert "covey: line 290" in message and "'y'" in message


@pytest.mark.parametrize(
    ("flags", "algorithm", "scale"),
    [
        (
            "-k 4 --init random --restarts 1 --seed 3",
            sdk.KMeans(4, init="random", restarts=1, seed=3),
            "standard",
        ),
        ("-k 4 --algorithm kmeans --scale none", sdk.KMeans(4), None),
        ("-k 4 --algorithm kmeans --scale auto", sdk.KMeans(4), "auto"),
        ("--min-cluster-size 9 --min-points 3", sdk.Hdbscan(9, 3), "standard"),
        ("-k 4 --split size", sdk.BisectingKMeans(4, "size"), "standard"),
        ("-k 4 --metric manhattan", sdk.KMedoids(4, "manhattan"), "standard"),
        ("-k 4 --sample 30 --scale robust", sdk.KMedoids(4, sample=30), "robust"),
        ("-k 4 --linkage group-average", sdk.Agglomerative("group_average", 4), "standard"),
        ("--threshold 3000", sdk.Agglomerative(threshold=3000), None),
        ("-k 4 --covariance diag", sdk.GaussianMixture(4, "diag"), "standard"),
        ("-k 4 --algorithm gaussian_mixture", sdk.GaussianMixture(4), "standard"),
        ("--eps 100 --min-points 4", sdk.Dbscan(100, 4), None),
        ("--depth 2", sdk.Cobweb(depth=2), "standard"),
        ("--acuity 0.5", sdk.Cobweb(0.5), None),
    ],
)
def test_flags_match_sdk_result(local_cli, local, blobs_csv, flags, algorithm, scale):
    result = local_cli.run_json("fit", blobs_csv, "--ignore", "kind", *flags.split())
    expected = local.fit(pd.read_csv(blobs_csv).drop(columns="kind"), algorithm, scale=scale)
    assert (result["kind"], result["scale"]) == (algorithm.kind, scale or "none")
    assert result["labels"] == expected.labels.tolist()


def test_initial_centers_file_matches_columns_by_name(local_cli, blobs_csv, write_csv):
    centers = write_csv({"pay": [0, 0, 10_000], "height": [0, 10, 0]}, "centers.csv")
    assert (
        local_cli.run_json("fit", blobs_csv, "--truth", "kind", "--centers", centers)["labels"]
        == BLOB_LABELS.tolist()
    )


def test_skipped_rows_keep_their_indices_in_output_file(local_cli, blobs_csv, write_csv):
    table = pd.read_csv(blobs_csv)
    table.loc[7, "pay"] = np.nan
    result = local_cli.run_json(
        "fit", write_csv(table), "--truth", "kind", *KMEANS, "--missing", "skip", "--out", "out.csv"
    )
    written = pd.read_csv("out.csv")
    assert written["cluster"].tolist() == result["labels"] and list(written) == [*table, "cluster"]
    assert result["labels"][7] == -1 and result["scores"]["coverage"] == pytest.approx(119 / 120)
    assert adjusted_rand_score(np.delete(BLOB_LABELS, 7), np.delete(result["labels"], 7)) == 1


def test_local_mode_stores_only_named_models(local_cli, blobs_csv):
    store = Path(os.environ["COVEY_STORE"])
    assert local_cli.run_json("fit", blobs_csv, *KMEANS, "-k", 3)["id"] is None and not store.exists()
    local_cli.run_text("fit", blobs_csv, *KMEANS, "-k", 3, "--name", "mine", "--store", "elsewhere")
    assert not store.exists() and "mine" in local_cli.run_text("models", "list", "--store", "elsewhere")


def test_cobweb_update_matches_full_fit(cli, write_csv):
    table = pd.DataFrame(make_survey_columns(80)).drop(columns=["age", "group"])
    full_fit = cli.run_json("fit", write_csv(table), "--algorithm", "cobweb")
    cli.run_text("fit", write_csv(table[:40]), "--algorithm", "cobweb", "--name", "cli-half")
    updated = cli.run_json("fit", write_csv(table[40:]), "--update", "cli-half")
    assert updated["rows"] == 80 and updated["labels"] == full_fit["labels"][40:]


def test_select_k_lists_scores_and_criteria(cli, blobs_csv):
    arguments = ("select-k", blobs_csv, "--truth", "kind", "--ks", "2-4,6")
    result = cli.run_json(*arguments)
    assert (result["best_k"], list(result["scores"]), result["has_structure"]) == (
        3,
        ["2", "3", "4", "6"],
        True,
    )
    assert result["scores"]["3"]["purity"] == 1
    assert "elbow, silhouette" in cli.run_text(*arguments).splitlines()[4]


def test_select_k_applies_criterion_and_warns_at_largest_k(local_cli, blobs_csv):
    result = local_cli.run_json(
        "select-k", blobs_csv, "--truth", "kind", "--covariance", "diag", "--ks", "1-5"
    )
    assert (result["criterion"], result["best_k"], result["scores"]["1"]["silhouette"]) == ("bic", 3, None)
    assert "3 is the largest k" in local_cli.run_text("select-k", blobs_csv, "--truth", "kind", "--ks", "2,3")
    sampled = local_cli.run_json(
        "select-k", blobs_csv, "--ks", "2-6", "--criterion", "elbow", "--score-sample", 50
    )
    assert (sampled["criterion"], sampled["sampled_rows"]) == ("elbow", 50)


def test_weight_column_equals_repeated_rows(cli, blobs_csv, write_csv):
    table, weights = pd.read_csv(blobs_csv), np.arange(120) % 4
    weighted_csv = write_csv(table.assign(visits=weights), "weighted.csv")
    repeated_csv = write_csv(table.loc[table.index.repeat(weights)], "repeated.csv")
    arguments = (*KMEANS, "-k", 3, "--truth", "kind")
    actual = cli.run_json("fit", weighted_csv, "--weight", "visits", *arguments)["scores"]
    assert "silhouette" in actual
    assert actual == pytest.approx(cli.run_json("fit", repeated_csv, *arguments)["scores"])
