"""`covey fit` with its default algorithm."""

import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import adjusted_rand_score

import covey
from covey_service.cli.alternatives import list_alternative_flags
from tests.report_page import ReportPage


@pytest.fixture
def outlier_csv(blobs_csv, write_csv):
    """The three blobs with an id column, a missing value and one corrupt cell."""
    table = pd.read_csv(blobs_csv).assign(customer_id=range(120))
    table.loc[5, "height"], table.loc[50, "pay"] = 1e6, np.nan
    return write_csv(table)


def test_default_fit_matches_the_sdk_despite_an_outlier(cli, local, outlier_csv):
    result, table = cli.run_json("fit", outlier_csv, "--truth", "kind"), pd.read_csv(outlier_csv)
    expected = local.fit(table.drop(columns="kind"))
    assert (result["best_k"], result["has_structure"]) == (3, True) and result["scores"]["ari"] > 0.95
    assert result["labels"] == expected.labels.tolist()
    assert (result["stability"], result["scale"]) == (expected.stability, expected.scale)
    assert result["ignored_columns"] == result["left_out"] == {"customer_id": "an id"}


def test_breast_cancer_has_two_clusters(local_cli, write_csv):
    table, classes = load_breast_cancer(return_X_y=True, as_frame=True)
    result = local_cli.run_json("fit", write_csv(table))
    assert (result["best_k"], result["has_structure"]) == (2, True)
    assert adjusted_rand_score(classes, result["labels"]) > 0.6


def test_text_and_report_explain_the_choice(local_cli, local, outlier_csv):
    text = local_cli.run_text("fit", outlier_csv, "--ignore", "kind", "--report", "out.html", "--name", "m")
    model, page = local.get_model("m"), ReportPage("out.html")
    assert model.reasons and all(reason in text and reason in page.text for reason in model.reasons)
    assert f"stability {model.stability:.2f}" in text.splitlines()[0] and "customer_id (an id)" in text
    assert f"{type(model.alternatives[0].algorithm).__name__}(" in page.text


def test_printed_flags_reproduce_each_alternative(local_cli, local, outlier_csv):
    arguments = ("fit", outlier_csv, "--ignore", "kind")
    lines = local_cli.run_text(*arguments, "--seed", 3, "--name", "m").splitlines()
    printed_flags = [shlex.split(line.partition(" with: ")[2]) for line in lines if line.startswith("Or ")]
    assert printed_flags
    table = pd.read_csv(outlier_csv).drop(columns="kind")
    for flags, alternative in zip(printed_flags, local.get_model("m").alternatives):
        assert (
            local_cli.run_json(*arguments, *flags)["labels"] == local.fit(table, alternative).labels.tolist()
        )


def test_alternative_flags_spell_booleans_choices_and_search_options():
    options = covey.AutoCluster(k=4, min_cluster_size=9, seed=2)
    algorithm = covey.Hdbscan(min_cluster_size=20, assign_noise=True)
    assert " ".join(list_alternative_flags(covey.Alternative(algorithm, None, "impute", 1, 4, options))) == (
        "--alternative hdbscan --min-cluster-size 20 --assign-noise --seed 2 --scale none --missing impute"
    )


def test_k_scale_and_missing_constrain_the_search(local_cli, outlier_csv):
    result = local_cli.run_json(
        "fit", outlier_csv, "--ignore", "kind", "-k", 2, "--scale", "none", "--missing", "skip"
    )
    assert (result["clusters"], result["scale"], result["labels"][50]) == (2, "none", -1)
    assert result["stability"] is not None and "best_k" not in result
