"""Fit and Predict on Parquet data sets."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import covey
from covey.tables.table import Column
from covey_service.distributed.execution import DistributedContext
from covey_service.distributed.parquet import ParquetPartition, find_partitions, locate_errors
from covey_service.distributed.partitions import ParquetPartitions
from covey_service.distributed.session import ClusterStatus
from covey_service.preprocessing.encoding import Encoding
from testkit import generators, samples
from testkit.dask_cluster import get_cluster_steps, write_parquet
from tests.distributed.helpers import FIT_DATA, assert_same_fit, read_labels, write_dataset
from tests.reference.rules import match_rule

FIT_CASES = [
    (covey.KMeans(4), None),
    (covey.KMeans(4, init=FIT_DATA[:4]), "standard"),
    (covey.KMeans(4, metric="cosine"), "standard"),
    (covey.GaussianMixture(4), None),
    (covey.GaussianMixture(4), "auto"),
    (covey.GaussianMixture(4, covariance="diag"), "standard"),
]


@pytest.mark.parametrize(("algorithm", "scale"), FIT_CASES)
def test_parquet_fit_matches_in_memory_fit(algorithm, scale, remote, local, directory, dask):
    dask.count_new_keys()
    model = remote.fit(write_dataset(directory), algorithm, scale=scale)
    assert dask.count_new_keys("load_batch-").sum() >= 4  # two shards per worker stay in memory
    expected = local.fit(FIT_DATA, algorithm, scale=scale)
    assert_same_fit(model, expected)
    assert not len(model.labels)
    prediction, expected_prediction = (
        fitted.predict(FIT_DATA, outlier_scores=True) for fitted in (model, expected)
    )
    assert np.array_equal(prediction.labels, expected_prediction.labels)
    np.testing.assert_allclose(prediction.outlier_scores, expected_prediction.outlier_scores, rtol=1e-6)


def test_parquet_fit_has_exact_rules_and_a_drift_baseline(remote, directory):
    source = write_dataset(directory)
    model = remote.fit(source, covey.KMeans(3))
    labels, rules = model.predict(FIT_DATA).labels, model.get_rules()
    assert len(rules) == 3 and rules.row_count == len(FIT_DATA)
    for rule in rules:
        is_match, is_member = match_rule(rule, pd.DataFrame(FIT_DATA)), labels == rule.cluster
        expected = is_member[is_match].mean(), is_match[is_member].mean()
        assert (rule.precision, rule.recall) == pytest.approx(expected)
    assert not model.predict(FIT_DATA, drift=True).drift.detected
    assert model.predict(FIT_DATA + 100, drift=True).drift.detected
    with pytest.raises(covey.InvalidArgument) as raised:
        model.predict(source, drift=True, output_path=str(directory / "labels"))
    assert raised.value.parameter == "drift"


def test_table_too_large_to_be_resident_is_read_in_each_step(remote, local, directory, dask_server, dask):
    """Twenty copies of a file have that file's centers, and take a third of the workers' memory."""
    values = generators.make_separated_blobs(520_000, 8, 3)
    write_parquet(directory / "0.parquet", values, compression="none")
    for copy in range(1, 20):
        os.link(directory / "0.parquet", directory / f"{copy}.parquet")
    algorithm = covey.KMeans(init=values[:3], max_iterations=2)
    step_count = len(get_cluster_steps(dask_server))
    dask.count_new_keys()
    model, expected = remote.fit(covey.Parquet(directory.name), algorithm), local.fit(values, algorithm)
    np.testing.assert_allclose(model.centers, expected.centers, rtol=1e-10)
    assert not dask.count_new_keys("load_batch-").any()
    assert model.inertia == pytest.approx(20 * expected.inertia)
    assert (
        max(step["sent"] + step["received"] for step in get_cluster_steps(dask_server)[step_count + 1 :])
        < 100_000
    )


def test_detached_fit_reports_progress(remote, local, directory):
    algorithm, stages = covey.GaussianMixture(4, max_iterations=40, tolerance=0), set()
    job = remote.start_fit(write_dataset(directory), algorithm)
    model = remote.job_result(job, progress=lambda progress: stages.add(progress.stage))
    assert_same_fit(model, local.fit(FIT_DATA, algorithm))
    assert "expectation maximisation" in stages


def test_predict_writes_one_output_row_per_input_row(remote, directory):
    values = FIT_DATA.copy()
    values[7000, 2] = np.nan
    model = remote.fit(FIT_DATA, covey.GaussianMixture(3), scale="robust")
    options = {"missing": "skip", "outlier_scores": True}
    response = remote.predict(
        model, write_dataset(directory / "in", values, 2), output_path=f"{directory}/out", **options
    )
    written, expected = pd.read_parquet(directory / "out"), model.predict(values, **options)
    assert response.rows_written == len(written) == len(FIT_DATA)
    assert written["file"].tolist() == ["000.parquet"] * 6000 + ["001.parquet"] * 6000
    assert written["row"].tolist() == [*range(6000)] * 2
    assert np.array_equal(written["cluster"], expected.labels)
    assert written["cluster"][7000] == -1
    np.testing.assert_allclose(written["distance"], expected.distances)
    np.testing.assert_allclose(written["outlier_score"], expected.outlier_scores)
    np.testing.assert_allclose(written.filter(like="probability_"), expected.probabilities)
    assert sorted(path.name for path in directory.iterdir()) == ["in", "out"]


def test_predict_splits_a_large_file_by_row_groups(remote, directory):
    values = generators.make_blobs(300_000, 16, 3)
    write_parquet(directory / "large.parquet", values, row_group_size=100_000)
    model = remote.fit(values[:1000], covey.KMeans(3))
    remote.predict(model, covey.Parquet(f"{directory}/large.parquet"), output_path=f"{directory}/out")
    assert len(list((directory / "out").iterdir())) == 2
    assert np.array_equal(pq.read_table(directory / "out")["row"], np.arange(len(values)))
    assert np.array_equal(read_labels(directory / "out"), model.predict(values).labels)


def test_predict_with_a_stored_search_writes_memberships(remote, directory):
    values = samples.make_planted_pair()
    result = remote.search_subspaces(
        values, covey.Subclu(eps=0.02, min_points=20), store=True, redundant=True
    )
    remote.predict(result, write_dataset(directory / "in", values), output_path=f"{directory}/out")
    expected = [clusters.tolist() for clusters in result.predict(values).memberships]
    assert pq.read_table(directory / "out")["clusters"].to_pylist() == expected
    assert max(map(len, expected)) > 1


def test_columns_are_matched_by_name_and_may_be_of_any_numeric_type(remote, local, directory):
    frame = samples.make_customers()[0].astype({"income": "int64", "age": "float32"})
    frame["gold"] = frame["plan"] == "gold"
    (directory / "in" / "b").mkdir(parents=True)
    frame[:50].to_parquet(directory / "in" / "a.parquet")
    frame[:0].to_parquet(directory / "in" / "b" / "empty.parquet")
    frame.iloc[50:, ::-1].to_parquet(directory / "in" / "b" / "rest.parquet")
    (directory / "in" / "_summary.parquet").write_text("not data")
    columns = ("age", "gold", "income")
    with pytest.raises(covey.InvalidArgument, match=r"column 'plan' of a\.parquet has type"):
        remote.fit(covey.Parquet(f"{directory}/in"), covey.KMeans(2))
    model = remote.fit(covey.Parquet(f"{directory}/in", columns), covey.KMeans(2))
    expected = local.fit(frame[list(columns)].to_numpy(float), covey.KMeans(2))
    np.testing.assert_allclose(model.centers, expected.centers)
    remote.predict(model, covey.Parquet(f"{directory}/in"), output_path=f"{directory}/out")
    assert np.array_equal(read_labels(directory / "out"), expected.labels)


def test_invalid_input_is_located_and_leaves_no_output(remote, directory):
    model = remote.fit(FIT_DATA, covey.KMeans(2))
    for cell, problem in ((np.nan, "is missing"), (np.inf, "is infinite")):
        values = FIT_DATA.copy()
        values[6003, 1] = cell
        data = write_dataset(directory / "in", values, 2)
        with pytest.raises(covey.InvalidArgument, match=f"in 001.parquet: row 3.*c1.* {problem}"):
            remote.fit(data, covey.KMeans(2))
        with pytest.raises(covey.InvalidArgument, match=f"in 001.parquet: row 3.* {problem}"):
            remote.predict(model, data, output_path=f"{directory}/out")
    assert not (directory / "out").exists()
    with pytest.raises(covey.InvalidArgument, match="nothing is overwritten"):
        remote.predict(model, data, output_path=f"{directory}/in")
    with pytest.raises(covey.InvalidArgument, match="go together"):
        remote.predict(model, data)
    with pytest.raises(covey.InvalidArgument, match="only k-means and Gaussian mixtures"):
        remote.fit(data, covey.Dbscan(1.0, 5))
    with pytest.raises(covey.InvalidArgument, match="must have exactly one column 'other'"):
        remote.fit(covey.Parquet(data.path, ("other",)), covey.KMeans(2))
    with pytest.raises(covey.NotFound):
        remote.fit(covey.Parquet(f"{directory}/absent"), covey.KMeans(2))
    (directory / "in" / "002.parquet").write_text("not Parquet")
    with pytest.raises(covey.InvalidArgument, match=r"002\.parquet is not a readable"):
        remote.fit(data, covey.KMeans(2))


@pytest.mark.parametrize(
    ("cell", "reason"), [(np.nan, covey.Reason.MISSING_VALUE), (np.inf, covey.Reason.INVALID_VALUE)]
)
def test_error_from_a_worker_keeps_its_fields(cell, reason, dask, tmp_path):
    values = np.zeros((10, 2))
    values[3, 1] = cell
    write_parquet(tmp_path / "a.parquet", values)
    status = ClusterStatus(dask.client, thread_count=2, memory_bytes=10**9)
    execution = DistributedContext(SimpleNamespace(status=status, local_seconds=0))
    encoding = Encoding((Column("c0"), Column("c1")), 2, accepts_categories=False)
    partitions = ParquetPartitions(find_partitions(str(tmp_path), (), Path, execution), encoding, execution)
    with pytest.raises(covey.InvalidArgument) as raised:
        partitions.sample_rows(5, seed=0)
    assert vars(raised.value) == {"reason": reason, "parameter": None, "row": 3, "column": "c1"}


def test_locate_errors_keeps_the_fields_and_offsets_the_row(tmp_path):
    partition = ParquetPartition(tmp_path / "a.parquet", "a.parquet", (2,), 1000, 500, ("c0",))
    fields = {"reason": covey.Reason.MISSING_VALUE, "parameter": "missing", "row": 3, "column": "c0"}
    with (
        pytest.raises(covey.InvalidArgument, match="from its row 1000: row 3") as raised,
        locate_errors(partition),
    ):
        raise covey.InvalidArgument("row 3 is missing", **fields)
    assert vars(raised.value) == fields | {"row": 1003}


def test_paths_outside_the_data_roots_are_rejected(remote, data_root, directory):
    outside = data_root / "default-2"  # another namespace's root, with this one's as a string prefix
    inside, model = write_dataset(directory / "in"), remote.fit(FIT_DATA, covey.KMeans(2))
    write_dataset(outside)
    (directory / "link").symlink_to(outside)
    for name, target in (("file", outside / "000.parquet"), ("subdirectory", outside)):
        write_dataset(directory / name)
        (directory / name / "link.parquet").symlink_to(target)
    outside_paths = [str(outside), "../default-2", f"{directory}/../../default-2", f"{directory}/link"]
    for path in [
        *outside_paths,
        f"{directory}/link/000.parquet",
        f"{directory}/file",
        f"{directory}/subdirectory",
    ]:
        with pytest.raises(covey.PermissionDenied, match="--data-roots"):
            remote.fit(covey.Parquet(path), covey.KMeans(2))
        with pytest.raises(covey.PermissionDenied, match="--data-roots"):
            remote.predict(model, covey.Parquet(path), output_path=f"{directory}/out")
    for path in outside_paths:
        with pytest.raises(covey.PermissionDenied, match="--data-roots"):
            remote.predict(model, inside, output_path=f"{path}/out")
    assert len(list(outside.iterdir())) == 7


def test_parquet_requires_a_cluster(local):
    with pytest.raises(covey.FailedPrecondition, match="--scheduler"):
        local.fit(covey.Parquet("rows"), covey.KMeans(2))


def test_auto_cluster_assigns_every_partition_and_refit_keeps_names(remote, directory):
    values, truth = samples.make_three_blobs(rows=70_000)
    frame = pd.DataFrame(values, columns=list("abcd")).assign(order_id=np.arange(len(values)))
    frame.loc[len(frame) - 1, "a"] = np.nan
    (directory / "input").mkdir()
    for index in range(2):
        frame[35_000 * index : 35_000 * (index + 1)].to_parquet(directory / "input" / f"{index}.parquet")
    source = covey.Parquet(str(directory / "input"))
    base = remote.fit(source)
    assert base.sample_size < len(frame) and base.ignored_columns == {"order_id": "an id"}
    assert not len(base.labels)
    labels = base.predict(frame).labels
    assert (
        samples.is_same_partition(labels, truth)
        and base.profile.sizes.tolist() == np.bincount(labels).tolist()
    )
    model = remote.refit(remote.rename_clusters(base, {int(labels[0]): "first"}), source)
    assert model.changes.moved_rows == 0
    model.predict(source, output_path=str(directory / "labels"))
    assert pq.read_table(directory / "labels")["cluster_name"][:4].to_pylist() == [
        "first",
        None,
        None,
        "first",
    ]
