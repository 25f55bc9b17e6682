import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import covey
from covey.sklearn import Clusterer
from testkit.samples import is_same_partition, make_customers, make_three_blobs


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "algorithm",
    [
        None,
        covey.BisectingKMeans(3),
        covey.KMedoids(3, metric="gower"),
        covey.Agglomerative("average", k=3),
        covey.GaussianMixture(3),
        covey.Dbscan(0.5, 3),
        covey.Cobweb(),
    ],
    ids=lambda algorithm: getattr(algorithm, "kind", "default"),
)
def test_it_passes_scikit_learn_s_checks(algorithm):
    outcomes = [check["status"] for check in check_estimator(Clusterer(algorithm))]
    assert outcomes.count("passed") > 30


def test_a_grid_search_over_a_pipeline_finds_k():
    pipeline = make_pipeline(StandardScaler(), Clusterer(covey.KMeans(2)))
    search = GridSearchCV(pipeline, {"clusterer__algorithm__k": [2, 3, 4, 5]}, cv=3).fit(
        make_three_blobs()[0]
    )
    assert search.best_estimator_[-1].algorithm == covey.KMeans(3)


def test_a_data_frame_keeps_its_categories():
    table, expected_labels = make_customers()
    assert is_same_partition(
        Clusterer(covey.KMedoids(2, metric="gower")).fit(table).predict(table), expected_labels
    )
