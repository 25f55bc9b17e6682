"""`rename_clusters`, and the names in predictions."""

import pytest

import covey
from testkit.samples import make_three_blobs


def test_names_follow_alias_into_predictions(client):
    values, _ = make_three_blobs()
    base = client.fit(values, covey.KMeans(3), name="renamed", ttl=3600)
    first, second, third = base.labels[:3].tolist()
    client.rename_clusters("renamed", {first: "Dormant", second: "temporary"})
    model = client.rename_clusters(client.get_model("renamed"), {second: "", third: "<Big> 'spenders'"})
    prediction = client.predict("renamed", values[:3])
    assert prediction.model_id == model.id != base.id
    assert (
        prediction.names.tolist()
        == prediction.summary()["cluster_name"]
        == ["Dormant", None, "<Big> 'spenders'"]
    )
    assert "&lt;Big&gt;" in model._repr_html_()
    assert abs((model.info.expires - base.info.expires).total_seconds()) < 60
    assert base.predict(values[:3]).names is None
    assert client.import_model(client.export_model(model)).cluster_names == model.cluster_names


def test_renaming_earlier_version_leaves_alias_alone(local):
    values, _ = make_three_blobs()
    earlier, current = (local.fit(values, covey.KMeans(k), name="segments") for k in (2, 3))
    assert local.rename_clusters(earlier, {0: "a"}).name == ""
    assert local.get_model("segments").id == current.id


@pytest.mark.parametrize("names", [{3: "a"}, {-1: "noise"}, {0: "a" * 201}, {"0": "a"}, {0: 1}, ["a", "b"]])
def test_invalid_names_are_rejected(local, names):
    with pytest.raises(covey.InvalidArgument) as raised:
        local.rename_clusters(local.fit(make_three_blobs()[0], covey.KMeans(3)), names)
    assert raised.value.parameter == "names"
