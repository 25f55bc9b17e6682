"""The commands of a model's life after its fit."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from tests.cli.conftest import KMEANS
from tests.report_page import ReportPage


def read_workbook(path):
    names, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    return pd.DataFrame(rows, columns=names).replace("", None)


READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "xlsx": read_workbook,
}


def fit_segments(cli, blobs_csv, name, *flags):
    """Return the cluster ids of the classes ant, bee and cat."""
    labels = cli.run_json("fit", blobs_csv, "--truth", "kind", *KMEANS, "-k", 3, "--name", name, *flags)[
        "labels"
    ]
    return labels[0], labels[30], labels[70]


def test_profile_columns_are_described_but_not_clustered(cli, blobs_csv, write_csv):
    table = pd.read_csv(blobs_csv).assign(rows=1e6 * (np.arange(120) % 2))  # it would decide the clusters
    arguments = (
        "fit",
        write_csv(table),
        *KMEANS,
        "-k",
        3,
        "--scale",
        "minmax",
        "--profile-columns",
        "KIND,rows",
    )
    result = cli.run_json(*arguments)
    assert result["column_names"] == ["height", "pay"]
    traits = {entry["rows"]: entry["traits"] for entry in result["extra_profile"]}
    assert [(trait["category"], trait["inside"]) for trait in traits[50]] == [("cat", 1), (None, 500_000)]
    [line] = [line for line in cli.run_text(*arguments).splitlines() if "cat (100%)" in line]
    assert line.split()[1:5] == ["50", "cat", "(100%)", "500,000"]


def test_profile_column_of_dates_is_rejected(local_cli, blobs_csv, write_csv):
    path = write_csv(pd.read_csv(blobs_csv).assign(day="2024-01-31"))
    assert "'day', which cannot be profiled (a date)" in local_cli.expect_error(
        "fit", path, "--profile-columns", "kind,day"
    )


def test_typical_rows_are_listed_by_file_line(local_cli, write_csv):
    path = write_csv({"x": [0.5, 1.5, 2.5, np.nan, 20.5, 22.5, 21.5], "id": range(7)})
    arguments = ("fit", path, *KMEANS, "-k", 2, "--missing", "skip", "--typical-rows", 1)
    result = local_cli.run_json(*arguments)
    assert result["typical_rows"] == {str(result["labels"][row]): [row] for row in (1, 6)}
    assert result["id"] is None and not Path("default-store").exists()
    assert ["line", "8", "21.5"] in [line.split()[1:] for line in local_cli.run_text(*arguments).splitlines()]
    local_cli.run_text(*arguments, "--name", "m")
    assert (
        local_cli.run_json("predict", "m", path, "--typical-rows", 1)["typical_rows"]
        == result["typical_rows"]
    )


@pytest.mark.parametrize("extension", READERS)
def test_cluster_names_are_written_as_text_and_are_not_features(local_cli, blobs_csv, extension):
    ant, bee, _ = fit_segments(local_cli, blobs_csv, "m")
    assert "=1+1" in local_cli.run_text("models", "rename-clusters", "m", f"{ant}==1+1", f'{bee}=Big, "rich"')
    text = local_cli.run_text("predict", "m", blobs_csv, "--out", f"out.{extension}")
    assert [str(ant), "=1+1", "30"] in [line.split() for line in text.splitlines()]
    names = READERS[extension](f"out.{extension}")["cluster_name"].fillna("missing")
    assert names[[0, 30, 70]].tolist() == [
        "'=1+1" if extension == "csv" else "=1+1",
        'Big, "rich"',
        "missing",
    ]
    result = local_cli.run_json("fit", f"out.{extension}", *KMEANS, "-k", 3)
    assert result["column_names"] == ["height", "pay", "kind"]


def test_names_column_is_text_if_no_row_has_a_name(local_cli, blobs_csv, write_csv):
    _, bee, _ = fit_segments(local_cli, blobs_csv, "m")
    local_cli.run_text("models", "rename-clusters", "m", f"{bee}=Bees")
    local_cli.run_text("predict", "m", write_csv({"height": [0], "pay": [0]}), "--out", "out.parquet")
    assert (
        dict(duckdb.sql("SELECT column_name, column_type FROM (DESCRIBE 'out.parquet')").fetchall())[
            "cluster_name"
        ]
        == "VARCHAR"
    )


def test_refit_keeps_ids_names_and_profile_columns(cli, blobs_csv, write_csv):
    ant, bee, cat = fit_segments(cli, blobs_csv, "cli-refit", "--profile-columns", "kind")
    base_id = cli.run_json("models", "rename-clusters", "cli-refit", f"{cat}=Cats")["id"]
    new_rows = write_csv(pd.read_csv(blobs_csv).iloc[::-2, ::-1])
    assert "cli-refit still points to the base model" in cli.run_text("refit", "cli-refit", new_rows)
    result = cli.run_json(
        "refit", "cli-refit", new_rows, "--name", "cli-refit", "--out", "out.csv", "--report", "out.html"
    )
    assert result["labels"] == [cat] * 25 + [bee] * 20 + [ant] * 15
    assert (result["changes"]["base_model_id"], result["changes"]["moved_rows"]) == (base_id, 0)
    assert result["extra_profile"][cat]["traits"][0]["category"] == "cat"
    assert pd.read_csv("out.csv")["cluster_name"].dropna().tolist() == ["Cats"] * 25
    assert all(text in ReportPage("out.html").text for text in ("Cats", "every cluster continues"))


def test_refit_matches_names_in_any_case_and_rejects_a_row_of_totals(local_cli, blobs_csv, write_csv):
    fit_segments(local_cli, blobs_csv, "m", "--profile-columns", "kind")
    table = pd.read_csv(blobs_csv).rename(columns=str.upper)
    assert "extra_profile" in local_cli.run_json("refit", "m", write_csv(table))
    assert "extra_profile" not in local_cli.run_json("refit", "m", write_csv(table.drop(columns="KIND")))
    table.loc[120] = [table["HEIGHT"].sum(), table["PAY"].sum(), "Total"]
    assert "line 122, column 'KIND': 'Total' marks a row of totals" in local_cli.expect_error(
        "refit", "m", write_csv(table)
    )


def test_retired_cluster_ids_are_not_listed(local_cli, blobs_csv, write_csv):
    local_cli.run_text(
        "fit", blobs_csv, "--truth", "kind", "--eps", 0.5, "--scale", "standard", "--name", "m"
    )
    new_rows = write_csv(pd.read_csv(blobs_csv)[30:])
    result = local_cli.run_json("refit", "m", new_rows, "--name", "m")
    assert result["cluster_ids"] == [entry["cluster"] for entry in result["profile"]] == [1, 2]
    lines = local_cli.run_text("predict", "m", new_rows).splitlines()
    assert [line.split() for line in lines[3:6]] == [["1", "40"], ["2", "50"], []]


def test_set_alias_rolls_back_to_a_listed_version(cli, blobs_csv):
    arguments = ("fit", blobs_csv, *KMEANS, "--name", "cli-versions", "-k")
    first, second = (cli.run_json(*arguments, k)["id"] for k in (2, 3))
    versions = cli.run_json("models", "versions", "cli-versions")
    assert ([model["id"] for model in versions["models"]], versions["current"]) == ([second, first], second)
    assert cli.run_json("models", "set-alias", "cli-versions", first)["id"] == first
    assert cli.run_json("predict", "cli-versions", blobs_csv)["model_id"] == first
    lines = cli.run_text("models", "versions", "cli-versions").splitlines()
    assert [line.split()[0] for line in lines if line.endswith("yes")] == [first]


def test_keep_versions_bounds_the_local_store(local_cli, blobs_csv):
    fit_segments(local_cli, blobs_csv, "m")
    ids = [
        local_cli.run_json("refit", "m", blobs_csv, "--name", "m", "--keep-versions", 2)["id"]
        for _ in range(3)
    ]
    assert {model["id"] for model in local_cli.run_json("models", "list")["models"]} == {*ids[1:]}


def test_stored_model_report_plots_rows_only_with_input(cli, blobs_csv):
    fit_segments(cli, blobs_csv, "cli-report")
    assert cli.run_json("models", "report", "cli-report", "a.html") == {"file": "a.html"}
    assert "Profiles" in ReportPage("a.html").text and not ReportPage("a.html").find_paths("dots")
    cli.run_text("models", "report", "cli-report", "b.html", "--input", blobs_csv)
    assert sorted(path["d"].count("M") for path in ReportPage("b.html").find_paths("dots")) == [30, 40, 50]


def test_rules_are_printed_with_names_and_hold_on_the_file(cli, blobs_csv):
    *_, cat = fit_segments(cli, blobs_csv, "cli-rules")
    cli.run_text("models", "rename-clusters", "cli-rules", f"{cat}=Cats")
    rule = cli.run_json("models", "rules", "cli-rules")["rules"][cat]
    assert (rule["cluster_name"], rule["precision"], rule["recall"]) == ("Cats", 1, 1)
    assert pd.read_csv(blobs_csv).query(rule["text"])["kind"].tolist() == ["cat"] * 50
    [line] = [line for line in cli.run_text("models", "rules", "cli-rules").splitlines() if "Cats" in line]
    assert line.endswith(rule["text"])
    cli.run_text("models", "report", "cli-rules", "out.html")
    assert rule["text"] in ReportPage("out.html").text


@pytest.mark.parametrize("flags", [(), ("--rules",)])
def test_printed_sql_gives_the_labels(local_cli, blobs_csv, write_csv, flags):
    customers = pd.read_csv(blobs_csv).rename(columns={"pay": 'größe "net"'})
    ids = fit_segments(local_cli, write_csv(customers), "m")
    arguments = ("models", "sql", "m", "customers", "--cluster-column", "segment", *flags)
    sql = local_cli.run_text(*arguments)
    assert duckdb.sql(sql).df()["segment"].tolist() == np.repeat(ids, [30, 40, 50]).tolist()
    assert local_cli.run_json(*arguments) == {"sql": sql.removesuffix("\n"), "dialect": "duckdb"}


def test_sql_errors_name_the_flag(local_cli, blobs_csv):
    local_cli.run_text("fit", blobs_csv, "--truth", "kind", "--eps", 900, "--name", "m")
    assert "(see --rules)" in local_cli.expect_error("models", "sql", "m", "t")
    assert "(see --dialect)" in local_cli.expect_error(
        "models", "sql", "m", "t", "--rules", "--dialect", "cobol"
    )


def test_drift_names_only_the_changed_column(cli, blobs_csv, write_csv):
    fit_segments(cli, blobs_csv, "cli-drift")
    assert "No drift in 120 rows" in cli.run_text("predict", "cli-drift", blobs_csv, "--drift")
    assert cli.run_json("predict", "cli-drift", blobs_csv)["drift"] is None
    table = pd.read_csv(blobs_csv)
    arguments = ("predict", "cli-drift", write_csv(table.assign(pay=100 * table["pay"])), "--drift")
    drift = cli.run_json(*arguments)["drift"]
    assert (drift["detected"], drift["columns"], drift["findings"][0]["name"]) == (True, ["pay"], "pay")
    assert cli.run_text(*arguments).splitlines()[1].startswith("Drift in 120 rows: pay")


def test_stored_search_has_rules_but_no_typical_rows(local_cli, subspace_csv):
    local_cli.run_text("search", subspace_csv, "--ignore", "group", "--name", "m")
    rule = local_cli.run_json("models", "rules", "m")["rules"][0]
    assert {condition["name"] for condition in rule["conditions"]} == {"b", "d"}
    assert "--typical-rows is not defined" in local_cli.expect_error(
        "predict", "m", subspace_csv, "--typical-rows", 1
    )
