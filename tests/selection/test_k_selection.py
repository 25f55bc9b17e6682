import pytest

from covey.errors import InvalidArgument
from covey_service.engines.kmeans import KMeansEngine
from covey_service.evaluation.scores import compute_scores
from covey_service.runtime.arrays import Features
from covey_service.selection.k_selection import choose_k
from testkit import public_data

NAN = float("nan")


@pytest.mark.parametrize(
    ("criterion", "ks", "curve", "expected_k"),
    [
        ("silhouette", [5, 1, 3, 2], [0.7, NAN, 0.7, 0.2], 3),
        ("silhouette", [1], [NAN], None),
        ("silhouette", [], [], None),
        ("bic", [1, 2, 3], [-5, NAN, 4], 1),
        ("elbow", [6, 5, 4, 3, 2, 1], [8, 9, NAN, 12, 60, 100], 3),
        ("elbow", [2, 3, 4, 5], [60, 40, 30, 24], 2),
        ("elbow", [2, 3, 4, 5], [9, 4, 0, 0], 4),
        ("elbow", [2, 3], [9, 4], None),
    ],
)
def test_each_criterion_reads_its_curve(criterion, ks, curve, expected_k):
    assert choose_k(ks, {"inertia" if criterion == "elbow" else criterion: curve}, criterion) == expected_k


@pytest.mark.parametrize(("criterion", "message"), [("gap", "criterion must be"), ("bic", "needs the bic")])
def test_inapplicable_criterion_is_rejected(criterion, message):
    with pytest.raises(InvalidArgument, match=message):
        choose_k([2], {"silhouette": [0.5]}, criterion)


@pytest.mark.parametrize(("name", "expected_k"), [("sipu_s1", 15), ("fcps_hepta", 7)])
def test_the_true_k_of_public_data(name, expected_k, execution):
    data, ks = Features.from_numeric(public_data.load_matrix(f"shapes/{name}.csv")[0]), range(2, 21)
    fits = [KMeansEngine(k).fit(data, execution) for k in ks]
    reports = [
        compute_scores(data, fit.labels, None, ["silhouette", "inertia"], "euclidean", execution)
        for fit in fits
    ]
    curves = {name: [scores.values[name] for scores in reports] for name in ("silhouette", "inertia")}
    assert choose_k(ks, curves, "silhouette") == choose_k(ks, curves, "elbow") == expected_k
