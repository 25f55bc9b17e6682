"""The mixed mixture at its defaults, beside one start of StepMix and of k-prototypes."""

import warnings
from functools import partial

import numpy as np

from benchmarks.case import Case, Workload
from covey.tables.table import Column, Table
from testkit.generators import make_latent_classes

_NUMERIC_COUNT, _LEVEL_COUNTS = 10, [5] * 10
_LIKELIHOOD_TOLERANCE = 0.01  # in the mean log-likelihood, which regularization lowers
_ARI_TOLERANCE = 0.005


def make_mixed_table(row_count, k):
    """Return the table, and the class that generated each row."""
    values, classes = make_latent_classes(row_count, _NUMERIC_COUNT, _LEVEL_COUNTS, k)
    columns = tuple(
        Column(f"c{index}", tuple(map(str, range(level_count))))
        for index, level_count in enumerate([0] * _NUMERIC_COUNT + _LEVEL_COUNTS)
    )
    return Table(values, columns), classes


def create_workload(k):
    """Each side returns its labels and its mean log-likelihood, or None if it has no likelihood."""

    def run_covey(client, data):
        import covey

        model = client.fit(data[0], covey.MixedMixture(k))
        return model.labels, model.log_likelihood

    def run_stepmix(data):
        from stepmix import StepMix

        values = data[0].values
        measurement = {
            "numeric": {"model": "gaussian_diag", "n_columns": _NUMERIC_COUNT},
            "categorical": {"model": "categorical", "n_columns": len(_LEVEL_COUNTS)},
        }
        model = StepMix(k, measurement=measurement, abs_tol=1e-4, random_state=0, verbose=0, progress_bar=0)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(values).predict(values), model.lower_bound_

    def run_k_prototypes(data):
        from kmodes.kprototypes import KPrototypes

        values = data[0].values
        model = KPrototypes(k, n_init=1, max_iter=3, random_state=0)  # an iteration takes several seconds
        return model.fit(values, categorical=list(range(_NUMERIC_COUNT, values.shape[1]))).labels_, None

    def check_result(data, answer, peer_answer):
        from sklearn.metrics import adjusted_rand_score

        (labels, likelihood), (peer_labels, peer_likelihood) = answer, peer_answer
        ari, peer_ari = adjusted_rand_score(data[1], labels), adjusted_rand_score(data[1], peer_labels)
        assert ari >= peer_ari - _ARI_TOLERANCE, (ari, peer_ari)
        if peer_likelihood is not None:
            assert np.isfinite(likelihood)
            assert likelihood >= peer_likelihood - _LIKELIHOOD_TOLERANCE, (likelihood, peer_likelihood)

    return Workload(run_covey, {"StepMix": run_stepmix, "k-prototypes": run_k_prototypes}, check_result)


CASES = [Case("mixed-mixture/100k-20/f64", create_workload(8), partial(make_mixed_table, 100_000, 8), 10)]
