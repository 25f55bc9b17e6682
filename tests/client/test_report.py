"""`save_report` of a model, a search result and a sweep."""

import asyncio
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import covey
from covey.report.charts import NEUTRAL_COLOR, get_cluster_color
from tests.report_page import ReportPage

CENTERS = np.array([[0, 0], [10, 0], [0, 10]])


@pytest.fixture
def create_page(tmp_path):
    def create_page(result, **options):
        result.save_report(tmp_path / "report.html", **options)
        return ReportPage(tmp_path / "report.html")

    return create_page


def make_customers(sizes=(30, 40, 50), seed=0):
    labels = np.repeat([0, 1, 2], sizes)
    points = CENTERS[labels] + np.random.default_rng(seed).normal(0, 0.5, (len(labels), 2))
    plans = np.array(["basic", "plus", "team"])[labels]
    return pd.DataFrame(
        {"visits": points[:, 0], "spend": points[:, 1], "plan": plans, "revenue": 111.0 * labels}
    )


def count_dots(page):
    """Return the number of points in each color. Points on one pixel are drawn once."""
    return {path["color"]: path["d"].count("M") for path in page.find_paths("dots")}


def count_expected_dots(labels):
    return {get_cluster_color(cluster): size for cluster, size in zip(*np.unique(labels, return_counts=True))}


def test_model_report_plots_its_own_copy_of_the_rows(client, create_page):
    values = make_customers()[["visits", "spend"]].to_numpy(copy=True)
    model = client.fit(values, covey.KMeans(3))
    values[:] = 0
    page = create_page(model)
    assert count_dots(page) == count_expected_dots(model.labels)
    assert all(title in page.text for title in ("Silhouettes", "Profiles", "Typical rows", "column 1"))


def test_stored_model_plots_rows_only_if_given(local, create_page):
    customers = make_customers()
    fitted = local.fit(customers, covey.KMeans(3), profile_columns=["revenue"], name="segments")
    stored = local.rename_clusters("segments", {int(fitted.labels[0]): "<b>Dormant</b>"})
    page = create_page(stored)
    assert not count_dots(page) and "No rows are plotted" in page.text
    assert "<b>Dormant</b>" in page.text and "b" not in {tag for tag, _ in page.tags}
    assert "222" in page.text.partition("Profile-only columns")[2].partition("Profiles")[0]

    new_rows = make_customers((5, 6, 7), seed=1).iloc[::-1, ::-1].assign(note="unused")
    page = create_page(stored, data=new_rows)
    assert count_dots(page) == count_expected_dots(stored.predict(new_rows).labels)
    [typical_row] = stored.get_typical_rows(new_rows, 1)[fitted.labels[0]]
    assert f"row {typical_row}\n" in page.text.partition("Typical rows")[2]


def test_large_data_is_sampled_and_keeps_its_row_indices(local, create_page):
    columns = ["visits", "spend"]
    model = local.fit(make_customers()[columns], covey.KMeans(3))
    rows = make_customers((10_000, 10_000, 10_000))[columns]
    rows.iloc[-100:] = model.centers[0]
    text = create_page(model, data=rows).text.partition("Typical rows")[2]
    assert "seeded sample of 20,000" in text and int(re.search(r"row (\d+)", text)[1]) >= 29_900
    rows.iloc[-100:] = 1e200
    with pytest.raises(covey.InvalidArgument) as raised:
        create_page(model, data=rows)
    assert raised.value.row == 29_900


def test_refit_report_has_changes_and_skips_retired_ids(local, create_page):
    base = local.fit(make_customers(), covey.Dbscan(2, 4))
    refitted = local.refit(base, make_customers((0, 40, 50), seed=1).iloc[::-1])
    assert refitted.cluster_ids == (1, 2)
    page = create_page(refitted)
    assert "gone: 0" in page.text and count_dots(page) == count_expected_dots(refitted.labels)
    assert get_cluster_color(0) not in page.source


