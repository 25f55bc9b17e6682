"""AutoCluster as Fit's default algorithm: the columns that it leaves out, and the model that it returns."""

import grpc
import numpy as np
import pandas as pd
import pytest

import covey
from covey.sklearn import Clusterer
from covey.v1 import fit_pb2, service_pb2_grpc
from testkit.samples import is_same_partition, make_customers, make_three_blobs


def make_export():
    """Customers as a database exports them, and their segments."""
    frame, segments = make_customers(200)
    frame.insert(0, "customer_id", np.arange(200) * 7 + 1000)
    frame.loc[5, "age"] = np.nan
    emails = [f"user{index}@example.com" for index in range(200)]
    return frame.assign(email=emails, joined=pd.date_range("2026-01-01", periods=200), notes=None), segments


def test_default_fit_is_ordinary_model_with_explanation(client):
    frame, segments = make_export()
    model = client.get_model(client.fit(frame, name="default-fit").name)
    assert is_same_partition(model.labels, segments)
    assert model.ignored_columns == {
        "customer_id": "an id",
        "email": "an id",
        "joined": "a date",
        "notes": "empty",
    }
    assert model.has_structure and model.stability > 0.9 and model.cluster_stability.min() > 0.9
    assert model.sample_size is None and model.profile.sizes.tolist() == [100, 100]
    assert model.kind == model.algorithm.kind != "auto_cluster"
    assert all(text in repr(model) for text in (*model.reasons, "customer_id (an id)"))
    assert model.predict(frame).labels.tolist() == model.labels.tolist()
    scores = [alternative.score for alternative in model.alternatives]
    assert scores and scores == sorted(scores, reverse=True)
    for alternative in model.alternatives:
        other = client.fit(frame, alternative)
        assert (other.algorithm, other.scale) == (alternative.algorithm, alternative.scale)
        assert other.info.clusters == alternative.clusters and other.ignored_columns == model.ignored_columns


def test_plain_request_without_algorithm_leaves_identifiers_out(server):
    values, truth = make_three_blobs()
    request = fit_pb2.FitRequest(store=False)
    for name in ("order_id", *"abcd"):
        request.table.columns.add(name=name)
    for index, row in enumerate(values):
        request.table.rows.add(values=[100 * index, *row], categories={"buyer": f"buyer-{index}"})
    with grpc.insecure_channel(server.address) as channel:
        model = service_pb2_grpc.ClusteringServiceStub(channel).Fit(request).model
    assert [column.name for column in model.ignored_columns] == ["order_id", "buyer"]
    assert is_same_partition(model.labels.integers, truth) and model.selection.has_structure


def test_given_options_are_kept(local):
    frame, _ = make_export()
    model = local.fit(frame, covey.AutoCluster(k=3), scale="robust", missing="skip", profile_columns=["plan"])
    assert (model.info.clusters, model.scale, model.missing) == (3, "robust", "skip")
    assert np.flatnonzero(model.labels < 0).tolist() == [5]
    assert [column.name for column in model.columns] == ["income", "age"]
    assert model.extra_profile.traits(0)[0].column == "plan"


def test_large_table_is_chosen_on_sample_and_fully_assigned(local):
    values, truth = make_three_blobs(rows=60_000)
    values[-1, 0] = np.nan
    model = local.fit(values)
    assert model.sample_size < len(values) == model.profile.sizes.sum()
    assert is_same_partition(model.labels, truth) and model.inertia is None
    values[-2, 1] = np.inf
    with pytest.raises(covey.InvalidArgument) as raised:
        local.fit(values)
    assert raised.value.row == len(values) - 2


def test_rows_of_weight_zero_are_labeled_but_not_fitted(local):
    values, truth = make_three_blobs()
    model = local.fit(values, sample_weight=(truth < 2) * 2)
    assert model.profile.sizes.tolist() == [100, 100] and model.labels.min() == 0


def test_refit_keeps_choice_and_ids(local):
    frame, _ = make_export()
    base = local.fit(frame[:160])
    model = local.refit(base, frame[:40:-1])
    assert (model.algorithm, model.scale, model.ignored_columns) == (
        base.algorithm,
        base.scale,
        base.ignored_columns,
    )
    assert model.labels.tolist() == base.predict(frame[:40:-1]).labels.tolist()


def test_job_and_estimator_default_to_auto_cluster(local):
    frame, segments = make_export()
    assert is_same_partition(local.job_result(local.start_fit(frame)).labels, segments)
    estimator = Clusterer().fit(frame)
    assert is_same_partition(estimator.labels_, segments) and estimator.score(frame) > 0.7


def test_progress_callback_can_cancel(local):
    def raise_error(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        local.fit(np.random.default_rng(0).normal(size=(20_000, 300)), name="cancelled", progress=raise_error)
    assert local.list_models() == []


def test_sweep_rejects_auto_cluster(local):
    with pytest.raises(covey.InvalidArgument, match="can only be the algorithm of a fit"):
        local.select_k(make_three_blobs()[0], covey.AutoCluster(), [2, 3])
