"""AutoCluster beside the usual recipe: k-means for each k from 2 to 20, and the best silhouette."""

from functools import partial

from benchmarks.case import Case, Workload
from testkit.generators import make_labelled_blobs

_MIN_ARI = 0.9  # with the true blobs


def run_covey(client, data):
    return client.fit(data[0]).labels


def run_scikit_learn(data):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    values, _ = data
    labelings = (KMeans(k, random_state=0).fit(values).labels_ for k in range(2, 21))
    return max(labelings, key=partial(silhouette_score, values))


def check_result(data, labels, peer_labels):
    from sklearn.metrics import adjusted_rand_score

    _, truth = data
    assert adjusted_rand_score(truth, labels) >= max(_MIN_ARI, adjusted_rand_score(truth, peer_labels) - 0.01)


WORKLOAD = Workload(run_covey, {"scikit-learn": run_scikit_learn}, check_result)
CASES = [Case("autocluster/10k-20/f64", WORKLOAD, partial(make_labelled_blobs, 10_000, 20, 8), 2)]