def test_condensed_tree_colors_each_selected_cluster(local, create_page):
    model = local.fit(make_customers()[["visits", "spend"]], covey.Hdbscan(min_cluster_size=20))
    page = create_page(model)
    assert len(model.tree.sizes) == 5 and "Condensed tree" in page.text
    colors = [path["color"] for path in page.find_paths("line")]
    # A vertical line for each node, and a horizontal one for each of the two splits.
    assert sorted(colors) == sorted([NEUTRAL_COLOR] * 4 + [*map(get_cluster_color, range(3))])


def test_report_says_what_an_unstored_model_or_closed_client_cannot_give(create_page):
    with covey.Client.local() as client:
        model = client.fit(make_customers(), covey.KMeans(3), store=False)
        assert "No typical rows: expected a stored model" in create_page(model).text
    page = create_page(model)
    assert "No silhouettes: the client is closed" in page.text and len(count_dots(page)) == 3


@pytest.mark.parametrize(("shape", "row_count"), [((50_000, 2), 3000), ((600, 1024), 128)])
def test_plot_sample_is_bounded_and_not_pickled(local, create_page, shape, row_count):
    values = np.asfortranarray(np.random.default_rng(0).random(shape))
    model = local.fit(values, covey.KMeans(2, max_iterations=1))
    assert np.array_equal(model.plot_sample.values, values[model.plot_sample.rows])
    assert f"A seeded sample of {row_count:,} rows is drawn" in create_page(model).text
    assert pickle.loads(pickle.dumps(model)).plot_sample is None


def test_search_report_plots_the_members_in_its_sample(local, create_page):
    generator = np.random.default_rng(0)
    values = generator.uniform(0, 100, (25_000, 3))
    values[-5000:, 1:] = generator.normal([20, 70], 1, (5000, 2))
    found = local.search_subspaces(values)
    page = create_page(found)
    assert "Clusters by columns" in page.text and "The dots are a seeded sample" in page.text
    members = next(path["d"] for path in page.find_paths("dots") if path["color"] == get_cluster_color(0))
    pixels = np.array([point.split() for point in members.replace("h0", "").split("M")[1:]], float)
    assert len(pixels) > 300 and np.ptp(pixels, axis=0).max() < 30
    assert "Clusters by columns" in create_page(found, data=values).text
    with pytest.raises(covey.InvalidArgument, match="its 25,000 rows"):
        create_page(found, data=values[1:])


def test_sweep_report_survives_pickling(local, create_page):
    sweep = local.select_k(make_customers(), covey.KMeans(), range(2, 6))
    page = create_page(pickle.loads(pickle.dumps(sweep)))
    assert "Silhouette by k" in page.text and "It picks 3" in page.text


def test_async_result_saves_its_report(tmp_path):
    async def save_report():
        async with covey.AsyncClient.local() as client:
            model = await client.fit(make_customers(), covey.KMeans(3))
            await model.save_report(tmp_path / "report.html")

    asyncio.run(save_report())
    assert ReportPage(tmp_path / "report.html").find_paths("area")


def test_unwritable_path_and_remote_table_are_rejected(local, tmp_path):
    model = local.fit(make_customers(), covey.KMeans(3))
    with pytest.raises(covey.InvalidArgument, match="cannot write"):
        model.save_report(tmp_path / "absent" / "report.html")
    with pytest.raises(covey.InvalidArgument, match="a table in this process"):
        model.save_report(tmp_path / "report.html", data=covey.Dataset("d-1"))


def test_report_is_imported_lazily_and_without_the_service(server, tmp_path):
    script = f"""
import sys, covey
with covey.Client({server.address!r}) as client:
    model = client.fit([[0, 0], [0, 1], [9, 9], [9, 8]], covey.KMeans(2))
    assert not {{"jinja2", "covey.report.charts"}} & sys.modules.keys()
    model.save_report("report.html")
assert not {{"numba", "covey_service", "scipy"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert ReportPage(tmp_path / "report.html").find_paths("area")
