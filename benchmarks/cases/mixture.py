"""Gaussian mixtures beside scikit-learn and gmmx: one k-means start, then a fixed number of iterations."""

import warnings
from functools import partial
from itertools import chain

import numpy as np

from benchmarks.case import Case, Workload
from testkit.generators import DTYPES, make_blobs

# Each side starts from its own k-means, so Covey's mean log-likelihood need only come within this much a
# column of one that the peer's seeds reach.
_LIKELIHOOD_TOLERANCE = 0.01


def _evaluate_mixture(data, weights, centers, covariances, covariance):
    """Return the responsibilities and the mean log-likelihood of a mixture, by SciPy."""
    from scipy.special import logsumexp
    from scipy.stats import multivariate_normal

    per_component = [covariances] * len(weights) if covariance == "tied" else covariances
    log_joint = np.log(weights) + np.column_stack(
        [multivariate_normal(center, matrix).logpdf(data) for center, matrix in zip(centers, per_component)]
    )
    log_density = logsumexp(log_joint, axis=1, keepdims=True)
    return np.exp(log_joint - log_density), log_density.mean()


def create_workload(k, covariance="full", dtype=np.float64, iterations=20):
    """`dtype` is the data's: gmmx takes only float32, and only full and diagonal covariances."""

    def run_covey(client, data):
        import covey

        algorithm = covey.GaussianMixture(k=k, covariance=covariance, max_iterations=iterations, tolerance=0)
        model = client.fit(data, algorithm)
        assert model.iterations == iterations
        return model.log_likelihood, model.labels, (model.weights, model.centers, model.covariances)

    def run_scikit_learn(data, seed=0):
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        ridge = 1e-6 * float(data[:200].var(axis=0).mean())  # Covey's, which follows the table's variance
        options = {"covariance_type": covariance, "reg_covar": ridge, "max_iter": iterations, "tol": 0}
        model = GaussianMixture(k, random_state=seed, **options)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(data)
        return model.lower_bound_

    def run_gmmx(data):
        from gmmx import EMFitter, GaussianMixtureModelJax

        start = GaussianMixtureModelJax.from_k_means(
            data, k, covariance_type=covariance, n_init=1, random_state=0
        )
        return float(EMFitter(max_iter=iterations, tol=0).fit(data, start).log_likelihood)

    def check_result(data, answer, peer_likelihood):
        likelihood, labels, mixture = answer
        responsibilities, recomputed = _evaluate_mixture(data.astype(np.float64), *mixture, covariance)
        assert abs(likelihood - recomputed) < 1e-6, (likelihood, recomputed)
        assert (responsibilities[np.arange(len(data)), labels] > responsibilities.max(axis=1) - 1e-6).all()
        optima = chain(
            [peer_likelihood], (run_scikit_learn(data.astype(float), seed) for seed in range(1, 8))
        )
        assert any(likelihood >= optimum - _LIKELIHOOD_TOLERANCE * data.shape[1] for optimum in optima), (
            likelihood
        )

    peers = {"scikit-learn": run_scikit_learn}
    if dtype == np.float32 and covariance in ("full", "diag"):
        peers["gmmx"] = run_gmmx
    return Workload(run_covey, peers, check_result)


CASES = [
    Case(
        f"mixture-{covariance}/100k-16/{name}",
        create_workload(16, covariance, dtype),
        partial(make_blobs, 100_000, 16, 16, dtype),
        target,
    )
    for covariance, target in {"full": 5, "diag": 3, "tied": 2, "spherical": 2}.items()
    for name, dtype in DTYPES.items()
]
