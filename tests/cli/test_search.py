"""The search command."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from covey import DynamicEps, Subclu

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_demo_finds_planted_subspaces(local_cli, tmp_path):
    example = runpy.run_path(EXAMPLES / "make_table.py")
    example["main"](tmp_path / "build" / "example.csv")
    result = local_cli.run_json("search", "build/example.csv", "--truth", "planted")
    planted_columns = [sorted(typical) for _, typical in example["GROUPS"].values()]
    assert sorted(sorted(cluster["names"]) for cluster in result["clusters"]) == sorted(planted_columns)
    assert result["scores"]["purity"] > 0.9


def test_search_json_has_sdk_fields(cli, subspace_csv):
    result = cli.run_json("search", subspace_csv, "--truth", "group")
    [cluster] = result["clusters"]
    assert (cluster["columns"], cluster["names"]) == ([1, 3], ["b", "d"])
    assert len(set(cluster["rows"]) ^ set(range(90))) <= 5
    assert np.mean(cluster["ranges"], axis=1) == pytest.approx([20, 70], abs=2)
    assert result["complete"] is True and result["scores"]["coverage"] == pytest.approx(0.3, abs=0.02)
    assert result["left_out"] == {"id": "an id"} and result["scale"] == "standard"


def test_heading_has_cluster_count_coverage_and_purity(local_cli, subspace_csv):
    text = local_cli.run_text("search", subspace_csv, "--truth", "group")
    assert all(word in text.splitlines()[0] for word in ("1 cluster in 300 rows", "coverage", "purity"))
    assert "Left out: id (an id)" in text and "standardized" in text and "; d: 6" in text


def test_nested_clusters_and_correlated_columns_are_listed(local_cli, write_csv, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((1500, 6)), columns=[*"abcdef"])
    table["f"] = table["e"] + rng.normal(0, 0.2, 1500)
    table["plan"] = rng.choice(["basic", "plus", "premium"], 1500)
    table.loc[:399, ["a", "b"]] = rng.normal(0.3, 0.01, (400, 2))
    table.loc[:179, "c"], table.loc[:179, "plan"] = rng.normal(0.8, 0.01, 180), "plus"
    table.loc[::40, "c"] = np.nan
    path = write_csv(table)
    text = local_cli.run_text("search", path, "--report", "search.html")
    page = (tmp_path / "search.html").read_text()
    assert all(
        expected in output
        for expected in ("within", "lift", "plan = plus", "Correlated across the whole table: e")
        for output in (text, page)
    )
    result = local_cli.run_json("search", path)
    inner, outer = sorted(result["clusters"], key=lambda cluster: len(cluster["rows"]))
    assert outer["parent"] is None and result["clusters"][inner["parent"]] == outer
    assert result["correlated_columns"] == [[4, 5]]


def test_lattice_search_leaves_out_categories(local_cli, subspace_csv):
    assert "group (categories" in local_cli.run_text("search", subspace_csv, "--eps", 1)


def test_json_mode_writes_notes_to_stderr(local_cli, subspace_csv):
    result = local_cli("search", subspace_csv, "--json")
    assert "id (an id)" in result.stderr and len(result.stdout.splitlines()) == 1


@pytest.mark.parametrize(
    ("flags", "method", "scale"),
    [
        ("--eps 1 --min-points 12", Subclu(1, 12), None),
        ("--method subclu --eps 0.05 --min-points 12 --scale minmax", Subclu(0.05, 12), "minmax"),
        ("--min-points 8", DynamicEps(8), "standard"),
        ("--variant by-spread --min-points 8 --scale none", DynamicEps(8, "by_spread"), None),
        ("--variant mdc --delta 0.3 --max-growth 2", DynamicEps(None, "mdc", 0.3, 2), "standard"),
    ],
)
def test_flags_match_sdk_result(local_cli, local, subspace_csv, flags, method, scale):
    result = local_cli.run_json("search", subspace_csv, "--redundant", *flags.split())
    table = pd.read_csv(subspace_csv)[[*"abcde"]]
    expected = local.search_subspaces(table, method, scale=scale, redundant=True).clusters
    assert expected and result["scale"] == (scale or "none")
    assert [(cluster["columns"], cluster["rows"]) for cluster in result["clusters"]] == [
        (list(cluster.columns), cluster.rows.tolist()) for cluster in expected
    ]


def test_subspace_limit_reports_incomplete_search(local_cli, subspace_csv):
    arguments = ("search", subspace_csv, "--eps", 30, "--max-subspaces", 6)
    second_line = local_cli.run_text(*arguments).splitlines()[1]
    assert second_line.startswith("Incomplete") and "--max-subspaces" in second_line
    assert local_cli.run_json(*arguments)["complete"] is False
    assert "Incomplete" in local_cli(*arguments, "--json").stderr


def test_column_names_may_contain_commas(local_cli, write_csv):
    path = write_csv(
        dict(zip(["a", "b", "c, in cm", "d"], np.random.default_rng(0).random((4, 30)))) | {"e": 1.5}
    )
    assert local_cli.run_json("search", path, "--columns", "a,b", "--columns", "c, in cm")[
        "column_names"
    ] == [
        "a",
        "b",
        "c, in cm",
    ]
    result = local_cli.run_json("search", path, "--ignore", "a,d")
    assert result["column_names"][:2] == ["b", "c, in cm"] and "constant" in result["left_out"]["e"]


def test_membership_columns_match_predict(cli, subspace_csv):
    [cluster] = cli.run_json("search", subspace_csv, "--out", "found.csv", "--name", "cli-search")["clusters"]
    written = pd.read_csv("found.csv")
    assert list(written) == [*pd.read_csv(subspace_csv), "cluster_0"]
    assert np.flatnonzero(written["cluster_0"]).tolist() == cluster["rows"]
    assigned = cli.run_json("predict", "cli-search", subspace_csv, "--out", "again.csv")
    assert [row for row, clusters in enumerate(assigned["memberships"]) if clusters] == cluster["rows"]
    assert pd.read_csv("again.csv").equals(written)


def test_out_rejects_too_many_clusters(local_cli, write_csv):
    path = write_csv({"x": np.repeat(np.arange(600) + 0.5, 2)})
    message = local_cli.expect_error("search", path, "--eps", 0.1, "--min-points", 2, "--out", "out.csv")
    assert "at most 500" in message and "600" in message and not Path("out.csv").exists()
