"""Textbook EM for latent classes, one column at a time. `categories` is 0 for a Gaussian column."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm


def estimate_column(cells, category_count, responsibilities, regularization):
    """Return (k, category_count) probabilities, or (k, 2) means and variances, from the observed `cells`."""
    is_observed = ~np.isnan(cells)
    cells, responsibilities = cells[is_observed], responsibilities[is_observed]

    def estimate_distribution(weights):
        if category_count:
            return np.bincount(cells.astype(int), weights, category_count) / weights.sum()
        return np.array([np.average(cells, weights=weights), np.cov(cells, aweights=weights, bias=True)])

    marginal = estimate_distribution(responsibilities.sum(axis=1))
    components = np.array([estimate_distribution(weights) for weights in responsibilities.T])
    if category_count:
        return (components + regularization * marginal) / (1 + regularization)
    return components + np.array([0, regularization * marginal[1]])


def run_m_step(values, categories, responsibilities, regularization):
    """Return the weights and each column's distribution. `responsibilities` includes the row weights."""
    distributions = [
        estimate_column(cells, count, responsibilities, regularization)
        for cells, count in zip(values.T, categories)
    ]
    return responsibilities.sum(axis=0) / responsibilities.sum(), distributions


def run_e_step(values, categories, weights, distributions):
    """Return the (row_count, k) responsibilities and each row's log-likelihood."""
    log_joint = np.tile(np.log(weights), (len(values), 1))
    for cells, category_count, distribution in zip(values.T, categories, distributions):
        is_observed = ~np.isnan(cells)
        observed = cells[is_observed]
        log_joint[is_observed] += (
            np.log(distribution[:, observed.astype(int)].T)
            if category_count
            else norm.logpdf(observed[:, None], distribution[:, 0], np.sqrt(distribution[:, 1]))
        )
    log_likelihoods = logsumexp(log_joint, axis=1)
    return np.exp(log_joint - log_likelihoods[:, None]), log_likelihoods
