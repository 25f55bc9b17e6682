"""The server converts new data to a model's schema, or names the column and both types."""

import datetime

import numpy as np
import pandas as pd
import pytest

import covey
from covey.sklearn import Clusterer
from covey.transport.envelope import Envelope
from covey.v1 import predict_pb2, table_pb2
from testkit.samples import is_same_partition

IS_MEMBER = np.arange(40) % 2 == 0
FLAG_SPELLINGS = [(True, False), (1, 0), ("Yes", "No"), ("true", "false"), ("Y", "N")]


def spell_flags(true, false):
    return [true if is_member else false for is_member in IS_MEMBER]


@pytest.mark.parametrize("fit_spelling", FLAG_SPELLINGS)
@pytest.mark.parametrize("dtype", [None, "category"])
def test_flag_matches_in_any_spelling(local, fit_spelling, dtype):
    model = local.fit({"member": pd.Series(spell_flags(*fit_spelling), dtype=dtype)}, covey.KMeans(2))
    assert is_same_partition(model.labels, IS_MEMBER)
    for spelling in FLAG_SPELLINGS:
        np.testing.assert_array_equal(model.predict({"member": spell_flags(*spelling)}).labels, model.labels)


@pytest.mark.parametrize(
    ("categories", "cells"),
    [
        (["1", "2", "studio"], ["1.0", "2.0", "Studio "]),
        (["1.0", "2.0", "studio"], [1, 2.0, "studio"]),
        (["02134", "10001", "94110"], [2134, 10001, 94110]),
        ([0.1, 0.2, 0.7], np.array([0.1, 0.2, 0.7], np.float32)),
        ([2**60, 2**60 + 1, 2**60 + 2], np.array([2**60, 2**60 + 1, 2**60 + 2])),
        (["abc", "ABC", "NA"], ["abc", "ABC", "NA"]),
        ([str(10001 + code) for code in range(30)], [str(10001 + code) for code in range(30)]),
    ],
)
def test_cells_match_the_model_s_categories(local, categories, cells):
    model = local.fit({"kind": pd.Categorical(categories)}, covey.KMeans(len(categories)))
    prediction = local.predict(model.id, {"kind": cells[::-1]})
    np.testing.assert_array_equal(prediction.labels, model.labels[::-1])
    assert not prediction.distances.any()


@pytest.mark.parametrize(
    ("fit_cells", "new_cells", "types"),
    [
        (["3.5 kg", "9 kg"], ["3500 g", "9000 g"], "numbers in 'g'.*numbers in 'kg'"),
        (["3.5 kg", "9 kg"], ["3.5 kg", "9 kg", "20 lb"], "numbers in 'lb'.*numbers in 'kg'"),
        (["3.5 kg", "9 kg"], [f"{row} g" for row in range(11_000)], "numbers in 'g'.*numbers in 'kg'"),
        ([0.35, 0.9], ["35%", "90%"], "numbers in '%'.*numbers without a unit"),
        ([0.35, 0.9], ["Yes", "No"], "text.*numbers"),
        ([0.35, 0.9], [datetime.date(2024, 1, 5)], "dates.*numbers"),
        ([0.35, 0.9], [[0.35, 0.9]], "vectors of length 2.*numbers"),
        (["Yes", "No"], [1, 2], "numbers.*flags"),
        (["Yes", "No"], ["Yes", "Maybe"], "text.*flags"),
        (["red", "blue"], [0, 1], "numbers.*categories"),
        ([[1, 2], [5, 6]], [[1, 2, 3]], "vectors of length 3.*vectors of length 2"),
        ([[1, 2], [5, 6]], [1.5], "numbers.*vectors of length 2"),
    ],
)
def test_type_mismatch_names_the_column_and_both_types(client, fit_cells, new_cells, types):
    model = client.fit({"value": fit_cells}, covey.KMeans(2))
    for reference in (model, model.id):
        with pytest.raises(covey.InvalidArgument, match=f"column 'value'.*{types}") as raised:
            client.predict(reference, {"value": new_cells})
        assert (raised.value.reason, raised.value.column) == ("SCHEMA_MISMATCH", "value")


def test_exported_model_keeps_its_unit_and_decimal_comma(local):
    fitted = local.fit({"mass": ["1,25 kg", "1250,5 kg"]}, covey.KMeans(2))
    model = local.import_model(local.export_model(fitted))
    assert model.columns == (covey.Column("mass", unit="kg"),)
    for cell in ("1,250 kg", "1.25", 1.25):
        assert model.predict({"mass": [cell]}).distances.tolist() == [0]


def test_null_vector_is_a_missing_value(local):
    model = local.fit({"embedding": [[1, 2], [5, 6]]}, covey.KMeans(2))
    assert model.predict({"embedding": [None]}, missing="skip").labels.tolist() == [-1]


