"""What the soak's clients do. Each scenario checks its answers, and deletes what it stored."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from sklearn import metrics

import covey
from testkit.samples import (
    ALGORITHMS,
    is_same_partition,
    list_clusters,
    make_customers,
    make_long_search,
    make_planted_pair,
    make_three_blobs,
)

VALUES, TRUTH = make_three_blobs()
MEANS = np.array([VALUES[group == TRUTH].mean(axis=0) for group in range(3)])
SCORES = {
    "silhouette": metrics.silhouette_score(VALUES, TRUTH),
    "davies_bouldin": metrics.davies_bouldin_score(VALUES, TRUTH),
    "ari": 1.0,
}
LARGE, LARGE_TRUTH = make_three_blobs(rows=20_000)  # travels in chunks, both ways
CUSTOMERS, PLANS = make_customers()
PLANTED = make_planted_pair(rows=300)
METHODS = [covey.Auto(), covey.Subclu(0.01, 15), covey.DynamicEps(8)]
LONG_SEARCH = make_long_search() | {"data": make_long_search()["data"][:, :120].copy()}  # quicker to send


class SoakState:
    """What the clients share: models of every kind, an idle server's searches, and a name that moves."""

    def __init__(self, client):
        self.models = [client.fit(VALUES, algorithm) for algorithm in ALGORITHMS]
        assert all(is_same_partition(model.labels, TRUTH) for model in self.models)
        self.searches = [_list_clusters(client.search_subspaces(PLANTED, method)) for method in METHODS]
        assert all(self.searches)
        assert self.searches[0][0][0] == self.searches[1][0][0] == (1, 3)
        self.swapping = threading.Lock()
        self.versions = {}  # by model id: its index among the swaps, and its label for each group
        self.live = self.refit_alias(client, np.arange(3))

    def refit_alias(self, client, order):
        """Moves the name to a model that numbers the groups in this order."""
        model = client.fit(VALUES, covey.KMeans(3, init=MEANS[order]), name="live")
        self.versions[model.id] = len(self.versions), np.argsort(order)
        return model.id

    def get_model_ids(self):
        return {self.live, *(model.id for model in self.models)}


class Scenario(NamedTuple):
    run: Callable
    weight: float
    calls: int


SCENARIOS = []


def register_scenario(weight, calls=1):
    return lambda run: SCENARIOS.append(Scenario(run, weight, calls))


def _choose_one(random, choices):
    return choices[random.integers(len(choices))]


def _list_clusters(result):
    assert result.complete
    return list_clusters(result)[1]


@register_scenario(weight=640)
def predict_by_id(state, client, random):
    model, rows = (
        _choose_one(random, state.models),
        random.integers(len(VALUES), size=_choose_one(random, (1, 1, 1, 20))),
    )
    answer = client.predict(model.id, VALUES[rows].astype(_choose_one(random, ("f4", "f8"))))
    assert answer.model_id == model.id
    assert np.array_equal(answer.labels, model.labels[rows])


@register_scenario(weight=240)
def predict_by_name(state, client, random):
    oldest, row = state.versions[state.live][0], random.integers(len(VALUES))
    answer = client.predict("live", VALUES[row : row + 1])
    if answer.model_id not in state.versions:
        with state.swapping:  # the swap that made it has yet to hear back
            pass
    version, labels = state.versions[answer.model_id]
    assert version >= oldest, "a model answered after its name had moved on"
    assert answer.labels.tolist() == [labels[TRUTH[row]]]


@register_scenario(weight=4)
def predict_in_chunks(state, client, random):
    model = state.models[0]
    answer = client.predict(model, LARGE)
    assert np.array_equal(answer.labels, model.labels[LARGE_TRUTH])  # row g is of group g
    assert np.allclose(answer.distances, np.linalg.norm(LARGE - MEANS[LARGE_TRUTH], axis=1))


@register_scenario(weight=4, calls=2)
def swap_alias(state, client, random):
    with state.swapping:
        former, state.live = state.live, state.refit_alias(client, random.permutation(3))
    client.delete_model(former)


@register_scenario(weight=6, calls=4)
def fit_and_delete(state, client, random):
    rows = random.permutation(len(VALUES))
    model = client.fit(VALUES[rows], _choose_one(random, ALGORITHMS))
    assert is_same_partition(model.labels, TRUTH[rows])
    assert np.array_equal(client.get_model(model.id).labels, model.labels)
    client.delete_model(model)
    with pytest.raises(covey.NotFound):
        model.predict(VALUES[:1])


