"""The HTML report."""

import numpy as np
import pytest

from covey.report.charts import Axis
from tests.cli.conftest import KMEANS
from tests.report_page import ReportPage


def create_page(local_cli, *arguments):
    local_cli.run_text(*arguments, "--report", "report.html")
    return ReportPage("report.html")


def test_fit_report_has_projection_profiles_silhouettes_and_elbow(local_cli, blobs_csv):
    page = create_page(local_cli, "fit", blobs_csv, "--truth", "kind", *KMEANS)
    assert all(title in page.text for title in ("two dimensions", "Profiles", "Silhouettes", "Elbow"))
    assert "Dendrogram" not in page.text and "seeded sample" not in page.text
    assert sorted(path["d"].count("M") for path in page.find_paths("dots")[:3]) == [30, 40, 50]
    assert len(page.find_paths("area")) == 3


def test_dendrogram_has_two_lines_per_merge_in_cluster_colors(local_cli, blobs_csv):
    page = create_page(local_cli, "fit", blobs_csv, "--truth", "kind", "--linkage", "ward", "-k", 3)
    lines = page.find_paths("line")
    assert "The last 31 merges" in page.text and len(lines) == 62
    dots = {path["color"] for path in page.find_paths("dots")}
    assert len(dots) == 3 and sum(line["color"] not in dots for line in lines) == 1


def test_select_k_report_has_score_curves(local_cli, blobs_csv):
    page = create_page(
        local_cli, "select-k", blobs_csv, "--truth", "kind", "--covariance", "diag", "--ks", "1-5"
    )
    assert "BIC by k" in page.text and "It picks 3" in page.text and len(page.find_paths("line")) == 3


def test_search_report_has_heatmap_and_cluster_plots(local_cli, subspace_csv):
    page = create_page(local_cli, "search", subspace_csv, "--ignore", "group")
    assert "Clusters by columns" in page.text and "rows in 2 columns" in page.text
    cells = [attributes for tag, attributes in page.tags if tag == "td"][-5:]
    assert ["style" in cell for cell in cells] == [False, True, False, True, False]
    assert sum(path["d"].count("M") for path in page.find_paths("dots")) == pytest.approx(300, abs=3)


def test_incomplete_search_report_has_warning(local_cli, subspace_csv):
    assert (
        "Incomplete" in create_page(local_cli, "search", subspace_csv, "--eps", 30, "--max-subspaces", 6).text
    )


@pytest.mark.parametrize("command", [("fit", "-k", 2, *KMEANS), ("search", "--eps", 1)])
def test_markup_in_names_is_escaped(local_cli, write_csv, command):
    names, values = ["<script>", '"><img src=x onerror=a>'], np.repeat([1.5, 9.5], 10) + np.arange(20) / 100
    columns = dict.fromkeys(names, values) | {"t": np.repeat(["<script>a", "{{ 7 * 7 }}"], 10)}
    page = create_page(
        local_cli, command[0], write_csv(columns, "<script>.csv"), "--truth", "t", *command[1:]
    )
    assert all(text in page.text for text in [*names, "<script>.csv", "{{ 7 * 7 }} (100%)"])


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"x": [1.5]}, "--algorithm kmeans -k 1"),
        ({"x": [1.5, 1.5, 1.5], "y": [0.5, 0.5, 0.5], "z": [2.5, 2.5, 2.5]}, "--algorithm kmeans -k 1"),
        ({"x": [1.5, 2.5]}, "--linkage single -k 2"),
        ({"x": [1.5, 2.5, 3.5]}, "--eps 0.1"),
        ({"x": [1.5, np.nan, 3.5, 9.5], "y": [1.5, 2.5, 3.5, 9.5]}, "--linkage ward -k 2 --missing skip"),
        ({"x": [1.5, np.nan, 3.5, 9.5], "c": ["aa", "bb", None, "bb"]}, "--algorithm kmedoids -k 2"),
        ({"c": ["aa", "aa", "bb", "bb"]}, "--algorithm kmeans -k 2"),
        ({"x": [1e-90, 2e-90, 9e-90], "y": [1e90, 2e90, 9e90]}, "--algorithm kmeans -k 2"),
    ],
)
def test_degenerate_tables_are_drawn(local_cli, write_csv, columns, flags):
    assert create_page(local_cli, "fit", write_csv(columns), *flags.split()).find_paths("dots")


@pytest.mark.parametrize(
    ("shape", "arguments", "expected_text"),
    [
        (
            (40_000, 3),
            "fit -k 1000 --init random --restarts 1 --max-iterations 2 --top 0",
            "seeded sample of 3,000",
        ),
        ((40, 3000), "fit --algorithm kmeans -k 4", "the 100 columns that differ most"),
        ((40_000, 3), "search --eps 0.00005 --min-points 6 --max-dimensions 1", "the best 12 plotted"),
    ],
)
def test_report_size_is_bounded(local_cli, tmp_path, shape, arguments, expected_text):
    np.save(tmp_path / "large.npy", np.random.default_rng(0).random(shape))
    page = create_page(local_cli, *arguments.split(), "large.npy")
    assert expected_text in page.text and len(page.source) < 400_000


@pytest.mark.parametrize(
    "values", [[0, 1], [-3, 1e6], [1.7e9, 1.7e9 + 3], [1e-80, 3e-80], [5, 5], [1e15, 1e15 + 9e3]]
)
def test_tick_labels_are_distinct_and_accurate(values):
    axis = Axis.from_values("x", values)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7
    for value, text in axis.ticks.items():
        assert abs(float(text.replace(",", "")) - value) < (axis.high - axis.low) / 100
