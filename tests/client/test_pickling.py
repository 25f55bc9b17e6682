"""A model is pickled as its exported file."""

import asyncio
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import covey
from covey.sklearn import Clusterer
from testkit.samples import make_customers, make_three_blobs

DATA = make_three_blobs()[0]


def test_unpickled_model_predicts_without_its_client_or_store(client):
    table, _ = make_customers()
    model = client.fit(table, covey.KMeans(2), scale="standard", name="pickled")
    expected, data = model.predict(table, outlier_scores=True), pickle.dumps(model)
    client.delete_model(model)
    client.close()
    for restored in (pickle.loads(data), pickle.loads(pickle.dumps(pickle.loads(data)))):
        np.testing.assert_array_equal(restored.centers, model.centers)
        np.testing.assert_array_equal(restored.labels, model.labels)
        prediction = restored.predict(table, outlier_scores=True)
        np.testing.assert_array_equal(prediction.labels, expected.labels)
        np.testing.assert_array_equal(prediction.outlier_scores, expected.outlier_scores)


def test_model_of_an_async_client_is_unpickled_as_a_blocking_model():
    async def fit_and_pickle():
        async with covey.AsyncClient.local() as client:
            return pickle.dumps(await client.fit(DATA, covey.KMeans(3)))

    restored = pickle.loads(asyncio.run(fit_and_pickle()))
    np.testing.assert_array_equal(restored.predict(DATA).labels, restored.labels)


def test_unstored_model_raises_an_error_that_names_store(local):
    with pytest.raises(covey.FailedPrecondition, match="store=False") as raised:
        pickle.dumps(local.fit(DATA, covey.KMeans(3), store=False))
    assert raised.value.parameter == "store"


def test_fitted_pipeline_round_trips_through_joblib(tmp_path):
    pipeline = make_pipeline(StandardScaler(), Clusterer(covey.KMeans(3))).fit(DATA)
    joblib.dump({"pipeline": pipeline, "model": pipeline[-1].model_}, tmp_path / "file")
    restored = joblib.load(tmp_path / "file", mmap_mode="r")
    np.testing.assert_array_equal(restored["pipeline"].predict(DATA), pipeline[-1].labels_)
    np.testing.assert_array_equal(restored["model"].labels, pipeline[-1].labels_)


def test_estimator_state_of_version_0_1_is_restored():
    fixture = Path(__file__).parents[1] / "storage/fixtures/format-1"
    expected = json.loads((fixture / "expected.json").read_text())["models"]["gaussian_mixture"]
    file = (fixture / "store/spaces/default/models" / expected["id"]).read_bytes()
    estimator = Clusterer.__new__(Clusterer)
    estimator.__setstate__(Clusterer().__getstate__() | {"model_": file})
    assert estimator.model_.predict(expected["rows"]).labels.tolist() == expected["answers"]["labels"]