@register_scenario(weight=2)
def fit_categories(state, client, random):
    model = client.fit(CUSTOMERS, covey.KMedoids(2, metric="gower"), store=False)
    assert is_same_partition(model.labels, PLANS)


@register_scenario(weight=1, calls=4)
def export_and_import(state, client, random):
    model = _choose_one(random, state.models)
    copy = client.import_model(client.export_model(model))
    assert np.array_equal(copy.predict(VALUES).labels, model.labels)
    client.delete_model(copy)


@register_scenario(weight=1, calls=4)
def upload_and_fit(state, client, random):
    dataset = client.upload(LARGE)
    assert dataset.id in [item.id for item in client.list_datasets()]
    labels = client.fit(dataset, covey.KMeans(3), store=False).labels
    assert len(set(labels[:3])) == 3
    assert np.array_equal(labels, labels[LARGE_TRUTH])
    client.delete_dataset(dataset)


@register_scenario(weight=1)
def cut_tree(state, client, random):
    tree, k = next(model for model in state.models if model.kind == "agglomerative"), random.integers(3, 9)
    labels = client.cut(tree, k=int(k))
    assert len(set(labels)) == len(set(zip(labels, TRUTH))) == k


@register_scenario(weight=5)
def evaluate_labels(state, client, random):
    scores = client.evaluate(VALUES, random.permutation(3)[TRUTH], truth=TRUTH, metrics=list(SCORES))
    assert dict(scores) == pytest.approx(SCORES)


@register_scenario(weight=1)
def select_k(state, client, random):
    assert client.select_k(VALUES, covey.KMeans(), range(2, 5)).best_k == 3


@register_scenario(weight=3)
def search_subspaces(state, client, random):
    index = random.integers(len(METHODS))
    assert _list_clusters(client.search_subspaces(PLANTED, METHODS[index])) == state.searches[index]


@register_scenario(weight=1, calls=4)
def run_job(state, client, random):
    index = random.integers(len(METHODS))
    started = client.start_search(PLANTED, METHODS[index])
    assert _list_clusters(client.job_result(started)) == state.searches[index]
    client.delete_job(started)


@register_scenario(weight=0.5, calls=3)
def cancel_job(state, client, random):
    started = client.start_search(**LONG_SEARCH)
    assert client.cancel_job(started).state == "cancelled"
    client.delete_job(started)


@register_scenario(weight=1)
def cancel_search(state, client, random):
    def interrupt_search(progress):
        if progress.stage not in ("", "receiving"):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        client.search_subspaces(**LONG_SEARCH, progress=interrupt_search)


@register_scenario(weight=1)
def exceed_deadline(state, client, random):
    with pytest.raises(covey.DeadlineExceeded):
        client.search_subspaces(**LONG_SEARCH, timeout=random.uniform(0.01, 0.2))


INVALID_REQUESTS = [
    (covey.NotFound, lambda client: client.predict("absent", VALUES[:1])),
    (covey.NotFound, lambda client: client.get_job("j-" + "0" * 32)),
    (covey.NotFound, lambda client: client.fit(covey.Dataset("../absent"), covey.KMeans(2))),
    (covey.InvalidArgument, lambda client: client.predict("live", VALUES[:1, :2])),
    (covey.InvalidArgument, lambda client: client.predict("live", np.full((1, 4), np.nan))),
    (covey.InvalidArgument, lambda client: client.predict("live", np.full((40, 4), np.inf))),
    (covey.InvalidArgument, lambda client: client.fit(VALUES[:2], covey.KMeans(3))),
    (covey.InvalidArgument, lambda client: client.fit(VALUES, covey.KMeans(3), name="a/b")),
    (covey.InvalidArgument, lambda client: client.search_subspaces(VALUES, covey.Subclu(-1, 5))),
    (covey.InvalidArgument, lambda client: client.evaluate(VALUES, TRUTH[:5])),
    (covey.InvalidArgument, lambda client: client.import_model(b"not a model")),
    (covey.FailedPrecondition, lambda client: client.cut("live", k=2)),
    (covey.ResourceExhausted, lambda client: client.fit(VALUES, covey.KMeans(10**6))),
]


@register_scenario(weight=50)
def send_invalid_request(state, client, random):
    error, call = _choose_one(random, INVALID_REQUESTS)
    with pytest.raises(error):
        call(client)
