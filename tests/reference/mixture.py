"""Textbook EM, with every covariance expanded to a full matrix."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def expand_covariances(covariances, covariance, k, column_count):
    """Return `covariances` of the type `covariance` with shape (k, column_count, column_count)."""
    if covariance in ("full", "tied"):
        return np.broadcast_to(covariances, (k, column_count, column_count))
    return np.eye(column_count) * covariances.reshape(k, 1, -1)


def run_m_step(values, responsibilities, covariance, regularization, row_weights):
    responsibilities = responsibilities * row_weights[:, None]
    weights = responsibilities.sum(axis=0) / row_weights.sum()
    centers = np.array([np.average(values, axis=0, weights=column) for column in responsibilities.T])
    ridge = np.diag(
        regularization * np.atleast_2d(np.cov(values.T, aweights=row_weights, bias=True)).diagonal()
    )
    matrices = np.array(
        [np.cov(values.T, aweights=column, bias=True) + ridge for column in responsibilities.T]
    )
    covariances = {
        "full": matrices,
        "tied": np.average(matrices, axis=0, weights=weights),
        "diag": matrices.diagonal(0, 1, 2),
        "spherical": matrices.diagonal(0, 1, 2).mean(axis=1),
    }
    return weights, centers, covariances[covariance]


def run_e_step(values, weights, centers, covariances, covariance, row_weights=None):
    """Return the (row_count, k) responsibilities and the mean log-likelihood."""
    matrices = expand_covariances(covariances, covariance, *centers.shape)
    log_densities = [multivariate_normal.logpdf(values, *gaussian) for gaussian in zip(centers, matrices)]
    log_joint = np.column_stack(log_densities) + np.log(weights)
    log_likelihoods = logsumexp(log_joint, axis=1, keepdims=True)
    return np.exp(log_joint - log_likelihoods), np.average(log_likelihoods[:, 0], weights=row_weights)


def fit_mixture(values, labels, covariance, regularization, iteration_count, row_weights=None):
    """Return the weights, centers and covariances, initialized from `labels`."""
    row_weights = np.ones(len(values)) if row_weights is None else row_weights
    mixture = run_m_step(values, np.eye(labels.max() + 1)[labels], covariance, regularization, row_weights)
    for _ in range(iteration_count):
        mixture = run_m_step(
            values, run_e_step(values, *mixture, covariance)[0], covariance, regularization, row_weights
        )
    return mixture