def test_unused_columns_are_ignored_whatever_they_hold(client):
    row_count = 12_000
    frame = pd.DataFrame({"x": np.arange(row_count) % 2 * 5.0})
    model = client.fit(frame, covey.KMeans(2))
    frame = frame.assign(
        seen=pd.Timestamp("2024-01-05"),
        note=[f"{row} " + "text " * 100 for row in range(row_count)],
        ragged=[[0] * (row % 3) for row in range(row_count)],
        mixed=[1, "a", {}] * (row_count // 3),
        infinite=np.inf,
        huge=pd.Series([10**400] * row_count, dtype=object),
        key=2**60 + np.arange(row_count),
    )
    frame.insert(0, "", 1.5)
    for reference in (model, model.id):
        np.testing.assert_array_equal(client.predict(reference, frame).labels, model.labels)


def test_large_text_columns_are_sent_if_the_model_uses_them(client):
    columns = {"city": [f"city {row}" for row in range(1500)], "mass": [f"{row}.5 kg" for row in range(1500)]}
    model = client.fit(
        pd.DataFrame(columns).astype({"city": "category"}), covey.KMedoids(3, metric="gower", sample=100)
    )
    by_name, by_model = client.predict(model.id, columns), model.predict(columns)
    np.testing.assert_array_equal(by_name.labels, model.labels)
    np.testing.assert_array_equal(by_name.distances, by_model.distances)
    assert not by_name.distances[model.medoids].any()


def test_update_coerces_and_ignores_like_predict(local):
    model = local.fit({"member": [True, False], "plan": ["gold", "basic"]}, covey.Cobweb())
    rows = {"seen": [datetime.date(2024, 1, 5)] * 2, "plan": ["GOLD", "new"], "member": ["yes", "no"]}
    updated = local.update(model.id, rows)
    assert updated.columns == (covey.Column("member"), covey.Column("plan", ("gold", "basic", "new")))


def test_plain_rows_are_coerced(client):
    columns = {"member": [True, False], "mass": ["3.5 kg", "3.5 kg"], "rooms": pd.Categorical([2, 2])}
    model = client.fit(columns, covey.KMeans(2))
    rows = [
        table_pb2.Row(values=[2], categories={"member": flag, "mass": "3.5 kg", "seen": "2024-01-05"})
        for flag in ("Yes", "No")
    ]
    table = table_pb2.Table(columns=[table_pb2.Column(name="rooms")], rows=rows)
    [response] = client._send_request(Envelope(predict_pb2.PredictRequest(model=model.id, table=table)))
    prediction = covey.Prediction(response)
    np.testing.assert_array_equal(prediction.labels, model.labels)
    assert not prediction.distances.any()


def test_fit_rejects_a_column_declared_as_a_date(client):
    table = covey.Table(np.eye(2), (covey.Column("x"), covey.Column("seen", kind=covey.ColumnKind.DATE)))
    with pytest.raises(covey.InvalidArgument, match="column 'seen' holds dates"):
        client.fit(table, covey.KMeans(2))


@pytest.mark.parametrize("scale", [None, "standard"])
def test_initial_centers_are_matched_by_name(client, scale):
    frame = pd.DataFrame({"x": [0.0, 0.5, 9.0, 9.5], "y": [9.0, 9.5, 0.0, 0.5], "plan": [*"aabb"]})
    centers = frame.iloc[[2, 0]][["plan", "y", "x"]].assign(seen=pd.Timestamp("2024-01-05"))
    model = client.fit(frame, covey.KMeans(init=centers), scale=scale)
    assert model.labels.tolist() == [1, 1, 0, 0]
    features = pd.DataFrame(model.centers, columns=model.features).iloc[:, ::-1]
    for init in (features, pd.DataFrame(model.centers)):
        assert client.fit(frame, covey.KMeans(init=init), scale=scale).labels.tolist() == [1, 1, 0, 0]
    sweep = client.sweep(
        frame, [covey.KMeans(init=centers, max_iterations=1)], truth=[1, 1, 0, 0], metrics=["ari"]
    )
    assert sweep.trials[0].scores["ari"] == 1
    with pytest.raises(covey.InvalidArgument, match=r"initial centers.*'y'") as raised:
        client.fit(frame, covey.KMeans(init=centers.drop(columns="y")))
    assert raised.value.parameter == "init"


@pytest.mark.parametrize("names", [("-1", "0", "1"), ("-1.0", "low", "high"), (-1.0, 0.5, 1.5)])
def test_label_minus_one_is_noise_in_any_type(local, names):
    values, labels = [[0], [1], [50], [9], [10], [-50]], np.array([0, 0, -1, 1, 1, -1])
    expected = local.evaluate(values, labels)
    evaluation = local.evaluate(values, [names[label + 1] for label in labels])
    assert (evaluation.noise_share, dict(evaluation)) == (expected.noise_share, pytest.approx(dict(expected)))
    assert set(evaluation.cluster_silhouettes) == set(names[1:])


@pytest.mark.parametrize(
    "data",
    [
        np.ma.masked_equal([[0, 1], [999, 1], [1, 2], [9, 9], [9, 8]], 999),
        np.array([[0.5, "a"], [None, "a"], [1, "a"], [9, "b"], [9, "b"]], object),
        [[0.5, "a"], [pd.NA, "a"], [1, "a"], [9, "b"], [9, "b"]],
        {"x": [0.5, None, 1, 9, 9], "member": ["No", "No", "No", "Yes", "Yes"]},
        [{"x": 0.5}, {}, {"x": 1}, {"x": 9}, {"x": 9}],
    ],
)
def test_scikit_learn_wrapper_converts_like_the_client(local, data):
    expected = local.fit(data, covey.KMeans(2), missing="skip").labels
    clusterer = Clusterer(covey.KMeans(2), missing="skip").fit(data)
    assert expected[1] == -1
    assert clusterer.labels_.tolist() == clusterer.predict(data).tolist() == expected.tolist()
